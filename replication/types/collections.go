package types

import (
	"cmp"
	"math/rand/v2"
	"strconv"
	"unicode/utf8"

	"example.com/kith/api"
)

// The value of a queue or a set is a JSON array of strings; a set's is sorted.

// ItemsOp is an operation on a queue or a set.
type ItemsOp struct {
	// Kind is "queue" or "set".
	Kind string
	run  func(l *Items, arg []byte) ([]byte, error)
}

// Run runs it on items, which must be discarded if it fails.
func (op *ItemsOp) Run(l *Items, arg []byte) ([]byte, error) {
	if op.Kind == "set" {
		l.sort()
	}
	result, err := op.run(l, arg)
	return result, cmp.Or(l.Err, err)
}

// onValue is the Op, which takes the object's whole value apart.
func (op *ItemsOp) onValue(o Object, arg []byte) ([]byte, error) {
	state, exists := o.State()
	l, err := ParseItems(state, exists, op.Kind)
	if err != nil {
		return nil, err
	}
	result, err := op.Run(l, arg)
	if err == nil && l.Changed {
		o.SetState(l.Text())
	}
	return result, err
}

func checkItem(item []byte) error {
	if !utf8.Valid(item) {
		return api.Errorf(api.ErrInvalid, "an item must be UTF-8 text; encode binary data first, with base64 for example")
	}
	return nil
}

func length(l *Items, _ []byte) ([]byte, error) { return decimal(l.count()), nil }

var errEmptyQueue = api.Errorf(api.ErrNotFound, "the queue is empty")

// queuePush appends an item, and returns the new length.
func queuePush(l *Items, item []byte) ([]byte, error) {
	if err := checkItem(item); err != nil {
		return nil, err
	}
	l.push(string(item))
	return decimal(l.count()), nil
}

func queuePop(l *Items, _ []byte) ([]byte, error) {
	if len(l.Pages) == 0 {
		return nil, errEmptyQueue
	}
	return []byte(l.remove(place{})), nil
}

func queuePeek(l *Items, _ []byte) ([]byte, error) {
	if len(l.Pages) == 0 {
		return nil, errEmptyQueue
	}
	return []byte(l.first(0)), nil
}

// setAdd returns whether the item is new.
func setAdd(l *Items, item []byte) ([]byte, error) {
	if err := checkItem(item); err != nil {
		return nil, err
	}
	at, found := l.search(string(item))
	if !found {
		l.insert(at, string(item))
	}
	return strconv.AppendBool(nil, !found), nil
}

// setRemove returns whether the item was there.
func setRemove(l *Items, item []byte) ([]byte, error) {
	at, found := l.search(string(item))
	if found {
		l.remove(at)
	}
	return strconv.AppendBool(nil, found), checkItem(item)
}

// setPop removes a random item and returns it.
func setPop(l *Items, _ []byte) ([]byte, error) {
	if len(l.Pages) == 0 {
		return nil, api.Errorf(api.ErrNotFound, "the set is empty")
	}
	return []byte(l.remove(l.nth(rand.IntN(l.count())))), nil
}

func setHas(l *Items, item []byte) ([]byte, error) {
	_, found := l.search(string(item))
	return strconv.AppendBool(nil, found), checkItem(item)
}

func setList(l *Items, _ []byte) ([]byte, error) { return l.Text(), nil }
