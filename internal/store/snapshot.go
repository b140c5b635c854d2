package store

import (
	"bytes"
	"slices"
	"sync"

	"github.com/dgraph-io/badger/v4"
)

// clock numbers commits, and knows which old versions snapshots still need.
type clock struct {
	mu     sync.Mutex
	last   uint64 // written by the writer alone, which may read it without mu
	digest uint64 // of the key index at last
	pinned map[*Snapshot]uint64
}

func (c *clock) now() uint64 {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.last
}

func (c *clock) hasSnapshots() bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	return len(c.pinned) > 0
}

// advance records a commit, and returns the newest one whose predecessors may
// be discarded. It spares the last, by which the next opening finds its number.
func (c *clock) advance(at, digest uint64) uint64 {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.last, c.digest = at, digest
	discard := at - 1
	for _, pinned := range c.pinned {
		discard = min(discard, pinned)
	}
	return discard
}

// Snapshot is the store as it was at one moment.
type Snapshot struct {
	store  *Store
	db     *database
	at     uint64
	digest uint64
	// unflushed is what the log had beyond Badger's commit.
	unflushed layer
}

// Snapshot captures every write that has been reported done. Until its Close,
// nothing that it holds is compacted away.
func (s *Store) Snapshot() (*Snapshot, error) {
	s.mu.RLock()
	defer s.mu.RUnlock()
	if s.db == nil {
		return nil, ErrClosed
	}
	s.db.recent.mu.RLock()
	defer s.db.recent.mu.RUnlock()
	c := &s.db.clock
	c.mu.Lock()
	defer c.mu.Unlock()
	snap := &Snapshot{store: s, db: s.db, at: c.last, digest: c.digest, unflushed: s.db.recent.unflushed()}
	if c.pinned == nil {
		c.pinned = map[*Snapshot]uint64{}
	}
	c.pinned[snap] = snap.at
	return snap, nil
}

// Get is like Store.Get.
func (s *Snapshot) Get(key []byte) (value []byte, found bool, err error) {
	if c, known := s.unflushed[string(key)]; known {
		return bytes.Clone(c.value), !c.deleted, nil
	}
	err = s.read(func(r reading) error {
		value, found, err = r.get(key)
		return err
	})
	return value, found, err
}

// Scan is like Store.Scan, but visit may take as long as it likes.
func (s *Snapshot) Scan(prefix, from []byte, visit func(key, value []byte) bool) error {
	changes := changesWithin(prefix, from, nil, s.unflushed)
	return changes.over(func(visit func(key, value []byte) bool) error { return s.scanFlushed(prefix, from, visit) }, visit)
}

func (s *Snapshot) scanFlushed(prefix, from []byte, visit func(key, value []byte) bool) error {
	const pageBytes = 1 << 20
	for more := true; more; {
		var page []Op
		size := 0
		more = false
		err := s.read(func(r reading) error {
			return r.scan(prefix, from, func(key, value []byte) bool {
				more = size >= pageBytes
				if more {
					from = key
				} else {
					page, size = append(page, Op{Key: key, Value: value}), size+len(key)+len(value)
				}
				return !more
			})
		})
		if err != nil || slices.ContainsFunc(page, func(op Op) bool { return !visit(op.Key, op.Value) }) {
			return err
		}
	}
	return nil
}

// Verify fails with ErrDamaged unless the snapshot has every key that it should.
// A scan alone cannot tell that damage has hidden one. It reads the whole store's keys.
func (s *Snapshot) Verify() error { return s.verify(nil, func([]byte, entry) {}) }

func (s *Snapshot) verify(check func(*badger.Item) error, onMarker func(key []byte, e entry)) error {
	return s.read(func(r reading) error {
		var digest uint64
		err := r.db.walk(s.at, keyRange{}, check, func(key []byte, e entry, isDeleteMarker bool) error {
			digest += digestOf(key, e)
			if isDeleteMarker {
				onMarker(key, e)
			}
			if s.store.isClosing() {
				return ErrClosed
			}
			return nil
		})
		if err == nil && digest != s.digest {
			return errMiscount
		}
		return err
	})
}

func (s *Snapshot) read(use func(reading) error) error {
	return s.store.use(func(db *database) error {
		if db != s.db {
			return ErrClosed
		}
		return db.readAt(s.at, use)
	})
}

// Close releases the snapshot.
func (s *Snapshot) Close() {
	c := &s.db.clock
	c.mu.Lock()
	defer c.mu.Unlock()
	delete(c.pinned, s)
}
