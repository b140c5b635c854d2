package files

import (
	"bufio"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"time"

	"example.com/kith/api"
	kithv1 "example.com/kith/api/kith/v1"
	"example.com/kith/internal/archive"
)

// undeliveredTime is how long a result that could not be sent stays on its worker.
const undeliveredTime = 24 * time.Hour

// Disk is the files of a worker's runs.
type Disk struct {
	scratch, undelivered string
	cache                *cache
}

// NewDisk uses the directory dir. read fetches an input, and shortage says if the disk is nearly full.
func NewDisk(dir string, read func(context.Context, ID, io.Writer) error, shortage func() error) *Disk {
	scratch := filepath.Join(dir, "scratch")
	return &Disk{
		scratch: scratch, undelivered: filepath.Join(dir, "undelivered"),
		cache: &cache{dir: filepath.Join(scratch, "inputs"), read: read, shortage: shortage, inputs: map[ID]*cached{}},
	}
}

// Clear removes what an earlier process has left. Call it before any run.
func (d *Disk) Clear() error { return removeAll(d.scratch) }

// Trim removes the inputs and undelivered results whose time is up.
func (d *Disk) Trim() error {
	d.cache.trim(maxIdleBytes)
	entries, _ := os.ReadDir(d.undelivered) // usually there is no such directory
	var failure error
	for _, entry := range entries {
		if info, err := entry.Info(); err == nil && time.Since(info.ModTime()) > undeliveredTime {
			failure = errors.Join(failure, removeAll(filepath.Join(d.undelivered, entry.Name())))
		}
	}
	return failure
}

// FetchedBytes counts the bytes of inputs that this peer has fetched for its runs.
func (d *Disk) FetchedBytes() uint64 { return d.cache.fetched.Load() }

// Workspace is the directories of one run. It must be closed.
type Workspace struct {
	Input, Output string

	disk     *Disk
	dir      string
	releases []func()
}

// Prepare gives a run a copy of its inputs, which it may change. It fails with
// api.ErrUnavailable if another peer, or a later try, may succeed.
func (d *Disk) Prepare(ctx context.Context, owner string, inputs []*kithv1.TaskInput) (*Workspace, error) {
	dir := filepath.Join(d.scratch, rand.Text())
	w := &Workspace{Input: filepath.Join(dir, "input"), Output: filepath.Join(dir, "output"), disk: d, dir: dir}
	err := diskTrouble(errors.Join(os.MkdirAll(w.Input, 0o700), os.Mkdir(w.Output, 0o700)))
	for i := 0; err == nil && i < len(inputs); i++ {
		if err = w.add(ctx, owner, inputs[i]); err != nil {
			err = fmt.Errorf("its input %q cannot be had: %w", inputs[i].Name, err)
		}
	}
	if err != nil {
		_ = w.Close() // or the next start does
		return nil, err
	}
	return w, nil
}

func (w *Workspace) add(ctx context.Context, owner string, input *kithv1.TaskInput) error {
	if err := archive.CheckName(input.Name); err != nil {
		return err
	}
	path, release, err := w.disk.cache.open(ctx, IDOf(owner, input.Sha256))
	if err != nil {
		return err
	}
	w.releases = append(w.releases, release)
	file, err := os.Open(path)
	if err != nil {
		return diskTrouble(err)
	}
	defer file.Close()
	checked := readerFunc(func(p []byte) (int, error) {
		if err := errors.Join(ctx.Err(), w.disk.cache.checkRoom()); err != nil {
			return 0, err
		}
		return file.Read(p)
	})
	return diskTrouble(archive.Unpack(bufio.NewReaderSize(checked, 256<<10), filepath.Join(w.Input, input.Name)))
}

type readerFunc func([]byte) (int, error)

func (f readerFunc) Read(p []byte) (int, error) { return f(p) }

// HasResult reports whether the run has left anything in Output.
func (w *Workspace) HasResult() (bool, error) {
	switch info, err := os.Lstat(w.Output); {
	case errors.Is(err, fs.ErrNotExist):
		return false, nil
	case err != nil:
		return false, err
	case !info.IsDir():
		return false, api.Errorf(api.ErrInvalid, "$PEER_OUTPUT is no longer a directory")
	}
	dir, err := os.Open(w.Output)
	if err != nil {
		return false, err
	}
	defer dir.Close()
	_, err = dir.Readdirnames(1)
	if errors.Is(err, io.EOF) {
		return false, nil
	}
	return err == nil, err
}

// SetAside keeps Output for a day, in place of that of the task's earlier runs, and returns where.
func (w *Workspace) SetAside(task string) (string, error) {
	dir := filepath.Join(w.disk.undelivered, task)
	if err := archive.CheckName(task); err != nil {
		return "", err
	}
	if err := errors.Join(removeAll(dir), os.MkdirAll(dir, 0o700)); err != nil {
		return "", err
	}
	path := filepath.Join(dir, "output")
	return path, os.Rename(w.Output, path)
}

// Close removes the directories.
func (w *Workspace) Close() error {
	for _, release := range w.releases {
		release()
	}
	return removeAll(w.dir)
}

// removeAll also removes the directories that a command has made read-only.
func removeAll(dir string) error {
	if os.RemoveAll(dir) == nil {
		return nil
	}
	_ = filepath.WalkDir(dir, func(path string, entry fs.DirEntry, err error) error {
		if err == nil && entry.IsDir() {
			_ = os.Chmod(path, 0o700) // RemoveAll reports what matters
		}
		return nil
	})
	return os.RemoveAll(dir)
}
