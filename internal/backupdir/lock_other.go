//go:build !unix

package backupdir

// lock does nothing here. Of two backups at once, one then loses its unfinished files, and fails.
func lock(string, bool) (unlock func(), free bool) { return func() {}, true }
