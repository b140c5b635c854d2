package client

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"time"

	"example.com/kith/api"
	kithv1 "example.com/kith/api/kith/v1"
)

const (
	// defaultTimeout stands in for the deadline of a context that has none.
	defaultTimeout = 10 * time.Second
	maxBackOff     = 500 * time.Millisecond
)

var errConflict = api.Errorf(api.ErrUnavailable, "the transaction kept conflicting with others until time ran out; try again")

// Transact runs fn as one transaction over any objects and groups. Its writes
// are applied together, and only if all that it read is still current; if not,
// fn runs again, until ctx ends or, without a deadline, for ten seconds.
//
// So fn must have no effects except through its Tx, and must bear reading
// objects from different moments: such a run is discarded, with its error. If
// fn fails on objects that are current, nothing is written and Transact returns
// that error.
//
// It takes InGroup, the group of the objects for which fn names none, Guard, and
// RequestID, with which a repeat after a commit returns nil without running fn.
func (c *Client) Transact(ctx context.Context, fn func(*Tx) error, opts ...Option) error {
	o, err := gather("Transact", opts, optInGroup, optRequestID, optGuard)
	if err != nil {
		return err
	}
	deadline, bounded := ctx.Deadline()
	if !bounded {
		deadline = time.Now().Add(defaultTimeout)
	}
	var lostGuard error
	for try := 0; ; try++ {
		began := time.Now()
		tx := &Tx{ctx: ctx, client: c, group: cmp.Or(o.group, api.MainGroup), objects: map[txKey]*txObject{}}
		if o.requestID != "" {
			// A try that failed keeps its result, so the next needs another id.
			tx.id = fmt.Sprintf("%s#%d", o.requestID, try)
		}
		// An earlier call's tries come first: one of them may have committed, whatever
		// has become of the lock since, and however little time is left.
		switch found, again, err := tx.recall(); {
		case found && again:
			continue
		case found:
			return err
		case lostGuard != nil:
			return lostGuard
		}
		if again, err := tx.try(fn, o.guard); !again {
			return err
		}
		if g := o.guard; g != nil { // a lost lock fails like a conflict, but for good
			if _, lostGuard = c.Txn(ctx, new(Txn).IfLock(g.Lock, g.Token), InGroup(g.Group)); lostGuard != nil {
				continue
			}
		}
		pause := rand.N(min(time.Since(began)*time.Duration(min(try, 8)), maxBackOff) + 1)
		if time.Until(deadline) <= pause {
			return errConflict
		}
		select {
		case <-time.After(pause):
		case <-ctx.Done():
			return errConflict
		}
	}
}

// Tx is one run of the function given to Transact. It is not safe for concurrent
// use. Its methods take InGroup.
type Tx struct {
	ctx       context.Context
	client    *Client
	group, id string
	objects   map[txKey]*txObject
	order     []*txObject
	err       error // dooms the run, even if the function ignores it
}

type txKey struct{ group, name string }

type txObject struct {
	txKey
	read, written bool
	version       uint64 // as read
	exists        bool
	value         []byte
	putOptions    []Option
}

// Get returns an object's value, with this run's own writes, or fails with
// api.ErrNotFound. Reading it again gives the same value.
func (tx *Tx) Get(name string, opts ...Option) ([]byte, error) {
	object := tx.object("Get", name, opts, optInGroup)
	if tx.err == nil && !object.read && !object.written {
		got, err := tx.client.Get(tx.ctx, name, InGroup(object.group))
		if !errors.Is(err, api.ErrNotFound) {
			tx.err = err
		}
		object.read, object.version, object.exists, object.value = true, got.Version, err == nil, got.Value
	}
	switch {
	case tx.err != nil:
		return nil, tx.err
	case !object.exists:
		return nil, api.Errorf(api.ErrNotFound, "there is no object %q in the group %q", name, object.group)
	}
	return slices.Clone(object.value), nil
}

// Put stores a value when the transaction commits. It also takes TTL.
func (tx *Tx) Put(name string, value []byte, opts ...Option) {
	object := tx.object("Put", name, opts, optInGroup, optTTL)
	object.written, object.exists, object.value, object.putOptions = true, true, slices.Clone(value), slices.Clone(opts)
}

// Delete removes an object, if it exists, when the transaction commits.
func (tx *Tx) Delete(name string, opts ...Option) {
	object := tx.object("Delete", name, opts, optInGroup)
	object.written, object.exists = true, false
}

func (tx *Tx) object(method, name string, opts []Option, allowed ...string) *txObject {
	o, err := gather(method, opts, allowed...)
	key := txKey{cmp.Or(o.group, tx.group), name}
	if object := tx.objects[key]; object != nil && err == nil {
		return object
	}
	if len(tx.order) >= api.MaxTxnObjects {
		err = api.Errorf(api.ErrInvalid, "the transaction touches more than the limit of 1,000 objects")
	}
	object := &txObject{txKey: key}
	if tx.err = cmp.Or(tx.err, err); tx.err == nil {
		tx.objects[key], tx.order = object, append(tx.order, object)
	}
	return object
}

// try runs fn and commits. again says that this try has not committed and never
// will, and that another might.
func (tx *Tx) try(fn func(*Tx) error, guard *kithv1.Fence) (again bool, err error) {
	failure := fn(tx)
	if tx.err != nil {
		return false, tx.err
	}
	txn, opts := tx.txn(failure == nil), []Option{InGroup(tx.group), RequestID(tx.id)}
	// One read was current when it was made. With an id, though, this try must be
	// recorded, or a delayed copy from an earlier call could still commit.
	if len(txn.conditions) <= 1 && len(txn.steps) == 0 && tx.id == "" {
		return false, failure
	}
	if guard != nil {
		txn.IfLock(guard.Lock, guard.Token, InGroup(guard.Group))
	}
	_, err = tx.client.Txn(tx.ctx, txn, opts...)
	if errors.Is(err, api.ErrInvalid) { // such a copy may have taken the id
		if found, again, err := tx.recall(); found {
			return again, err
		}
	}
	return errors.Is(err, api.ErrCondition), cmp.Or(err, failure)
}

// recall finds out how this try ended, if an earlier call with the same request
// id has made it.
func (tx *Tx) recall() (found, again bool, err error) {
	if tx.id == "" {
		return false, false, nil
	}
	results, err := tx.client.Result(tx.ctx, tx.id, InGroup(tx.group))
	wroteNothing := errors.Is(err, api.ErrCondition) || err == nil && len(results) == 0
	return !errors.Is(err, api.ErrNotFound), wroteNothing, err
}

// txn returns the transaction that validates the run's reads, and may make its writes.
func (tx *Tx) txn(withWrites bool) *Txn {
	txn := &Txn{}
	for _, object := range tx.order {
		group := InGroup(object.group)
		if object.read {
			txn.IfVersion(object.name, object.version, group)
		}
		switch {
		case !object.written || !withWrites:
		case object.exists:
			txn.Put(object.name, object.value, append(object.putOptions, group)...)
		default:
			txn.Delete(object.name, group)
		}
	}
	return txn
}
