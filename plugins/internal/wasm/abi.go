package wasm

import (
	"context"
	"errors"
	"slices"

	"github.com/tetratelabs/wazero"
	wasmapi "github.com/tetratelabs/wazero/api"

	"example.com/kith/api"
)

// The ABI is specified in docs/reference/plugins.md. It may only be added to.
const (
	hostModule     = "kith"
	describeExport = "kith_describe"
	callExport     = "kith_call"

	itemOp, itemArgs, itemName, itemState, itemReply, itemProgress = 0, 1, 2, 3, 4, 5

	codeOK, codeInvalid, codeNotFound, codeCondition, codeFailed = 0, 1, 2, 3, 4

	maxMessageBytes = 4 << 10
)

// kindOf returns the kind of failure that a code stands for. A guest cannot claim
// the kinds that say whether a request was applied.
func kindOf(code uint32) error {
	return map[uint32]error{codeInvalid: api.ErrInvalid, codeNotFound: api.ErrNotFound, codeCondition: api.ErrCondition}[code]
}

// hostCall is a guest's call of a host function, all of whose values are i32.
type hostCall struct {
	*instance
	memory wasmapi.Memory
	stack  []uint64
}

func instantiateHost(ctx context.Context, runtime wazero.Runtime) error {
	host := runtime.NewHostModuleBuilder(hostModule)
	export := func(name string, params, results int, f func(hostCall)) {
		i32 := []wasmapi.ValueType{wasmapi.ValueTypeI32}
		host.NewFunctionBuilder().WithGoModuleFunction(wasmapi.GoModuleFunc(func(ctx context.Context, guest wasmapi.Module, stack []uint64) {
			c := hostCall{ctx.Value(instanceKey{}).(*instance), guest.Memory(), stack}
			if c.object == nil && name != "reply" {
				c.check(errors.New("it called " + name + " outside an operation"))
			}
			c.check(context.Cause(ctx))
			f(c)
		}), slices.Repeat(i32, params), slices.Repeat(i32, results)).Export(name)
	}
	export("read", 3, 1, hostCall.read)
	export("set_state", 2, 0, hostCall.setState)
	export("invoke", 8, 1, hostCall.invoke)
	export("checkpoint", 2, 0, hostCall.checkpoint)
	export("reply", 3, 0, hostCall.setReply)
	_, err := host.Instantiate(ctx)
	return err
}

// check ends the call if err is set. A panic is how the runtime unwinds a guest.
func (c hostCall) check(err error) {
	if err != nil {
		c.stop(err)
		panic(err)
	}
}

// view returns the guest's memory at the pointer and size that start at a parameter.
func (c hostCall) view(param int) []byte {
	data, ok := c.memory.Read(uint32(c.stack[param]), uint32(c.stack[param+1]))
	if !ok {
		c.check(errors.New("it passed a pointer outside its memory"))
	}
	return data
}

// value returns a copy of what view does.
func (c hostCall) value(param int, what string) []byte {
	data := c.view(param)
	if len(data) > api.MaxValueBytes {
		c.check(api.Errorf(api.ErrInvalid, "its %s has %d bytes; the limit is 4 MiB", what, len(data)))
	}
	return slices.Clone(data)
}

func (c hostCall) read() {
	data, present := []byte(nil), true
	switch uint32(c.stack[0]) {
	case itemOp:
		data = []byte(c.op)
	case itemArgs:
		data = c.args
	case itemName:
		data = []byte(c.object.Name())
	case itemState:
		data, present = c.object.State()
	case itemReply:
		data = c.invoked
	case itemProgress:
		data, present = c.progress, c.resumed
	default:
		present = false
	}
	copy(c.view(1), data)
	c.stack[0] = uint64(len(data))
	if !present {
		c.stack[0] = wasmapi.EncodeI32(-1)
	}
}

func (c hostCall) setState() { c.object.SetState(c.value(0, "state")) }

func (c hostCall) invoke() {
	text := func(param int) string { return string(c.value(param, "name")) }
	// The wait for replicas, and for other modules, is not this guest's time.
	left := c.pause()
	result, err := c.object.Invoke(text(0), text(2), text(4), c.value(6, "argument"))
	c.allow(left)
	code := uint32(codeOK)
	if err != nil {
		for result, code = []byte(err.Error()), codeInvalid; code < codeFailed && !errors.Is(err, kindOf(code)); {
			code++
		}
	}
	c.invoked, c.stack[0] = result, uint64(code)
}

func (c hostCall) checkpoint() {
	if !c.job {
		c.check(errors.New("it called checkpoint, but is not described as a job"))
	}
	c.pause()
	c.check(c.object.Checkpoint(c.value(0, "progress")))
	c.allow(c.module.limits.Time)
	c.output.bytes, c.output.lines = 0, 0
}

func (c hostCall) setReply() { c.code, c.reply = uint32(c.stack[0]), c.value(1, "result") }

// result returns what the guest replied.
func (in *instance) result() ([]byte, error) {
	if in.code == codeOK {
		return in.reply, nil
	}
	message := string(in.reply[:min(len(in.reply), maxMessageBytes)])
	if kind := kindOf(in.code); kind != nil {
		return nil, api.Errorf(kind, "%s", message)
	}
	return nil, errors.New(message)
}
