//go:build unix && !linux

package stamp

import (
	"fmt"
	"os"
	"syscall"
	"time"
)

// identity is the inode, whose number APFS never uses again.
func identity(file *os.File) (string, error) {
	info, err := file.Stat()
	if err != nil {
		return "", err
	}
	return fmt.Sprintln(info.Sys().(*syscall.Stat_t).Ino), nil
}

// birth tells nothing here: setting a file's time of change back moves its birth too.
func birth(string) time.Time { return time.Time{} }
