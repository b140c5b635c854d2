package causal

import (
	"cmp"
	"encoding/binary"
	"math/rand/v2"
	"sync"
	"time"

	"google.golang.org/protobuf/proto"

	"example.com/kith/api"
	"example.com/kith/internal/run"
	"example.com/kith/internal/store"
	"example.com/kith/internal/wire"
	pb "example.com/kith/replication/causal/causalpb"
)

// The store's keys. Each copy has a key space of its own, named by a random id.
const (
	groupPrefix = "weak/" // + id: a Group
	spacePrefix = "w/"    // + id + one of those below

	progressKey  = "p" // a Progress
	holdersKey   = "h" // a Holders
	headPrefix   = "e" // + key: its Write, without the value
	valuePrefix  = "v" // + key: that value
	logPrefix    = "l" // + position: the Write, without the value, while it is its key's latest
	stagedPrefix = "s" // + key: a Write that is not visible yet
	stagedAllKey = "i" // a Progress: the staged writes are complete, and must be applied
)

// The first byte of a replicated key.
const (
	objectPrefix  = "u" // + name
	receiptPrefix = "r" // + day + request id
)

// A page of writes, with all that indexes them, fits one atomic write of the store.
const (
	pageWrites = 200
	pageBytes  = 1 << 20
)

// disk is a store.Store.
type disk interface {
	Get(key []byte) (value []byte, found bool, err error)
	Scan(prefix, from []byte, visit func(key, value []byte) bool) error
	Write(ops ...store.Op) error
	Space() store.Space
}

// localCopy is one peer's copy of a group. It does no I/O but on its disk.
type localCopy struct {
	group *pb.Group
	id    string
	disk  disk
	now   func() time.Time
	// perPage is pageWrites, except in tests.
	perPage int
	// writer names this run's writes and its log. A disk that was rolled back could
	// not go on under an earlier name: others may have more under it than it has.
	writer uint64

	// mu is held across writes to the disk, so that nothing unsynced is ever seen.
	mu       sync.Mutex
	progress *pb.Progress // replaced, never modified
	changed  run.Signal
	// mayBePartial says that staged writes may be partly applied.
	mayBePartial bool
	// days says when each day's latest receipt came, or else when the copy was opened.
	days   map[string]time.Time
	opened time.Time

	staging sync.Mutex // held by the one pull that may stage
	queue   queue
}

var errDropped = api.Errorf(api.ErrUnavailable, "this peer's copy of the group was dropped or damaged; try again")

func createCopy(d disk, group *pb.Group, now func() time.Time) (*localCopy, error) {
	id := string(binary.BigEndian.AppendUint64(nil, rand.Uint64()))
	if err := d.Write(store.Op{Key: []byte(groupPrefix + id), Value: wire.Encode(group)}); err != nil {
		return nil, err
	}
	return openCopy(d, id, group, now)
}

func openCopy(d disk, id string, group *pb.Group, now func() time.Time) (*localCopy, error) {
	c := &localCopy{group: group, id: id, disk: d, now: now, perPage: pageWrites, writer: rand.Uint64(), progress: &pb.Progress{}, mayBePartial: true}
	_, err := c.load(progressKey, c.progress)
	return c, cmp.Or(err, c.loadDays())
}

func (c *localCopy) key(key string) []byte { return []byte(spacePrefix + c.id + key) }

func (c *localCopy) load(key string, into proto.Message) (found bool, err error) {
	raw, found, err := c.disk.Get(c.key(key))
	return found, cmp.Or(err, proto.Unmarshal(raw, into))
}

// scan visits the Writes under a prefix, from a key on, until visit returns false.
func (c *localCopy) scan(prefix, from string, visit func(*pb.Write) bool) error {
	var unreadable error
	err := c.disk.Scan(c.key(prefix), c.key(max(prefix, from)), func(_, raw []byte) bool {
		w := &pb.Write{}
		unreadable = proto.Unmarshal(raw, w)
		return unreadable == nil && visit(w)
	})
	return cmp.Or(err, unreadable)
}

func logKey(position uint64) string {
	return logPrefix + string(binary.BigEndian.AppendUint64(nil, position))
}

// locked runs fn on a copy that is whole.
func (c *localCopy) locked(fn func() error) error {
	c.mu.Lock()
	defer c.mu.Unlock()
	err := c.applyStaged()
	if err == nil {
		err = fn()
	}
	// Afterwards: a damaged store may be replaced by an empty one at any moment.
	if c.isDropped() {
		return errDropped
	}
	return err
}

func (c *localCopy) isDropped() bool {
	raw, found, err := c.disk.Get([]byte(groupPrefix + c.id))
	group := &pb.Group{}
	return err == nil && (!found || proto.Unmarshal(raw, group) == nil && group.Dropped)
}

// head returns a key's latest write without its value; of version 0 if there is none.
func (c *localCopy) head(key string) (*pb.Write, error) {
	w := &pb.Write{}
	_, err := c.load(headPrefix+key, w)
	return w, err
}

