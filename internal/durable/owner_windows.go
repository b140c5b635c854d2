package durable

// GiveToDirOwner does nothing here, where a file inherits its directory's permissions.
func GiveToDirOwner(string) error { return nil }
