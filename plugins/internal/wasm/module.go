// Package wasm runs the operations of WebAssembly modules. Each call has an
// instance of its own, which is made beforehand if there is time, and is never
// used again: so nothing can pass from one call to the next.
package wasm

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"strings"
	"sync"
	"time"

	"github.com/tetratelabs/wazero"
	"github.com/tetratelabs/wazero/experimental"
	"github.com/tetratelabs/wazero/imports/wasi_snapshot_preview1"

	"example.com/kith/api"
	"example.com/kith/internal/run"
	"example.com/kith/replication/types"
)

// Limits bound one call.
type Limits struct {
	// Memory is in bytes, for linear memory, the stack and tables together.
	Memory int64
	// Time is how long the call may run without a checkpoint.
	Time time.Duration
}

// allow takes the size of linear memory, and what a meter has counted.
func (l Limits) allow(linear, overhead int64) bool {
	return linear <= l.Memory && linear+overhead <= l.Memory+freeOverhead
}

func (l Limits) errMemory() error {
	return fmt.Errorf("it needs more than its limit of %d MiB of memory", l.Memory>>20)
}

// Config describes a Module.
type Config struct {
	Code   []byte
	Limits Limits
	// Budget is shared by a peer's modules.
	Budget *Budget
	// CacheDir keeps the machine code, if it is set.
	CacheDir string
	Logger   *slog.Logger
}

// Module is compiled code, and a few instances that are ready for a call.
type Module struct {
	limits   Limits
	budget   *Budget
	log      *slog.Logger
	cache    wazero.CompilationCache
	runtime  wazero.Runtime
	compiled wazero.CompiledModule

	spare   sync.Pool // of zeroed memories
	ready   chan *instance
	used    chan *instance // to be closed and replaced, after their calls have returned
	filling *run.Group
}

// maxReady allows for a few calls at once, or one with nested ones.
const maxReady = 4

// commitTime lets a lone call commit before its successor competes for the CPU.
const commitTime = 5 * time.Millisecond

// Compile takes a second or two for a module written in Go. It fails with
// api.ErrInvalid for code that is not a plugin.
func Compile(ctx context.Context, cfg Config) (_ *Module, err error) {
	m := &Module{
		limits: cfg.Limits, budget: cfg.Budget, log: cfg.Logger, cache: wazero.NewCompilationCache(),
		ready: make(chan *instance, maxReady), used: make(chan *instance, maxReady),
	}
	if cfg.CacheDir != "" {
		if m.cache, err = wazero.NewCompilationCacheWithDir(cfg.CacheDir); err != nil {
			return nil, err
		}
	}
	// Checking the context slows a guest down several times. Without it, one that
	// loops could not be stopped, and would hold up this process's collector.
	m.runtime = wazero.NewRuntimeWithConfig(ctx,
		wazero.NewRuntimeConfig().WithCloseOnContextDone(true).WithDebugInfoEnabled(false).WithCompilationCache(m.cache))
	var filling context.Context
	m.filling, filling = run.NewGroup()
	if err := m.compile(ctx, cfg.Code); err != nil {
		m.Close()
		return nil, err
	}
	m.filling.Go(func() { m.fill(filling) })
	return m, nil
}