func exists(w *pb.Write) bool { return w.GetVersion() != 0 && !w.GetDeleted() }

func (c *localCopy) fill(w *pb.Write) (err error) {
	if w.Size > 0 {
		w.Value, _, err = c.disk.Get(c.key(valuePrefix + string(w.Key)))
	}
	return err
}

// get returns an object's latest write.
func (c *localCopy) get(name string) (w *pb.Write, err error) {
	err = c.locked(func() (err error) {
		w, err = c.head(objectPrefix + name)
		return cmp.Or(err, c.fill(w))
	})
	return w, err
}

// list returns a page of the objects under a prefix, without their values. next is
// the from of the following page, or empty.
func (c *localCopy) list(prefix, from string, limit int) (page []*pb.Write, next string, err error) {
	err = c.locked(func() error {
		scanned := 0
		return c.scan(headPrefix+objectPrefix+prefix, headPrefix+objectPrefix+from, func(w *pb.Write) bool {
			scanned++
			if len(page) == limit || scanned > maxScanned {
				next = string(w.Key[len(objectPrefix):])
			} else if exists(w) {
				page = append(page, w)
			}
			return next == ""
		})
	})
	return page, next, err
}

// newer is the rule for concurrent writes.
func newer(a, b *pb.Write) bool {
	return cmp.Or(cmp.Compare(a.Version, b.Version), cmp.Compare(a.Writer, b.Writer)) > 0
}

// batch is one atomic change to a copy, whose lock is held.
type batch struct {
	*localCopy
	next    *pb.Progress
	ops     []store.Op
	written map[string]*pb.Write
}

func (c *localCopy) newBatch() *batch {
	return &batch{localCopy: c, next: proto.CloneOf(c.progress), written: map[string]*pb.Write{}}
}

func (b *batch) set(key string, value []byte) {
	b.ops = append(b.ops, store.Op{Key: b.key(key), Value: value})
}

func (b *batch) unset(key string) { b.ops = append(b.ops, store.Op{Key: b.key(key), Delete: true}) }

// latest is head, with the batch's own writes.
func (b *batch) latest(key string) (*pb.Write, error) {
	if w := b.written[key]; w != nil {
		return w, nil
	}
	return b.head(key)
}

// merge keeps a write unless its key has a newer one.
func (b *batch) merge(w *pb.Write) error {
	key := string(w.Key)
	old, err := b.latest(key)
	if err != nil || !newer(w, old) {
		return err
	}
	if prefix, ok := dayOf(key); ok {
		b.days[prefix] = b.now()
	}
	b.forget(old)
	b.next.Position, b.next.Clock = b.next.Position+1, max(b.next.Clock, w.Version)
	head := &pb.Write{Key: w.Key, Version: w.Version, Writer: w.Writer, Deleted: w.Deleted, Size: uint64(len(w.Value)), Position: b.next.Position, Author: w.Author}
	b.set(headPrefix+key, wire.Encode(head))
	b.set(logKey(head.Position), wire.Encode(head))
	if head.Size > 0 {
		b.set(valuePrefix+key, w.Value)
	}
	head.Value, b.written[key] = w.Value, head
	return nil
}

// forget removes a write's value, and its entry in the log.
func (b *batch) forget(old *pb.Write) {
	if old.Position != 0 {
		b.unset(logKey(old.Position))
	}
	if old.Size > 0 {
		b.unset(valuePrefix + string(old.Key))
	}
}

func (b *batch) commit() error {
	if len(b.ops) == 0 && proto.Equal(b.next, b.progress) {
		return nil
	}
	b.set(progressKey, wire.Encode(b.next))
	if err := b.disk.Write(b.ops...); err != nil {
		return err
	}
	b.progress = b.next
	b.changed.Notify()
	return nil
}

// state returns the copy's progress.
func (c *localCopy) state() *pb.Progress {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.progress
}

// wipe deletes the keys under a prefix.
func (c *localCopy) wipe(prefix string) error {
	for from := c.key(prefix); ; {
		var ops []store.Op
		err := c.disk.Scan(c.key(prefix), from, func(key, _ []byte) bool {
			ops, from = append(ops, store.Op{Key: key, Delete: true}), key
			return len(ops) < pageWrites
		})
		if err != nil || len(ops) == 0 {
			return err
		}
		if err := c.disk.Write(ops...); err != nil {
			return err
		}
	}
}

// drop deletes the copy. If that is cut short, the next start goes on with it.
func (c *localCopy) drop() error {
	c.mu.Lock()
	defer c.mu.Unlock()
	key := []byte(groupPrefix + c.id)
	if err := c.disk.Write(store.Op{Key: key, Value: wire.Encode(&pb.Group{Dropped: true})}); err != nil {
		return err
	}
	if err := c.wipe(""); err != nil {
		return err
	}
	return c.disk.Write(store.Op{Key: key, Delete: true})
}
