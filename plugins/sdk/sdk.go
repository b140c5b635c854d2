// Package sdk is for writing Kith object types in Go, as WebAssembly plugins.
// Define the operations in an init function, and build with
//
//	GOOS=wasip1 GOARCH=wasm go build -buildmode=c-shared -o plugin.wasm
//
// An operation runs on a private copy of the objects, on several peers at once
// and more than once, and exactly one run commits. It may use time and
// randomness. What it prints goes to the log of the peer that runs it. It has no
// files and no network, and its variables start afresh with every call.
package sdk

import (
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
)

// The kinds of failure, which choose the exit code of `peer call`.
var (
	ErrInvalid   = errors.New("invalid request")  // exit code 2
	ErrNotFound  = errors.New("not found")        // exit code 3
	ErrCondition = errors.New("condition failed") // exit code 4
)

// Errorf returns an error of the given kind whose text is the message alone.
func Errorf(kind error, format string, args ...any) error {
	return &kindError{kind, fmt.Sprintf(format, args...)}
}

type kindError struct {
	kind    error
	message string
}

func (e *kindError) Error() string { return e.message }
func (e *kindError) Unwrap() error { return e.kind }

// Object is the object that an operation was called on.
type Object struct {
	// save and load keep a typed state in step with the stored one.
	save, load func() error
	progress   func() []byte
}

// Name returns the object's name.
func (*Object) Name() string { return string(read(itemName)) }

// State returns the object's value, or nil if it does not exist.
func (*Object) State() []byte { return read(itemState) }

// SetState replaces the object's value.
func (*Object) SetState(value []byte) { setState(value) }

// Invoke runs an operation, built in or of any plugin, on an object of the same
// group, as part of this computation. If it fails, what it did is undone.
func (o *Object) Invoke(name, op, args string) (string, error) { return o.InvokeIn("", name, op, args) }

// InvokeIn is Invoke for an object of another group.
func (o *Object) InvokeIn(group, name, op, args string) (string, error) {
	if err := o.save(); err != nil {
		return "", err
	}
	code := invoke(group, name, op, args)
	reply := string(read(itemReply))
	if code != codeOK {
		return "", &kindError{kindOf(code), reply}
	}
	return reply, o.load() // it may have come back to this object
}

// Checkpoint saves a job's progress, with every object that the computation has
// touched, and starts its time limit afresh. It costs a replicated write.
func (o *Object) Checkpoint() {
	if o.progress == nil {
		panic("sdk: only an operation defined with DefineJob can checkpoint")
	}
	if err := o.save(); err != nil {
		panic(err)
	}
	checkpoint(o.progress())
}

type operation struct {
	run func(o *Object, args []byte) ([]byte, error)
	job bool
}

var operations = map[string]operation{}

// DefineRaw defines an operation, named TYPE.OP, on bytes. If it fails, nothing
// that it did is applied.
func DefineRaw(name string, op func(o *Object, args []byte) (result []byte, err error)) {
	define(name, operation{run: op})
}

func define(name string, op operation) {
	if _, taken := operations[name]; taken {
		panic("sdk: " + name + " is defined twice")
	}
	operations[name] = op
}

// What the host can be asked for, and the codes of a reply.
const (
	itemOp, itemArgs, itemName, itemState, itemReply, itemProgress = 0, 1, 2, 3, 4, 5

	codeOK, codeInvalid, codeNotFound, codeCondition, codeFailed = 0, 1, 2, 3, 4
)

func kindOf(code uint32) error {
	return map[uint32]error{codeInvalid: ErrInvalid, codeNotFound: ErrNotFound, codeCondition: ErrCondition}[code]
}

func nothing() error { return nil }

// onDescribe and onCall are the module's two exports.

func onDescribe() {
	var lines strings.Builder
	for _, name := range slices.Sorted(maps.Keys(operations)) {
		lines.WriteString(name)
		if operations[name].job {
			lines.WriteString(" job")
		}
		lines.WriteByte('\n')
	}
	reply(codeOK, []byte(lines.String()))
}

func onCall() {
	result, err := operations[string(read(itemOp))].run(&Object{save: nothing, load: nothing}, read(itemArgs))
	if err == nil {
		reply(codeOK, result)
		return
	}
	code := uint32(codeInvalid)
	for code < codeFailed && !errors.Is(err, kindOf(code)) {
		code++
	}
	reply(code, []byte(err.Error()))
}
