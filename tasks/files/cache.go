package files

import (
	"context"
	"io"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sync/semaphore"

	"example.com/kith/api"
)

// The inputs that no run uses stay for idleTime, and up to maxIdleBytes of them.
const (
	idleTime           = time.Hour
	maxIdleBytes int64 = 8 << 30
)

// cache has the archives that this peer's runs use, or have used lately.
type cache struct {
	dir      string
	read     func(context.Context, ID, io.Writer) error
	shortage func() error
	fetched  atomic.Uint64

	mu        sync.Mutex
	inputs    map[ID]*cached
	idleBytes int64
}

type cached struct {
	path string
	// fetching admits one run at a time. If that is stopped, the next takes over.
	fetching *semaphore.Weighted
	size     atomic.Int64 // 0 until the file is whole

	users int // cache.mu guards it and used
	used  time.Time
}

// open returns the path of an archive, which stays until release. It fetches it if need be.
func (c *cache) open(ctx context.Context, id ID) (path string, release func(), err error) {
	in := c.use(id)
	release = func() { c.leave(in) }
	if err = in.fetching.Acquire(ctx, 1); err == nil {
		if _, absent := os.Stat(in.path); absent != nil || in.size.Load() == 0 {
			err = c.fetch(ctx, id, in)
		}
		in.fetching.Release(1)
	}
	if err != nil {
		release()
		return "", nil, err
	}
	return in.path, release, nil
}

func (c *cache) use(id ID) *cached {
	c.mu.Lock()
	defer c.mu.Unlock()
	in := c.inputs[id]
	if in == nil {
		in = &cached{path: filepath.Join(c.dir, string(id)), fetching: semaphore.NewWeighted(1)}
		c.inputs[id] = in
	}
	if in.users == 0 {
		c.idleBytes -= in.size.Load()
	}
	in.users++
	return in
}

func (c *cache) leave(in *cached) {
	c.mu.Lock()
	in.users, in.used = in.users-1, time.Now()
	if in.users == 0 {
		c.idleBytes += in.size.Load()
	}
	over := c.idleBytes > maxIdleBytes
	c.mu.Unlock()
	if over {
		c.trim(maxIdleBytes)
	}
}

func (c *cache) fetch(ctx context.Context, id ID, in *cached) error {
	in.size.Store(0)
	if err := os.MkdirAll(c.dir, 0o700); err != nil {
		return diskTrouble(err)
	}
	file, err := os.Create(in.path)
	if err != nil {
		return diskTrouble(err)
	}
	w := &cacheWriter{cache: c, file: file}
	err = c.read(ctx, id, w)
	if closed := diskTrouble(file.Close()); err == nil {
		err = closed
	}
	if err != nil {
		_ = os.Remove(in.path) // or trim does
		return err
	}
	in.size.Store(w.written)
	return nil
}

// checkRoom keeps inputs from taking the space that the peer's store needs.
func (c *cache) checkRoom() error {
	err := c.shortage()
	if err != nil {
		c.trim(0) // for the next try
	}
	return diskTrouble(err)
}

// trim removes the idle inputs that are old, and then the oldest beyond a size.
func (c *cache) trim(limit int64) {
	c.mu.Lock()
	defer c.mu.Unlock()
	for _, id := range slices.SortedFunc(maps.Keys(c.inputs), func(a, b ID) int { return c.inputs[a].used.Compare(c.inputs[b].used) }) {
		if in := c.inputs[id]; in.users == 0 && (c.idleBytes > limit || time.Since(in.used) > idleTime) {
			_ = os.Remove(in.path) // or the next start does
			c.idleBytes -= in.size.Load()
			delete(c.inputs, id)
		}
	}
}

type cacheWriter struct {
	*cache
	file    *os.File
	written int64
}

func (w *cacheWriter) Write(part []byte) (int, error) {
	if err := w.checkRoom(); err != nil {
		return 0, err
	}
	n, err := w.file.Write(part)
	w.written += int64(n)
	w.fetched.Add(uint64(n))
	return n, diskTrouble(err)
}

// diskTrouble marks a failure as this peer's own: the task may do well on another.
func diskTrouble(err error) error {
	if err == nil || api.Code(err) == api.Code(api.ErrInvalid) {
		return err
	}
	return api.Errorf(api.ErrUnavailable, "%w", err)
}
