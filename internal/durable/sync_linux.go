package durable

import (
	"errors"
	"os"
	"syscall"
)

// syncData leaves out the file's times, which would cost a journal commit.
func syncData(file *os.File) error {
	for {
		if err := syscall.Fdatasync(int(file.Fd())); !errors.Is(err, syscall.EINTR) {
			return err
		}
	}
}

// syncMapped needs no msync, since mappings and files share their pages here.
func syncMapped(file *os.File) error { return file.Sync() }
