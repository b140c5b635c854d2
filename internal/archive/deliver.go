package archive

import (
	"crypto/rand"
	"errors"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"slices"

	"example.com/kith/internal/durable"
)

// ReplacedDir lies beside a directory that Replace has made, and keeps what stood in its way.
const ReplacedDir = ".replaced"

// Replace makes dir the directory of an archive, which appears whole or not at all. What was
// there moves to ReplacedDir, unless the archive has a new version of every file in it.
func Replace(from io.Reader, dir string) error {
	dir = filepath.Clean(dir)
	return whenWhole(from, filepath.Join(filepath.Dir(dir), "."+filepath.Base(dir)+".partial"), func(whole string) error {
		discarded := whole + ".old"
		old := discarded
		if !supersedes(whole, dir) {
			kept := filepath.Join(filepath.Dir(dir), ReplacedDir)
			if err := os.MkdirAll(kept, 0o777); err != nil {
				return err
			}
			old = filepath.Join(kept, filepath.Base(dir)+"-"+rand.Text()[:8])
		}
		if err := os.Rename(dir, old); err != nil && !errors.Is(err, fs.ErrNotExist) {
			return err
		}
		if err := durable.Rename(whole, dir); err != nil {
			_ = os.Rename(old, dir) // there may have been none
			return err
		}
		return os.RemoveAll(discarded)
	})
}

// supersedes reports whether nothing is at old, or under it, but what has its like at fresh.
func supersedes(fresh, old string) bool {
	before, err := os.Lstat(old)
	if err != nil {
		return errors.Is(err, fs.ErrNotExist)
	}
	if after, err := os.Lstat(fresh); err != nil || after.IsDir() != before.IsDir() {
		return false
	}
	if !before.IsDir() {
		return true
	}
	entries, err := os.ReadDir(old)
	return err == nil && !slices.ContainsFunc(entries, func(e fs.DirEntry) bool {
		return !supersedes(filepath.Join(fresh, e.Name()), filepath.Join(old, e.Name()))
	})
}

// Merge is Replace, unless dir exists. Then the archive's files replace those of the same
// names, once all have arrived, and the others stay. It follows no link within dir.
func Merge(from io.Reader, dir string) error {
	if _, err := os.Lstat(dir); errors.Is(err, fs.ErrNotExist) {
		return Replace(from, dir)
	}
	return whenWhole(from, filepath.Join(dir, ".result.partial"), func(whole string) error {
		if err := eachMove(whole, dir, func(_, _ string) error { return nil }); err != nil {
			return err
		}
		return eachMove(whole, dir, durable.Rename)
	})
}

// whenWhole unpacks a directory within scratch, for place to move.
func whenWhole(from io.Reader, scratch string, place func(whole string) error) error {
	if err := os.MkdirAll(filepath.Dir(scratch), 0o777); err != nil {
		return err
	}
	// What a killed process has left goes in one step, so that one still at work cannot place a part.
	whole := filepath.Join(scratch, rand.Text())
	left, _ := os.ReadDir(scratch) // usually there is no such directory
	for _, entry := range left {
		if os.Rename(filepath.Join(scratch, entry.Name()), whole) == nil {
			if err := os.RemoveAll(whole); err != nil {
				return err
			}
		}
	}
	if err := os.MkdirAll(scratch, 0o777); err != nil {
		return err
	}
	defer os.Remove(scratch)
	defer os.RemoveAll(whole)
	if err := unpack(from, whole, true); err != nil {
		return err
	}
	if _, err := io.Copy(io.Discard, from); err != nil { // the source may have a last word
		return err
	}
	if info, err := os.Stat(whole); err != nil || !info.IsDir() {
		return errors.Join(err, invalid("the archive is not of a directory"))
	}
	return place(whole)
}

// eachMove calls move for each rename that merges one directory into another.
func eachMove(from, to string, move func(from, to string) error) error {
	entries, err := os.ReadDir(from)
	for i := 0; err == nil && i < len(entries); i++ {
		source, target := filepath.Join(from, entries[i].Name()), filepath.Join(to, entries[i].Name())
		switch present, absent := os.Lstat(target); {
		case absent != nil || !present.IsDir() && !entries[i].IsDir():
			err = move(source, target)
		case present.IsDir() && entries[i].IsDir():
			err = eachMove(source, target, move)
		default:
			err = invalid("%q is in the way: only one of it and its replacement is a directory", target)
		}
	}
	return err
}
