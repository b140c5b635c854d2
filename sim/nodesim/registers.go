package nodesim

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"math"
	"math/rand/v2"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/anishathalye/porcupine"

	"example.com/kith/api"
	"example.com/kith/api/client"
)

var (
	_ = addWorkload("objects", smallObjects)
	_ = addWorkload("a large object", largeObject)
)

// register is an object to which no value is written twice, and its history.
type register struct {
	w           *world
	group, name string
	large       bool
	writes      atomic.Int64

	mu      sync.Mutex
	history []access
}

// access is one request. The value "" means that the object is absent.
type access struct {
	span
	kind            accessKind
	expected, value string
	// maybe says that it may not have taken effect, or may have done so at any later time.
	maybe bool
}

type accessKind string

const (
	read     accessKind = "read"
	write    accessKind = "write"
	swap     accessKind = "swap"
	save     accessKind = "back up"
	goBack   accessKind = "restore"
	loseSome accessKind = "lose writes"
)

func smallObjects(w *world) (check func()) {
	var all []*register
	for _, group := range groups {
		all = append(all, &register{w: w, group: group, name: "x"}, &register{w: w, group: group, name: "y"})
	}
	for range 4 {
		w.client(300*time.Millisecond, func(r *rand.Rand) {
			reg := pick(r, all...)
			pick(r, reg.get, reg.get, reg.get, reg.put, reg.put, reg.replace, reg.remove)(r)
		})
	}
	return func() {
		for _, reg := range all {
			reg.check()
		}
	}
}

// largeObject makes few requests, since each costs as much as hundreds of others.
func largeObject(w *world) (check func()) {
	reg, left := &register{w: w, group: pick(w.rand, w.strictGroups()...), name: "large", large: true}, 4*w.rand.IntN(2)
	w.client(5*time.Second, func(r *rand.Rand) {
		if left--; left >= 0 {
			[]func(*rand.Rand){reg.get, reg.put}[left%2](r)
		}
	})
	return reg.check
}

// padded returns a value just too large to go without fragments, of which no two are alike.
func padded(value string) []byte {
	var b bytes.Buffer
	for i := 0; b.Len() <= api.MaxValueBytes; i++ {
		b.WriteString(strings.Repeat(fmt.Sprint(value, " ", i, " "), 1000))
	}
	return b.Bytes()
}

func (reg *register) String() string { return reg.group + "/" + reg.name }

func (reg *register) record(a access, err error) {
	if a.maybe = isUnknown(err); err == nil || a.maybe && a.kind != read {
		reg.mu.Lock()
		defer reg.mu.Unlock()
		reg.history = append(reg.history, a)
	}
}

func (reg *register) get(r *rand.Rand) { _, _ = reg.getThrough(reg.w.anyPeer(r)) }

func (reg *register) getThrough(p *process) (value string, err error) {
	began := time.Now()
	err = p.call(5*time.Second, "get "+reg.String(), func(ctx context.Context, c *client.Client) (err error) {
		if value, err = reg.fetch(ctx, c); errors.Is(err, api.ErrNotFound) {
			return nil
		}
		return err
	})
	reg.record(access{span: since(began), kind: read, value: value}, err)
	return value, err
}

func (reg *register) fetch(ctx context.Context, c *client.Client) (string, error) {
	if !reg.large {
		object, err := c.Get(ctx, reg.name, client.InGroup(reg.group))
		return string(object.Value), err
	}
	download, err := c.Download(ctx, reg.name, client.InGroup(reg.group))
	if err != nil {
		return "", err
	}
	defer download.Close()
	var whole bytes.Buffer
	whole.Grow(int(download.Size) + bytes.MinRead)
	if _, err := io.Copy(&whole, download); err != nil {
		return "", notYet("the download broke off: %v", err)
	}
	value, _, _ := bytes.Cut(whole.Bytes(), []byte(" "))
	if !bytes.Equal(whole.Bytes(), padded(string(value))) {
		reg.w.failf("a download of %s is not the whole of %.20s", reg, value)
	}
	return string(value), nil
}

func (reg *register) newValue() string { return fmt.Sprint("v", reg.writes.Add(1)) }

func (reg *register) put(r *rand.Rand) {
	began, value := time.Now(), reg.newValue()
	err := reg.w.call(r, fmt.Sprint("put ", reg, " ", value), func(ctx context.Context, c *client.Client) (err error) {
		if reg.large {
			_, err = c.Upload(ctx, reg.name, bytes.NewReader(padded(value)), client.InGroup(reg.group))
		} else {
			_, err = c.Put(ctx, reg.name, []byte(value), client.InGroup(reg.group))
		}
		return err
	})
	reg.record(access{span: since(began), kind: write, value: value}, err)
}

func (reg *register) replace(r *rand.Rand) {
	expected, err := reg.getThrough(reg.w.anyPeer(r))
	if err != nil || expected == "" {
		return
	}
	began, value := time.Now(), reg.newValue()
	err = reg.w.call(r, fmt.Sprint("swap ", reg, " ", expected, " ", value), func(ctx context.Context, c *client.Client) error {
		_, err := c.Txn(ctx, new(client.Txn).IfValue(reg.name, []byte(expected)).Put(reg.name, []byte(value)), client.InGroup(reg.group))
		return err
	})
	reg.record(access{span: since(began), kind: swap, expected: expected, value: value}, err)
}

