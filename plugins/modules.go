package plugins

import (
	"context"
	"errors"
	"maps"
	"os"
	"path/filepath"
	"strings"
	"time"

	"example.com/kith/api"
	kithv1 "example.com/kith/api/kith/v1"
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
func (l *Library) acquire(ctx context.Context, plugin *kithv1.Plugin, code []byte) (_ *wasm.Module, release func(), err error) {
	key := moduleKey{plugin.Hash, wasm.Limits{Memory: int64(plugin.MaxMemoryMib) << 20, Time: plugin.MaxTime.AsDuration()}}
	l.mu.Lock()
	if l.ctx.Err() != nil {
		l.mu.Unlock()
		return nil, nil, errClosing
	}
	m := l.modules[key]
	if m == nil {
		m = &loadedModule{loaded: make(chan struct{}), users: 1}
		m.idle = time.AfterFunc(keepInMemory, func() { l.unload(key, m) })
		l.modules[key] = m
		l.loaders.Go(func() {
			m.module, m.err = l.load(key, plugin.Size, code)
			l.release(key, m, m.err != nil)
			close(m.loaded)
		})
	}
	m.users++
	l.mu.Unlock()
	release = func() { l.release(key, m, false) }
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
func (l *Library) release(key moduleKey, m *loadedModule, forget bool) {
	l.mu.Lock()
	if forget {
		delete(l.modules, key)
	}
	m.users--
	m.idle.Reset(keepInMemory)
	l.mu.Unlock()
	if l.ctx.Err() != nil {
		l.unload(key, m)
	}
}

// unload frees a module, unless it is in use.
func (l *Library) unload(key moduleKey, m *loadedModule) {
	l.mu.Lock()
	m.idle.Stop()
	unused := m.users == 0 && l.modules[key] == m
	if unused {
		delete(l.modules, key)
	}
	l.mu.Unlock()
	if unused {
		m.module.Close()
	}
}

// Close frees the modules: at once, or as the calls that use them end.
func (l *Library) Close() error {
	l.mu.Lock()
	l.stop()
	modules := maps.Clone(l.modules)
	l.mu.Unlock()
	l.loaders.Wait()
	for key, m := range modules {
		l.unload(key, m)
	}
	return nil
}

func (l *Library) load(key moduleKey, size uint64, code []byte) (_ *wasm.Module, err error) {
	ctx, cancel := context.WithTimeout(l.ctx, loadTimeout)
	defer cancel()
	file, machineCode := filepath.Join(l.cfg.CacheDir, key.hash+".wasm"), filepath.Join(l.cfg.CacheDir, compiledDir, key.hash)
	onDisk, _ := os.ReadFile(file) // the hash tells
	cached := hashOf(onDisk) == key.hash
	if cached {
		code = onDisk
	} else if code == nil {
		if code, err = l.download(ctx, key.hash, size); err != nil {
			return nil, err
		}
	}
	l.compiling.Lock()
	defer l.compiling.Unlock()
	cfg := wasm.Config{Code: code, Limits: key.limits, Budget: &l.budget, CacheDir: machineCode, Logger: l.cfg.Logger}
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
	if err := errors.Join(err, os.Chtimes(file, time.Time{}, time.Now()), l.tidyCache()); err != nil {
		l.cfg.Logger.Warn("cannot keep the cache of plugins", "error", err)
	}
	return module, nil
}

func (l *Library) tidyCache() error {
	entries, err := os.ReadDir(l.cfg.CacheDir)
	for _, entry := range entries {
		hash, isModule := strings.CutSuffix(entry.Name(), ".wasm")
		if info, _ := entry.Info(); isModule && isHash(hash) && info != nil && time.Since(info.ModTime()) > keepOnDisk {
			err = errors.Join(err, os.RemoveAll(filepath.Join(l.cfg.CacheDir, compiledDir, hash)), os.Remove(filepath.Join(l.cfg.CacheDir, entry.Name())))
		}
	}
	return err
}
