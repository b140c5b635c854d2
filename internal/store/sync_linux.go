package store

import (
	"os"
	"syscall"
)

// syncData leaves out the file's times, which would cost a journal commit.
func syncData(file *os.File) error { return syscall.Fdatasync(int(file.Fd())) }
