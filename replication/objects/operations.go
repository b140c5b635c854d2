package objects

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync/atomic"

	"example.com/kith/api"
	kithv1 "example.com/kith/api/kith/v1"
	"example.com/kith/internal/access"
	pb "example.com/kith/replication/objects/objectpb"
	"example.com/kith/replication/types"
)

// Operations are the operations that a peer knows, by TYPE.OP.
type Operations struct {
	known   map[string]types.Builtin
	library *atomic.Pointer[Library]
	openLog OpenLog
}

// NewOperations returns the built-in operations and the given ones.
func NewOperations(custom map[string]types.Op) (Operations, error) {
	ops := Operations{known: types.Builtins(), library: new(atomic.Pointer[Library])}
	for name, op := range custom {
		if kind, verb, _ := strings.Cut(name, "."); kind == "" || verb == "" || op == nil {
			return ops, api.Errorf(api.ErrInvalid, "the operation %q needs a name of the form TYPE.OP, and a function", name)
		}
		if _, taken := ops.known[name]; taken {
			return ops, api.Errorf(api.ErrInvalid, "the operation %q is built in", name)
		}
		ops.known[name] = types.Builtin{Op: op}
	}
	return ops, nil
}

// Brief reports whether a replica can run the transaction within a batch.
func (ops Operations) Brief(txn *kithv1.TxnRequest) bool {
	elsewhere := func(group string) bool { return group != "" && group != txn.GetGroup() }
	return !slices.ContainsFunc(txn.GetConditions(), func(c *kithv1.Condition) bool { return elsewhere(c.GetGroup()) }) &&
		!slices.ContainsFunc(txn.GetSteps(), func(s *kithv1.Step) bool {
			return elsewhere(s.GetGroup()) || s.GetCall() != nil && !ops.known[s.GetCall().Op].Brief
		})
}

// MayWrite reports whether the transaction can change anything.
func (ops Operations) MayWrite(txn *kithv1.TxnRequest) bool {
	return slices.ContainsFunc(txn.GetSteps(), func(s *kithv1.Step) bool {
		return s.GetGet() == nil && !ops.known[s.GetCall().GetOp()].ReadOnly
	})
}

const maxInvokeDepth = 32

// invoke runs an operation. If it fails, what it changed is undone.
func (e *evaluation) invoke(group, name, op string, args []byte, depth int) (result []byte, err error) {
	if err := cmp.Or(api.CheckName("object", name), api.CheckName("group", group)); err != nil {
		return nil, err
	}
	if depth > maxInvokeDepth {
		return nil, api.Errorf(api.ErrInvalid, "operations are nested more than %d deep", maxInvokeDepth)
	}
	if err := access.CallerOf(e.ctx).Check(GrantFor(op), group, name); err != nil {
		return nil, err
	}
	found, err := e.find(op)
	if err != nil {
		return nil, err
	}
	o := &invocation{evaluation: e, group: group, key: UserPrefix + name, depth: depth}
	entry, err := e.copy.Get(group, o.key)
	if err = cmp.Or(err, RefuseLarge(name, entry)); err != nil {
		return nil, err
	}
	outer := e.copy.begin()
	defer func() {
		if r := recover(); r != nil {
			err = fmt.Errorf("%s panicked: %v", op, r)
		}
		if errors.Is(err, types.ErrAbandoned) {
			e.copy.Err = cmp.Or(e.copy.Err, api.Errorf(api.ErrUnavailable, "%w", err))
		}
		err = cmp.Or(err, o.err)
		e.copy.end(outer, err != nil)
	}()
	return found.Op(o, args)
}

// invocation is the types.Object of one operation.
type invocation struct {
	*evaluation
	group, key string
	depth      int
	err        error // from SetState or Delete
}

func (o *invocation) Name() string { return o.key[len(UserPrefix):] }

func (o *invocation) Context() context.Context { return o.ctx }

// entry cannot fail on its own account: invoke has read the object.
func (o *invocation) entry() *pb.Entry {
	entry, _ := o.copy.Get(o.group, o.key)
	return entry
}

func (o *invocation) State() ([]byte, bool) {
	entry := o.entry()
	return entry.GetValue(), entry.GetVersion() != 0
}

func (o *invocation) SetState(value []byte) {
	change := &pb.Change{Key: []byte(o.key), Value: slices.Clone(value), Expires: o.entry().GetExpires()}
	o.err = cmp.Or(o.err, o.copy.Change(o.group, change))
}

func (o *invocation) Delete() {
	o.err = cmp.Or(o.err, o.copy.Change(o.group, &pb.Change{Key: []byte(o.key), Delete: true}))
}

func (o *invocation) Invoke(group, name, op string, args []byte) ([]byte, error) {
	return o.invoke(cmp.Or(group, o.group), name, op, args, o.depth+1)
}
