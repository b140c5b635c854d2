//go:build unix

package durable

import (
	"os"
	"path/filepath"
	"syscall"
)

// GiveToDirOwner hands a file that root has written to the user who owns its
// directory, and who could not read it otherwise.
func GiveToDirOwner(path string) error {
	dir, err := os.Stat(filepath.Dir(path))
	if err != nil || os.Geteuid() != 0 {
		return err
	}
	owner := dir.Sys().(*syscall.Stat_t)
	return os.Lchown(path, int(owner.Uid), int(owner.Gid))
}
