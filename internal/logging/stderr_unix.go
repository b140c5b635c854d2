//go:build unix

package logging

import (
	"io"
	"os"
	"sync"

	"golang.org/x/sys/unix"
)

// Stderr returns standard error under another descriptor. Go ends the process
// when a write to descriptor 2 finds its reader gone, but not one to any other.
var Stderr = sync.OnceValue(func() io.Writer {
	fd, err := unix.FcntlInt(uintptr(unix.Stderr), unix.F_DUPFD_CLOEXEC, unix.Stderr+1)
	if err != nil {
		return os.Stderr
	}
	return os.NewFile(uintptr(fd), "stderr")
})
