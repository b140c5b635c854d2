package store

import (
	"sync"

	"github.com/dgraph-io/badger/v4"
)

// clock numbers commits, and knows which old versions snapshots still need.
type clock struct {
	mu     sync.Mutex
	last   uint64 // written by the writer alone, which may read it without mu
	pinned map[*Snapshot]uint64
}

// advance records a commit, and returns the newest one whose predecessors may
// be discarded. It spares the last, by which the next opening finds its number.
func (c *clock) advance(at uint64) uint64 {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.last = at
	discard := at - 1
	for _, pinned := range c.pinned {
		discard = min(discard, pinned)
	}
	return discard
}

// Snapshot is the store as it was at one moment.
type Snapshot struct {
	store *Store
	db    *database
	at    uint64
}

// Snapshot captures every write that has been reported done. Until its Close,
// nothing that it holds is compacted away.
func (s *Store) Snapshot() (*Snapshot, error) {
	s.mu.RLock()
	defer s.mu.RUnlock()
	if s.db == nil {
		return nil, ErrClosed
	}
	c := &s.db.clock
	c.mu.Lock()
	defer c.mu.Unlock()
	snap := &Snapshot{store: s, db: s.db, at: c.last}
	if c.pinned == nil {
		c.pinned = map[*Snapshot]uint64{}
	}
	c.pinned[snap] = snap.at
	return snap, nil
}

// Scan is like Store.Scan.
func (s *Snapshot) Scan(prefix, from []byte, visit func(key, value []byte) bool) error {
	return s.store.read(func(*badger.Txn) error {
		if s.store.db != s.db {
			return ErrClosed
		}
		txn := s.db.NewTransactionAt(s.at, false)
		defer txn.Discard()
		return scan(txn, prefix, from, visit)
	})
}

// Close releases the snapshot.
func (s *Snapshot) Close() {
	c := &s.db.clock
	c.mu.Lock()
	defer c.mu.Unlock()
	delete(c.pinned, s)
}
