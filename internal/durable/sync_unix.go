//go:build unix && !linux

package durable

import (
	"errors"
	"os"

	"golang.org/x/sys/unix"
)

// syncData is F_FULLFSYNC on macOS, where fsync stops at the drive's cache.
func syncData(file *os.File) error { return file.Sync() }

// syncMapped maps the file once more, since msync writes the changed pages of
// the file through whichever mapping they were changed.
func syncMapped(file *os.File) error {
	info, err := file.Stat()
	if err != nil {
		return err
	}
	if info.Size() == 0 {
		return file.Sync()
	}
	view, err := unix.Mmap(int(file.Fd()), 0, int(info.Size()), unix.PROT_READ|unix.PROT_WRITE, unix.MAP_SHARED)
	if err != nil {
		return err
	}
	return errors.Join(unix.Msync(view, unix.MS_SYNC), unix.Munmap(view), file.Sync())
}
