package wasm

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"time"

	"github.com/tetratelabs/wazero"
	wasmapi "github.com/tetratelabs/wazero/api"
	"github.com/tetratelabs/wazero/experimental"

	"example.com/kith/replication/types"
)

// instance is a module's memory and globals, for one call.
type instance struct {
	module *Module
	guest  wasmapi.Module
	memory memory
	output output

	// These belong to the step under way: initialisation, or the call.
	ctx   context.Context
	stop  context.CancelCauseFunc
	timer *time.Timer
	due   time.Time

	object       types.Object // nil outside an operation
	op           string
	args         []byte
	job, resumed bool
	progress     []byte
	invoked      []byte // the result or message of the last invocation
	code         uint32
	reply        []byte
}

type instanceKey struct{}

func (m *Module) instantiate(ctx context.Context) (*instance, error) {
	in := &instance{module: m}
	in.memory.in, in.output.in = in, in
	config := wazero.NewModuleConfig().WithName("").WithStartFunctions().
		WithStdout(&in.output).WithStderr(&in.output).
		WithRandSource(rand.Reader).WithSysWalltime().WithSysNanotime().WithNanosleep(in.sleep)
	err := in.step(ctx, func(ctx context.Context) error {
		allocator := experimental.MemoryAllocatorFunc(func(_, _ uint64) experimental.LinearMemory { return &in.memory })
		guest, err := m.runtime.InstantiateModule(experimental.WithMemoryAllocator(ctx, allocator), m.compiled, config)
		if err != nil {
			return err
		}
		in.guest = guest
		// Not as a start function, during which overhead could not be read.
		if initialize := in.guest.ExportedFunction("_initialize"); initialize != nil {
			_, err = initialize.Call(ctx)
		}
		return err
	})
	if err != nil {
		in.close()
		return nil, err
	}
	return in, nil
}

func (in *instance) call(ctx context.Context, export string) error {
	return in.step(ctx, func(ctx context.Context) error {
		_, err := in.guest.ExportedFunction(export).Call(ctx)
		return err
	})
}

// step runs guest code under the limits, and explains why it did not finish.
func (in *instance) step(ctx context.Context, run func(context.Context) error) error {
	ctx, stop := context.WithCancelCause(context.WithValue(ctx, instanceKey{}, in))
	defer stop(nil)
	limit := in.module.limits.Time
	in.ctx, in.stop, in.due = ctx, stop, time.Now().Add(limit)
	in.timer = time.AfterFunc(limit, func() {
		stop(fmt.Errorf("it ran for its limit of %v without finishing or saving a checkpoint", limit))
	})
	defer in.timer.Stop()
	err := run(ctx)
	in.output.flush()
	switch {
	case ctx.Err() != nil:
		return context.Cause(ctx)
	case err != nil && !in.module.limits.allow(int64(len(in.memory.data)), in.overhead()):
		return fmt.Errorf("%w, counting its stack and tables", in.module.limits.errMemory())
	case err != nil:
		return errors.New("it crashed: " + cmp.Or(in.output.lastWords, firstLine(err)))
	}
	return nil
}

// overhead returns what the guest's meter has counted.
func (in *instance) overhead() int64 {
	if in.guest == nil {
		return 0
	}
	return int64(in.guest.ExportedGlobal(overheadExport).Get())
}

// pause stops the clock of the time limit, and returns the time that is left.
func (in *instance) pause() time.Duration {
	in.timer.Stop()
	return time.Until(in.due)
}

func (in *instance) allow(d time.Duration) {
	in.due = time.Now().Add(d)
	in.timer.Reset(d)
}

func (in *instance) sleep(nanoseconds int64) {
	select {
	case <-time.After(time.Duration(nanoseconds)):
	case <-in.ctx.Done():
	}
}

// close may be repeated.
func (in *instance) close() {
	if in.guest != nil {
		_ = in.guest.Close(context.Background()) // it fails only for files
	}
	in.memory.release()
}
