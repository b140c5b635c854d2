package nodesim

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"testing"

	"example.com/kith/internal/durable"
	"example.com/kith/internal/durable/durabletest"
	"example.com/kith/internal/stamp"
)

// stampFile tells a store that it is a copy.
var stampFile = filepath.Join("store", "STAMP")

// afterPowerCut returns a directory with what a power cut leaves of a disk. Its
// files are new, but stand for the same ones, so it gets a stamp of its own.
func afterPowerCut(disk *durabletest.Disk, loss durabletest.Loss) (string, error) {
	image := disk.Cut(loss)
	path := filepath.Join(image, stampFile)
	if written, err := os.ReadFile(path); err != nil || len(written) == 0 {
		return image, errors.New("a power cut took the stamp of a running peer")
	}
	stop := durable.Intercept(image, func(string) error { return nil })
	defer stop()
	return image, stamp.Write(path)
}

// diskWith moves what a directory holds to a new disk, on which it is all synced.
func diskWith(t *testing.T, dir string) (*durabletest.Disk, error) {
	disk := durabletest.New(t)
	entries, err := os.ReadDir(dir)
	for _, entry := range entries {
		err = errors.Join(err, os.Rename(filepath.Join(dir, entry.Name()), filepath.Join(disk.Root, entry.Name())))
	}
	return disk, errors.Join(err, filepath.WalkDir(disk.Root, func(path string, entry fs.DirEntry, err error) error {
		switch {
		case err != nil:
			return err
		case entry.IsDir():
			return durable.SyncDir(path)
		}
		return durable.SyncFile(path)
	}))
}
