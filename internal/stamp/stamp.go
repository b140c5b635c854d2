// Package stamp writes files that tell whether they have been copied. A stamp
// holds its own identity on the disk, which no copy shares. Nor does a newer
// stamp that an older one is copied over, since each is written as a new file.
package stamp

import (
	"errors"
	"io"
	"io/fs"
	"os"
	"path/filepath"

	"example.com/kith/internal/durable"
)

// State is what Check finds.
type State int

// The states of a stamp.
const (
	Absent State = iota
	Original
	Copy
)

// Write replaces the stamp at path.
func Write(path string) error {
	file, err := os.OpenFile(path+durable.TempSuffix, os.O_WRONLY|os.O_CREATE|os.O_TRUNC, 0o600)
	if err != nil {
		return err
	}
	defer file.Close()
	id, err := identity(file)
	if err != nil {
		return err
	}
	if _, err := file.WriteString(id); err != nil {
		return err
	}
	return durable.Commit(file, path)
}

// Check reads the stamp at path.
func Check(path string) (State, error) {
	file, err := os.Open(path)
	if errors.Is(err, fs.ErrNotExist) {
		return Absent, nil
	}
	if err != nil {
		return Absent, err
	}
	defer file.Close()
	id, err := identity(file)
	if err != nil {
		return Absent, err
	}
	written, err := io.ReadAll(io.LimitReader(file, 1<<10))
	if string(written) == id {
		return Original, err
	}
	return Copy, err
}

// Infer writes a stamp that reads as a Copy, if there is none at path and every
// file beside it was last written before it was created. Those were copied with
// their times, and have not been used since.
func Infer(path string) error {
	dir := filepath.Dir(path)
	entries, _ := os.ReadDir(dir) // whoever opens the files reports what is wrong
	for _, entry := range entries {
		info, err := entry.Info()
		if err != nil || entry.Name() == filepath.Base(path) || !birth(filepath.Join(dir, entry.Name())).After(info.ModTime()) {
			return nil //nolint:nilerr // a file that has just gone was in use
		}
	}
	if len(entries) == 0 {
		return nil
	}
	return durable.WriteFile(path, nil)
}
