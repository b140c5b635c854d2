// Package types defines the operations that `peer call` runs on objects, and
// holds the built-in ones.
//
// Op and Object are stable. The other names are for Kith's own packages.
package types

import (
	"context"
	"errors"
)

// Op is an operation on an object. It runs on a private copy, on several peers
// at once and more than once, and exactly one run commits. So it may use time
// and randomness, but must have no effects except through its Object.
//
// If it fails, nothing that it did is applied. Give the error a kind with
// api.Errorf to choose the caller's exit code: api.ErrInvalid, api.ErrNotFound
// or api.ErrCondition. One that takes long must return when its Context ends.
type Op func(o Object, args []byte) (result []byte, err error)

// ErrAbandoned is how an Op says that the fault lies with the peer that runs it.
// The run is discarded, and the error is not the call's result: another thread
// may still succeed.
var ErrAbandoned = errors.New("the peer gave up")

// Object is what an operation sees. The copy may be stale, and inconsistent
// between objects; a run that read such a copy is discarded. It is not safe for
// concurrent use.
type Object interface {
	// Name returns the object's name.
	Name() string
	// Context ends when the run is no longer wanted.
	Context() context.Context
	// State returns the object's value, which must not be modified.
	State() (value []byte, exists bool)
	// SetState replaces the value, and keeps any time to live.
	SetState(value []byte)
	// Delete removes the object, if it exists.
	Delete()
	// Invoke runs an operation on another object, as part of this computation.
	// An empty group means this object's. If it fails, what it did is undone.
	Invoke(group, name, op string, args []byte) ([]byte, error)

	// Resume is the first thing that a long operation does. If an earlier run of
	// this computation saved a checkpoint, and what it had read is still current,
	// Resume restores its changes and returns its progress.
	Resume() (progress []byte, resumed bool)
	// Checkpoint saves progress and the changes so far, at most 4 MiB together, in
	// a replicated object. Nobody else sees the changes before the commit. Return
	// its error, if any. It saves nothing in a nested operation, in a transaction
	// of several steps, or while the group has no quorum.
	Checkpoint(progress []byte) error
}

// Builtin is an operation that every peer has.
type Builtin struct {
	Op Op
	// Brief says that it touches only its own object and takes no time to
	// speak of, so that a replica may run it as part of a batch.
	Brief bool
	// ReadOnly says that it never changes anything.
	ReadOnly bool
	// OnItems is set for an operation of a queue or a set, and does what Op does.
	OnItems *ItemsOp
}

// Builtins returns the built-in operations by TYPE.OP.
func Builtins() map[string]Builtin {
	writes := func(op Op) Builtin { return Builtin{Op: op, Brief: true} }
	reads := func(op Op) Builtin { return Builtin{Op: op, Brief: true, ReadOnly: true} }
	onItems := func(kind string, readOnly bool) func(func(*Items, []byte) ([]byte, error)) Builtin {
		return func(run func(*Items, []byte) ([]byte, error)) Builtin {
			op := &ItemsOp{kind, run}
			return Builtin{Op: op.onValue, Brief: true, ReadOnly: readOnly, OnItems: op}
		}
	}
	writesQueue, readsQueue := onItems("queue", false), onItems("queue", true)
	writesSet, readsSet := onItems("set", false), onItems("set", true)
	return map[string]Builtin{
		"counter.add":      writes(counterAdd),
		"counter.get":      reads(counterGet),
		"counter.transfer": {Op: counterTransfer},
		"queue.push":       writesQueue(queuePush),
		"queue.pop":        writesQueue(queuePop),
		"queue.peek":       readsQueue(queuePeek),
		"queue.len":        readsQueue(length),
		"set.add":          writesSet(setAdd),
		"set.remove":       writesSet(setRemove),
		"set.pop":          writesSet(setPop),
		"set.has":          readsSet(setHas),
		"set.list":         readsSet(setList),
		"set.len":          readsSet(length),
		"json.merge":       writes(jsonMerge),
		"json.get":         reads(jsonGet),
	}
}
