package stamp

import (
	"fmt"
	"os"
	"syscall"
	"time"

	"golang.org/x/sys/unix"
)

// identity is the inode and its time of birth, since inode numbers are used
// again at once. The device's number and the time of change are left out: a
// reboot may change the first, and chown the second.
func identity(file *os.File) (string, error) {
	info, err := file.Stat()
	if err != nil {
		return "", err
	}
	var x unix.Statx_t
	_ = unix.Statx(int(file.Fd()), "", unix.AT_EMPTY_PATH, unix.STATX_BTIME, &x) // some file systems keep no such time
	return fmt.Sprintf("%d %d.%09d\n", info.Sys().(*syscall.Stat_t).Ino, x.Btime.Sec, x.Btime.Nsec), nil
}

// birth returns when a file was created, or the zero time if that is not kept.
func birth(path string) time.Time {
	var x unix.Statx_t
	if unix.Statx(unix.AT_FDCWD, path, 0, unix.STATX_BTIME, &x) != nil || x.Mask&unix.STATX_BTIME == 0 {
		return time.Time{}
	}
	return time.Unix(x.Btime.Sec, int64(x.Btime.Nsec))
}
