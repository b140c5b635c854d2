package plugins

import (
	"context"
	"errors"
	"log/slog"
	"maps"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"time"

	"example.com/kith/api"
	kithv1 "example.com/kith/api/kith/v1"
	"example.com/kith/internal/run"
	"example.com/kith/plugins/internal/wasm"
)

const (
	// loadTimeout bounds fetching and compiling. They go on when the call that
	// wanted them gives up, so that on a slow machine a later one succeeds.
	loadTimeout = 10 * time.Minute
	// A module leaves memory, and then the disk, when it has been unused this long.
	keepInMemory, keepOnDisk = 5 * time.Minute, 30 * 24 * time.Hour
	compiledDir              = "compiled"
)

var errClosing = api.Errorf(api.ErrUnavailable, "the peer is shutting down")

// moduleCache fetches and compiles modules, and keeps them in memory and on disk.
type moduleCache struct {
	dir      string
	download downloadFunc
	logger   *slog.Logger
	budget   wasm.Budget

	ctx     context.Context
	loaders *run.Group
	// compiling admits one compilation at a time: each takes two cores.
	compiling sync.Mutex

	mu      sync.Mutex
	modules map[moduleKey]*loadedModule
}

type downloadFunc func(ctx context.Context, hash string, size uint64) ([]byte, error)

func newModuleCache(dir string, download downloadFunc, logger *slog.Logger) *moduleCache {
	c := &moduleCache{dir: dir, download: download, logger: logger, budget: wasm.Budget{Limit: totalMemory}, modules: map[moduleKey]*loadedModule{}}
	c.loaders, c.ctx = run.NewGroup()
	return c
}

type moduleKey struct {
	hash   string
	limits wasm.Limits
}

// loadedModule is a module in memory, or on its way there.
type loadedModule struct {
	loaded chan struct{}
	module *wasm.Module
	err    error
	// users counts its loader and its calls, and idle runs while there are none.
	users int
	idle  *time.Timer
}

// acquire returns a plugin's module until release is called. code, if it is not
// nil, spares fetching it.
func (c *moduleCache) acquire(ctx context.Context, plugin *kithv1.Plugin, code []byte) (_ *wasm.Module, release func(), err error) {
	key := moduleKey{plugin.Hash, wasm.Limits{Memory: int64(plugin.MaxMemoryMib) << 20, Time: plugin.MaxTime.AsDuration()}}
	c.mu.Lock()
	if c.ctx.Err() != nil {
		c.mu.Unlock()
		return nil, nil, errClosing
	}
	m := c.modules[key]
	if m == nil {
		m = &loadedModule{loaded: make(chan struct{}), users: 1}
		m.idle = time.AfterFunc(keepInMemory, func() { c.unload(key, m) })
		c.modules[key] = m
		c.loaders.Go(func() {
			m.module, m.err = c.load(key, plugin.Size, code)
			c.release(key, m, m.err != nil)
			close(m.loaded)
		})
	}
	m.users++
	c.mu.Unlock()
	release = func() { c.release(key, m, false) }
	select {
	case <-m.loaded:
		if m.err == nil {
			return m.module, release, nil
		}
		err = m.err
	case <-ctx.Done():
		err = api.Errorf(api.ErrUnavailable, "the module is still being fetched or compiled, which happens once; try again, or raise --timeout")
	}
	release()
	return nil, nil, err
}

// release ends a use. forget makes the next acquire start afresh.
func (c *moduleCache) release(key moduleKey, m *loadedModule, forget bool) {
	c.mu.Lock()
	if forget {
		delete(c.modules, key)
	}
	m.users--
	m.idle.Reset(keepInMemory)
	c.mu.Unlock()
	if c.ctx.Err() != nil {
		c.unload(key, m)
	}
}

// unload frees a module, unless it is in use.
func (c *moduleCache) unload(key moduleKey, m *loadedModule) {
	c.mu.Lock()
	m.idle.Stop()
	unused := m.users == 0 && c.modules[key] == m
	if unused {
		delete(c.modules, key)
	}
	c.mu.Unlock()
	if unused {
		m.module.Close()
	}
}

func (c *moduleCache) close() {
	c.mu.Lock()
	c.loaders.Stop() // under mu, so that acquire adds no module without a loader
	modules := maps.Clone(c.modules)
	c.mu.Unlock()
	c.loaders.Wait()
	for key, m := range modules {
		c.unload(key, m)
	}
}

func (c *moduleCache) load(key moduleKey, size uint64, code []byte) (_ *wasm.Module, err error) {
	ctx, cancel := context.WithTimeout(c.ctx, loadTimeout)
	defer cancel()
	file, machineCode := filepath.Join(c.dir, key.hash+".wasm"), filepath.Join(c.dir, compiledDir, key.hash)
	onDisk, _ := os.ReadFile(file) // the hash tells
	cached := hashOf(onDisk) == key.hash
	if cached {
		code = onDisk
	} else if code == nil {
		if code, err = c.download(ctx, key.hash, size); err != nil {
			return nil, err
		}
	}
	c.compiling.Lock()
	defer c.compiling.Unlock()
	cfg := wasm.Config{Code: code, Limits: key.limits, Budget: &c.budget, CacheDir: machineCode, Logger: c.logger}
	module, err := wasm.Compile(ctx, cfg)
	if err != nil && ctx.Err() == nil { // the cache may be damaged, or the disk full
		cfg.CacheDir, _ = "", os.RemoveAll(machineCode)
		module, err = wasm.Compile(ctx, cfg)
	}
	if err != nil {
		return nil, err
	}
	if !cached {
		err = os.WriteFile(file, code, 0o600)
	}
	if err := errors.Join(err, os.Chtimes(file, time.Time{}, time.Now()), c.tidyCache()); err != nil {
		c.logger.Warn("cannot keep the cache of plugins", "error", err)
	}
	return module, nil
}

func (c *moduleCache) tidyCache() error {
	entries, err := os.ReadDir(c.dir)
	for _, entry := range entries {
		hash, isModule := strings.CutSuffix(entry.Name(), ".wasm")
		if info, _ := entry.Info(); isModule && isHash(hash) && info != nil && time.Since(info.ModTime()) > keepOnDisk {
			err = errors.Join(err, os.RemoveAll(filepath.Join(c.dir, compiledDir, hash)), os.Remove(filepath.Join(c.dir, entry.Name())))
		}
	}
	return err
}
