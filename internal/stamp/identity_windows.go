package stamp

import (
	"fmt"
	"os"
	"syscall"
)

// identity is the file's index, which on NTFS includes a count of its uses.
func identity(file *os.File) (string, error) {
	var info syscall.ByHandleFileInformation
	err := syscall.GetFileInformationByHandle(syscall.Handle(file.Fd()), &info)
	return fmt.Sprintln(info.FileIndexHigh, info.FileIndexLow), err
}
