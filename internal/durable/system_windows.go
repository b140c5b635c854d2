package durable

import (
	"errors"
	"os"

	"golang.org/x/sys/windows"
)

// rename writes through, since a directory cannot be synced here.
func rename(from, to string) error {
	source, err := windows.UTF16PtrFromString(from)
	target, targetErr := windows.UTF16PtrFromString(to)
	if err = errors.Join(err, targetErr); err == nil {
		err = windows.MoveFileEx(source, target, windows.MOVEFILE_REPLACE_EXISTING|windows.MOVEFILE_WRITE_THROUGH)
	}
	if errors.Is(err, windows.ERROR_PATH_NOT_FOUND) { // package os can spell paths that are too long for this call
		return os.Rename(from, to)
	}
	if err != nil {
		return &os.LinkError{Op: "rename", Old: from, New: to, Err: err}
	}
	return nil
}

// IsFull reports whether err comes from a full disk or quota.
func IsFull(err error) bool {
	return errors.Is(err, windows.ERROR_DISK_FULL) || errors.Is(err, windows.ERROR_HANDLE_DISK_FULL) ||
		errors.Is(err, windows.ERROR_DISK_QUOTA_EXCEEDED)
}
