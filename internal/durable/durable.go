// Package durable writes files so that they survive a power cut. Every sync of
// Kith goes through it, which lets a test see them all and make them fail.
package durable

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"runtime"
	"syscall"
)

// ErrSync means that a sync failed. Trying again proves nothing, since the
// system may have dropped what it could not write.
var ErrSync = errors.New("the disk failed to sync a write")

func run(file *os.File, sync func(*os.File) error) error {
	if err := intercepted(file, sync); err != nil {
		return fmt.Errorf("%w: %s: %v", ErrSync, file.Name(), err) //nolint:errorlint // it must not pass for a full disk
	}
	return nil
}

// SyncData syncs a file's contents and size, but not its name.
func SyncData(file *os.File) error { return run(file, syncData) }

// SyncFile syncs the file at path, with what this process has written to it
// through a memory mapping.
func SyncFile(path string) error {
	file, err := os.OpenFile(path, os.O_RDWR, 0)
	if err != nil {
		return err
	}
	return errors.Join(run(file, syncMapped), file.Close())
}

// SyncDir syncs the names in a directory.
func SyncDir(path string) error {
	dir, err := os.Open(path)
	if err != nil {
		return err
	}
	return errors.Join(run(dir, syncDir), dir.Close())
}

func syncDir(dir *os.File) error {
	if runtime.GOOS == "windows" { // where names are journaled in order, and rename writes through
		return nil
	}
	err := dir.Sync()
	if errors.Is(err, syscall.EINVAL) || errors.Is(err, errors.ErrUnsupported) { // as on some network file systems
		return nil
	}
	return err
}

// MkdirAll creates a directory for this user alone, with its parents, and syncs
// the names of those that it creates.
func MkdirAll(path string) error {
	path = filepath.Clean(path)
	parent := filepath.Dir(path)
	if _, err := os.Stat(path); !errors.Is(err, fs.ErrNotExist) || parent == path {
		return os.MkdirAll(path, 0o700)
	}
	if err := MkdirAll(parent); err != nil {
		return err
	}
	if err := os.MkdirAll(path, 0o700); err != nil {
		return err
	}
	return SyncDir(parent)
}

// Commit syncs and closes a temporary file, and renames it to path. After a
// power cut, path is the old file or the whole new one.
func Commit(temp *os.File, path string) error {
	if err := errors.Join(run(temp, (*os.File).Sync), temp.Close()); err != nil {
		return err
	}
	return Rename(temp.Name(), path)
}

// Rename renames a file or directory, and syncs its new name.
func Rename(from, to string) error {
	if err := rename(from, to); err != nil {
		return err
	}
	return SyncDir(filepath.Dir(to))
}

// Remove removes a file, if there is one, and syncs its directory.
func Remove(path string) error {
	if err := os.Remove(path); err != nil && !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	return SyncDir(filepath.Dir(path))
}

// TempSuffix ends the name of the temporary file of WriteFile, which a crash may leave.
const TempSuffix = ".new"

// WriteFile replaces a file as Commit does, with mode 0600. Calls for one path
// must not overlap.
func WriteFile(path string, content []byte) error {
	temp, err := os.OpenFile(path+TempSuffix, os.O_WRONLY|os.O_CREATE|os.O_TRUNC, 0o600)
	if err != nil {
		return err
	}
	if _, err = temp.Write(content); err == nil {
		err = Commit(temp, path)
	}
	if err != nil {
		_, _ = temp.Close(), os.Remove(temp.Name()) // Commit may have done either
	}
	return err
}
