//go:build unix

package descriptors

import (
	"math"
	"os"
	"runtime"
	"syscall"

	"example.com/kith/internal/errno"
)

func measure() (open, limit int) {
	var files syscall.Rlimit
	if syscall.Getrlimit(syscall.RLIMIT_NOFILE, &files) != nil {
		return -1, math.MaxInt32 / share
	}
	limit = int(min(files.Cur, math.MaxInt32/share))
	path := "/dev/fd"
	if runtime.GOOS == "linux" {
		path = "/proc/self/fd"
	}
	dir, err := os.Open(path)
	if errno.IsOutOfDescriptors(err) {
		return limit, limit
	}
	if err != nil {
		return -1, limit
	}
	defer dir.Close()
	names, err := dir.Readdirnames(0)
	if err != nil {
		return -1, limit
	}
	return len(names) - 1, limit // less dir itself
}
