// Package durabletest is a disk that loses power and fails, for tests. It knows
// only the syncs of package durable: those of libraries count for nothing.
package durabletest

import (
	"bytes"
	"errors"
	"io"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"sync"
	"syscall"
	"testing"

	"example.com/kith/internal/durable"
)

// Disk remembers what has been synced under Root.
type Disk struct {
	Root string

	t      testing.TB
	mu     sync.Mutex
	files  []*file
	root   *file
	before func(path string) error
}

// file is a file or a directory, as it was when it was last synced.
type file struct {
	// open keeps the system from giving its identity to another.
	open    *os.File
	info    fs.FileInfo
	synced  content
	entries map[string]*file
}

// content ends at the first chunk of zeros, because logs are large and sparse.
type content struct {
	head []byte
	size int64
}

// New returns an empty disk.
func New(t testing.TB) *Disk {
	if runtime.GOOS == "windows" {
		t.Skip("files that the disk holds open could not be renamed")
	}
	d := &Disk{Root: t.TempDir(), t: t}
	d.root = d.find(d.Root)
	stop := durable.Intercept(d.Root, d.sync)
	t.Cleanup(func() {
		stop()
		for _, f := range d.files {
			_ = f.open.Close()
		}
	})
	return d
}

// BeforeSync has check called before each sync, which fails with its error. It may call Cut.
func (d *Disk) BeforeSync(check func(path string) error) {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.before = check
}

// Fail makes the syncs of the paths whose base name matches pattern fail.
func (d *Disk) Fail(pattern string) {
	d.BeforeSync(func(path string) error {
		if matches(pattern, filepath.Base(path)) {
			return syscall.EIO
		}
		return nil
	})
}

func matches(pattern, name string) bool {
	match, _ := filepath.Match(pattern, name)
	return match
}

func (d *Disk) sync(path string) error {
	d.mu.Lock()
	before := d.before
	d.mu.Unlock()
	if before != nil {
		if err := before(path); err != nil {
			return err
		}
	}
	d.mu.Lock()
	defer d.mu.Unlock()
	switch f := d.find(path); {
	case f == nil:
	case f.info.IsDir():
		f.entries = d.list(path)
	default:
		f.synced = d.read(f, f.synced.head)
	}
	return nil
}

// find returns nil for a file that has gone.
func (d *Disk) find(path string) *file {
	open, err := os.Open(path)
	if err != nil {
		return nil
	}
	info, err := open.Stat()
	d.check(err)
	for _, f := range d.files {
		if os.SameFile(f.info, info) {
			d.check(open.Close())
			return f
		}
	}
	d.files = append(d.files, &file{open: open, info: info})
	return d.files[len(d.files)-1]
}

func (d *Disk) list(dir string) map[string]*file {
	entries, _ := os.ReadDir(dir) // one that has gone is empty
	files := map[string]*file{}
	for _, entry := range entries {
		if f := d.find(filepath.Join(dir, entry.Name())); f != nil {
			files[entry.Name()] = f
		}
	}
	return files
}

// read uses buffer if it can, since a log is read again at each of its syncs.
func (d *Disk) read(f *file, buffer []byte) content {
	const chunkBytes = 128 << 10
	info, err := f.open.Stat()
	d.check(err)
	c := content{head: buffer[:0], size: info.Size()}
	for {
		read := len(c.head)
		c.head = slices.Grow(c.head, chunkBytes)
		chunk := c.head[read : read+chunkBytes]
		n, err := f.open.ReadAt(chunk, int64(read))
		if !errors.Is(err, io.EOF) {
			d.check(err)
		}
		if bytes.Count(chunk[:n], []byte{0}) == n {
			return c
		}
		c.head = c.head[:read+n]
	}
}

// Loss says what a power cut does with changes that were not synced.
type Loss int

const (
	// LoseAll loses every one.
	LoseAll Loss = iota
	// LoseData loses what was written to files, but not that files were created,
	// renamed, emptied or removed.
	LoseData
	// LoseNames is the reverse.
	LoseNames
)

// Losses lists every Loss.
var Losses = []Loss{LoseAll, LoseData, LoseNames}

// Cut returns a copy of Root as a power cut at this moment would leave it. The
// names that match one of the patterns have reached the disk ahead of the others.
func (d *Disk) Cut(loss Loss, ahead ...string) string {
	d.mu.Lock()
	defer d.mu.Unlock()
	to := d.t.TempDir()
	d.copyDir(d.root, d.Root, to, loss, ahead)
	return to
}

func (d *Disk) copyDir(dir *file, from, to string, loss Loss, ahead []string) {
	isCurrent := func(name string) bool {
		return loss == LoseData || slices.ContainsFunc(ahead, func(pattern string) bool { return matches(pattern, name) })
	}
	entries := d.list(from)
	maps.DeleteFunc(entries, func(name string, _ *file) bool { return !isCurrent(name) })
	for name, f := range dir.entries {
		if !isCurrent(name) {
			entries[name] = f
		}
	}
	for name, f := range entries {
		path := filepath.Join(to, name)
		if f.info.IsDir() {
			d.check(os.Mkdir(path, 0o700))
			d.copyDir(f, filepath.Join(from, name), path, loss, ahead)
			continue
		}
		c := f.synced
		if now, err := f.open.Stat(); loss == LoseNames || loss == LoseData && err == nil && now.Size() == 0 {
			c = d.read(f, nil)
		}
		d.check(errors.Join(os.WriteFile(path, c.head, 0o600), os.Truncate(path, c.size)))
	}
}

func (d *Disk) check(err error) {
	if err != nil {
		d.t.Errorf("the test's disk: %v", err)
	}
}
