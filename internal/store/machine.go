package store

import (
	"errors"
	"fmt"
	"hash/crc32"
	"math"
	"os"
	"path/filepath"
	"strconv"
	"syscall"

	"example.com/kith/internal/durable"
)

const (
	valueLogBytes = MaxValueBytes + crc32.Size
	// Badger creates its logs at twice the size to which it fills them.
	openValueLogBytes = 2 * valueLogBytes
	openLogBytes      = 2 * memtableBytes
	// workingBytes is the address space that an open store needs beside its files.
	workingBytes = openValueLogBytes + 2*(openLogBytes+2*memtableBytes)
	// spareDescriptors are for the files that Badger creates while it takes one write.
	spareDescriptors = 24
	// Badger maps all its files, and a 32-bit process has 2 GiB for everything.
	maxFileBytes32 = 1 << 30
)

// machine is what bounds a store from outside.
type machine struct {
	free             func() uint64 // the bytes left on the disk
	lacksDescriptors func() bool
	// maxFileBytes is the size of the files at which only deletions are taken. A
	// store that is half as large again does not open.
	maxFileBytes uint64
}

func thisMachine(dir string) machine {
	m := machine{
		free:             func() uint64 { return freeBytes(dir) },
		lacksDescriptors: func() bool { return !hasDescriptors(spareDescriptors) },
		maxFileBytes:     math.MaxUint64,
	}
	if strconv.IntSize == 32 {
		m.maxFileBytes = maxFileBytes32
	}
	return m
}

// admit names the limit that would keep the store in dir from opening, before
// any of its files is touched.
func (m machine) admit(dir string) error {
	if left := m.free(); left < flushReserve {
		return fmt.Errorf("its disk has %d MiB free, and it needs %d to open; free some space", left>>20, flushReserve>>20)
	}
	paths, size, err := measureFiles(dir)
	if err != nil {
		return err
	}
	if size/3*2 > m.maxFileBytes {
		return fmt.Errorf("it has %d MiB, and a 32-bit peer holds %d; run a 64-bit peer", size>>20, m.maxFileBytes>>20)
	}
	if err := checkProcessLimits(len(paths)+spareDescriptors+8, size+workingBytes); err != nil {
		return err
	}
	for _, path := range paths {
		file, err := os.OpenFile(path, os.O_RDWR, 0)
		if err != nil {
			return err
		}
		if err := file.Close(); err != nil {
			return err
		}
	}
	return nil
}

// measureFiles returns the files in dir and their size, without the value log that is being written.
func measureFiles(dir string) (paths []string, size uint64, err error) {
	entries, err := os.ReadDir(dir)
	if errors.Is(err, os.ErrNotExist) {
		return nil, 0, nil
	}
	for _, entry := range entries {
		info, err := entry.Info()
		if err != nil || !info.Mode().IsRegular() {
			continue
		}
		paths = append(paths, filepath.Join(dir, entry.Name()))
		if info.Size() != openValueLogBytes {
			size += uint64(info.Size())
		}
	}
	return paths, size, err
}

// isShortage reports whether err ends when space or descriptors return.
func isShortage(err error) bool {
	return errors.Is(err, ErrFull) || durable.IsFull(err) || errors.Is(err, syscall.EMFILE) || errors.Is(err, syscall.ENFILE)
}
