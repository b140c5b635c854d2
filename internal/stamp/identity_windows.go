package stamp

import (
	"fmt"
	"os"
	"syscall"
	"time"
)

// identity is the file's index, which on NTFS includes a count of its uses.
func identity(file *os.File) (string, error) {
	var info syscall.ByHandleFileInformation
	err := syscall.GetFileInformationByHandle(syscall.Handle(file.Fd()), &info)
	return fmt.Sprintln(info.FileIndexHigh, info.FileIndexLow), err
}

func birth(path string) time.Time {
	info, err := os.Stat(path)
	if err != nil {
		return time.Time{}
	}
	return time.Unix(0, info.Sys().(*syscall.Win32FileAttributeData).CreationTime.Nanoseconds())
}