func (reg *register) remove(r *rand.Rand) {
	began := time.Now()
	err := reg.w.call(r, "delete "+reg.String(), func(ctx context.Context, c *client.Client) error {
		return c.Delete(ctx, reg.name, client.InGroup(reg.group))
	})
	if errors.Is(err, api.ErrNotFound) {
		reg.record(access{span: since(began), kind: read}, nil)
	} else {
		reg.record(access{span: since(began), kind: write}, err)
	}
}

// check reads through every peer, and then requires the history to be linearizable.
func (reg *register) check() {
	w := reg.w
	readers := w.all()
	if reg.large {
		readers = readers[:1]
	}
	announced := w.resetDuring(reg.group, since(firstDay), func(r *reset) bool { return slices.Contains(r.lost, reg.name) })
	for _, m := range readers {
		get := func() error {
			_, err := reg.getThrough(m.process.Load())
			return err
		}
		if get() != nil && !announced {
			w.must("read "+reg.String(), eventually(get))
		}
	}
	history := withoutUnseen(reg.acrossResets())
	if !isLinearizable(history) {
		for _, a := range history {
			w.trace("history of %s: %v %s %s %s maybe=%v", reg, a.span, a.kind, a.expected, a.value, a.maybe)
		}
		w.failf("the history of %s is not linearizable; it goes wrong at %s", reg, firstWrong(history))
	}
}

// acrossResets adds the resets to the history. Reads during one prove nothing, and
// writes during one that loses any may be among those.
func (reg *register) acrossResets() (history []access) {
	for _, a := range reg.history {
		if reg.w.resetDuring(reg.group, a.span, anyReset) {
			if a.kind == read {
				continue
			}
			a.kind, a.maybe = write, a.maybe || reg.w.resetDuring(reg.group, a.span, losesWrites)
		}
		history = append(history, a)
	}
	kinds := map[resetKind]accessKind{lossy: loseSome, restored: goBack, emptied: write, saved: save}
	for _, r := range reg.w.resets {
		if r.group == reg.group && r.kind != lossless {
			history = append(history, access{span: r.span, kind: kinds[r.kind]})
			if r.kind == saved && slices.Contains(r.lost, reg.name) { // the backup has left it out
				history = append(history, access{span: r.span, kind: write, maybe: true})
			}
		}
	}
	slices.SortStableFunc(history, func(a, b access) int { return a.ended.Compare(b.ended) })
	return history
}

// withoutUnseen leaves out the uncertain writes that nobody saw. They explain nothing,
// and each would double the search.
func withoutUnseen(history []access) []access {
	seen := map[string]bool{"": true}
	for _, a := range history {
		if seen[a.expected] = true; a.kind == read {
			seen[a.value] = true
		}
	}
	return slices.DeleteFunc(history, func(a access) bool { return a.maybe && !seen[a.value] })
}

// anyValue is the state after writes were lost, until the object is read.
const anyValue = "?"

// registerState also counts the uncertain deletes that have begun and have not
// been needed yet. That is far less to search than an order for each.
type registerState struct {
	value, saved string
	deletes      int
}

func (s registerState) step(a access) (ok bool, next registerState) {
	is := func(value string) bool { return s.value == value || s.value == anyValue }
	switch {
	case a.kind == write && a.maybe && a.value == "":
		s.deletes++
	case a.kind == read && a.value == "" && !is("") && s.deletes > 0:
		s.value, s.deletes = "", s.deletes-1
	case a.kind == read && !is(a.value):
		return false, s
	case a.kind == swap && !is(a.expected):
		return a.maybe, s
	case a.kind == save:
		s.saved = s.value
	case a.kind == goBack:
		s.value = s.saved
	case a.kind == loseSome:
		s.value = anyValue
	default:
		s.value = a.value
	}
	return true, s
}

func isLinearizable(history []access) bool {
	var operations []porcupine.Operation
	for _, a := range history {
		op := porcupine.Operation{Input: a, Call: a.began.UnixNano(), Return: a.ended.UnixNano()}
		if a.maybe && a.value == "" {
			op.Return = op.Call
		} else if a.maybe {
			op.Return = math.MaxInt64
		}
		operations = append(operations, op)
	}
	return porcupine.CheckOperations(porcupine.Model{
		Init: func() any { return registerState{} },
		Step: func(state, input, _ any) (bool, any) { return state.(registerState).step(input.(access)) },
	}, operations)
}

// firstWrong describes the earliest read or swap that the rest cannot explain.
func firstWrong(history []access) string {
	for i, last := range history {
		prefix := slices.Clone(history[:i+1])
		for _, a := range history[i+1:] {
			if a.kind != read && !a.began.After(last.ended) {
				a.maybe = a.kind == write || a.kind == swap
				prefix = append(prefix, a)
			}
		}
		if !isLinearizable(prefix) {
			return fmt.Sprint(last.span, " ", last.kind, " ", last.expected, " ", last.value)
		}
	}
	return "its end"
}
