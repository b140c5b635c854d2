package store

import (
	"bytes"
	"errors"
	"math"
	"time"

	"github.com/dgraph-io/badger/v4"
)

const (
	reclaimEvery = 15 * time.Second
	// A store whose garbage changes by less than this between two looks is quiet.
	quietBytes = 1 << 20
	// A compaction must promise this much, or on a nearly full disk a quarter of it.
	worthReclaiming = 16 << 20
)

// decoyKey exists only to be dropped, and the key index does not know it.
var decoyKey = []byte("store/decoy")

// reclaimer gives back the space of what was deleted. Badger compacts only when
// writes push it, and a quiet store has none, nor does one on a nearly full disk.
type reclaimer struct {
	store *Store
	// garbage was measured at commit. residue is the part that the last compaction left.
	commit           uint64
	garbage, residue int64
}

func (r *reclaimer) look() error {
	s := r.store
	if s.Space() == Full {
		return nil
	}
	s.writer <- struct{}{}
	err := s.use((*database).flush) // the log may hold the deletions
	<-s.writer
	if err != nil {
		return err
	}
	return s.use(func(db *database) error {
		before := r.garbage
		if err := r.measure(db); err != nil {
			return err
		}
		r.residue = min(r.residue, r.garbage)
		enough := max(worthReclaiming, int64(s.meter.tables.Load()/2))
		if s.Space() == Low {
			enough /= 4
		} else if max(r.garbage-before, before-r.garbage) > quietBytes {
			return nil
		}
		if r.garbage-r.residue < enough || db.clock.hasSnapshots() {
			return nil
		}
		err := errors.Join(db.compact(), r.measure(db))
		r.residue = r.garbage
		return err
	})
}

// measure sums the versions that newer ones hide.
func (r *reclaimer) measure(db *database) error {
	if r.commit == db.clock.now() {
		return nil
	}
	r.commit, r.garbage = db.clock.now(), 0
	txn := db.NewTransactionAt(math.MaxUint64, false)
	defer txn.Discard()
	return guarded(func() error {
		it := txn.NewIterator(badger.IteratorOptions{AllVersions: true})
		defer it.Close()
		var key []byte
		for it.Rewind(); it.Valid() && !r.store.isClosing(); it.Next() {
			if item := it.Item(); bytes.Equal(item.Key(), key) {
				r.garbage += item.EstimatedSize()
			} else {
				key = item.KeyCopy(key)
			}
		}
		return nil
	})
}

// compact merges the memtable and all tables, which tells Badger what is garbage
// in the value log. Reads and commits wait for the first part of that.
func (db *database) compact() error {
	if err := db.checkpoints.change(db.emptyMemtable); err != nil {
		return err
	}
	flattened := make(chan error)
	go func() { flattened <- db.Flatten(1) }()
	for {
		select {
		case err := <-flattened:
			return errors.Join(err, db.checkpoints.catchUp())
		case <-time.After(100 * time.Millisecond):
			_ = db.checkpoints.catchUp() // or the disk would have to hold all tables twice
		}
	}
}

// emptyMemtable makes Badger write its memtable to a table. Badger has no call for
// that, but DropPrefix does it in passing, so this writes and drops decoyKey.
func (db *database) emptyMemtable() error {
	// The versions that the last commit replaced cannot be discarded until there is a later one.
	if err := db.commitFiller(); err != nil {
		return err
	}
	txn := db.NewTransactionAt(math.MaxUint64, true)
	defer txn.Discard()
	if err := errors.Join(txn.Set(decoyKey, nil), txn.CommitAt(db.clock.last, nil), db.DropPrefix(decoyKey)); err != nil {
		return db.failure.set(err)
	}
	// The table that this has made and compacted is in no pin.
	now := db.newPin()
	defer now.release()
	if err := now.verifyAll(&db.keyIndex); err != nil {
		return db.failure.set(err)
	}
	return db.commitFiller()
}
