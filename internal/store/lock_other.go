//go:build !unix

package store

import "os"

// lock leaves it to Badger: here a directory that is in use cannot be set aside.
func lock(*os.File) error { return nil }
