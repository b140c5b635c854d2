//go:build unix

package backupdir

import (
	"errors"
	"os"
	"syscall"
)

// lock keeps this machine's other backups, and restores if it is exclusive, out of a
// directory. One that cannot be locked counts as free.
func lock(dir string, exclusive bool) (unlock func(), free bool) {
	file, err := os.Open(dir)
	if err != nil {
		return func() {}, true
	}
	how := syscall.LOCK_SH
	if exclusive {
		how = syscall.LOCK_EX
	}
	unlock = func() { _ = file.Close() } // it was not written
	if err := syscall.Flock(int(file.Fd()), how|syscall.LOCK_NB); errors.Is(err, syscall.EWOULDBLOCK) {
		unlock()
		return nil, false
	}
	return unlock, true
}