func (m *Module) compile(ctx context.Context, code []byte) (err error) {
	if _, err := wasi_snapshot_preview1.Instantiate(ctx, m.runtime); err != nil {
		return err
	}
	if err := instantiateHost(ctx, m.runtime); err != nil {
		return err
	}
	meter := &meter{limit: m.limits.Memory}
	if code, err = rewritten(code, meter); err == nil {
		// Only a compilation with several workers ends with its context.
		m.compiled, err = m.runtime.CompileModule(experimental.WithCompilationWorkers(ctx, 2), code)
	}
	if ctx.Err() != nil {
		return ctx.Err()
	} else if err != nil {
		return api.Errorf(api.ErrInvalid, "the module cannot be compiled: %s", firstLine(err))
	}
	exports := m.compiled.ExportedFunctions()
	if exports["_start"] != nil {
		return api.Errorf(api.ErrInvalid, "the module is a program, not a library; in Go, build it with -buildmode=c-shared")
	}
	for _, name := range []string{describeExport, callExport} {
		if f := exports[name]; f == nil || len(f.ParamTypes()) > 0 {
			return api.Errorf(api.ErrInvalid, "the module does not export %s(), so it is not a plugin; `peer plugin new DIR` writes one", name)
		}
	}
	memory := m.compiled.ExportedMemories()["memory"]
	if memory == nil {
		return api.Errorf(api.ErrInvalid, `the module does not export its memory as "memory"`)
	}
	if least := int64(memory.Min()) * pageBytes; !m.limits.allow(least, meter.tableBytes) {
		return api.Errorf(api.ErrInvalid, "the module starts with more memory than its limit of %d MiB; raise --max-memory", m.limits.Memory>>20)
	}
	return nil
}

// Close frees the module. No call may be running.
func (m *Module) Close() {
	m.filling.Stop()
	m.filling.Wait()
	for len(m.ready) > 0 {
		(<-m.ready).close()
	}
	for len(m.used) > 0 {
		(<-m.used).close()
	}
	// Closing fails only for files, and a guest has none.
	_ = m.runtime.Close(context.Background())
	_ = m.cache.Close(context.Background())
}

func (m *Module) fill(ctx context.Context) {
	for {
		select {
		case <-ctx.Done():
			return
		case in := <-m.used:
			if len(m.used) == 0 {
				time.Sleep(commitTime)
			}
			in.close()
		}
		if len(m.ready) < maxReady {
			if in, err := m.instantiate(ctx); err == nil { // else the next call reports it
				m.ready <- in
			}
		}
	}
}

func (m *Module) take(ctx context.Context) (*instance, error) {
	select {
	case in := <-m.ready:
		return in, nil
	default:
		return m.instantiate(ctx)
	}
}

func (m *Module) replace(in *instance) {
	if len(in.memory.data) > maxSpareBytes { // a large one must not hold the budget
		in.close()
	}
	select {
	case m.used <- in:
	default:
		in.close()
	}
}

// Call runs an operation on an object. If the fault lies with this peer, the
// error is types.ErrAbandoned.
func (m *Module) Call(o types.Object, op Operation, args []byte) ([]byte, error) {
	in, err := m.take(o.Context())
	if err == nil {
		defer m.replace(in)
		in.object, in.op, in.job, in.args = o, op.Name, op.Job, args
		if op.Job {
			in.progress, in.resumed = o.Resume()
		}
		err = in.call(o.Context(), callExport)
	}
	if err != nil {
		return nil, fmt.Errorf("%s was stopped: %w", op.Name, err)
	}
	return in.result()
}

// Operation is what a module says of one of its operations.
type Operation struct {
	// Name is TYPE.OP.
	Name string
	// Job says that it checkpoints.
	Job bool
}

// Describe asks the module for its operations.
func (m *Module) Describe(ctx context.Context) (ops []Operation, err error) {
	in, err := m.take(ctx)
	if err == nil {
		defer m.replace(in)
		err = in.call(ctx, describeExport)
	}
	if errors.Is(err, types.ErrAbandoned) || ctx.Err() != nil {
		return nil, api.Errorf(api.ErrUnavailable, "the module could not be tried: %v", errors.Join(err, ctx.Err()))
	} else if err != nil {
		return nil, api.Errorf(api.ErrInvalid, "the module does not start: %v", err)
	}
	lines, err := in.result()
	for line := range strings.Lines(string(lines)) {
		if words := strings.Fields(line); len(words) > 0 {
			ops = append(ops, Operation{Name: words[0], Job: len(words) > 1 && words[1] == "job"})
		}
	}
	return ops, err
}

// firstLine drops the stack trace from an error of the runtime.
func firstLine(err error) string {
	line, _, _ := strings.Cut(err.Error(), "\n")
	return line
}
