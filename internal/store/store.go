// Package store is a peer's one Badger database. It adds what Badger lacks:
// syncs that writers share and whose errors are reported, a format version,
// checksums that cannot be skipped, and a stop before the disk is full.
package store

import (
	"errors"
	"fmt"
	"log/slog"
	"math"
	"slices"
	"sync"

	"example.com/kith/internal/run"
)

// ErrClosed is the result of using a store after Close.
var ErrClosed = errors.New("the store is closed")

// Op sets or deletes one key.
type Op struct {
	Key, Value []byte
	Delete     bool
}

// Store is an ordered map on disk, safe for concurrent use. Reads never wait
// for a sync, so they can see a write that has not been reported done.
type Store struct {
	dir string
	log *slog.Logger

	mu sync.RWMutex // held exclusively only to replace or close db
	db *database

	raisingFormat run.Mutex

	machine machine
	meter   *spaceMeter

	boots      uint64
	failure    *failure
	onlyCopies onlyCopies
	damaged    chan error
	writes     chan write
	writer     chan struct{} // holds a token while somebody is the writer

	closing <-chan struct{}
	workers *run.Group
}

// Open opens the store in dir, creating it if need be. A damaged store is set
// aside, and an empty one takes its place, unless it holds the only copy of a group.
func Open(dir string, log *slog.Logger) (*Store, error) { return OpenWith(dir, log, nil) }

// OpenWith is Open with free, unless that is nil, to measure the room on the disk.
func OpenWith(dir string, log *slog.Logger, free func() uint64) (*Store, error) {
	on := thisMachine(dir)
	if free != nil {
		on.free = free
	}
	return openOn(dir, log, on)
}

func openOn(dir string, log *slog.Logger, on machine) (*Store, error) {
	if log == nil {
		log = slog.New(slog.DiscardHandler)
	}
	s := &Store{
		dir: dir, log: log, machine: on, onlyCopies: onlyCopies{dir: dir}, failure: newFailure(),
		damaged: make(chan error, 1), writes: make(chan write, maxQueuedWrites), writer: make(chan struct{}, 1),
	}
	s.onlyCopies.load()
	db, err := s.openDatabase()
	if errors.Is(err, ErrDamaged) {
		db, err = s.replaceDamaged(err)
	}
	if err != nil {
		return nil, fmt.Errorf("opening the store in %s: %w", dir, err)
	}
	s.db, s.boots = db, db.boots
	s.meter = &spaceMeter{dir: dir, log: log, machine: s.machine}
	s.meter.measureProcess()
	s.meter.measureSpace()

	workers, ctx := run.NewGroup()
	s.workers, s.closing = workers, ctx.Done()
	s.workers.Go(s.runSpaceMeter)
	s.workers.Go(s.runMaintenance)
	return s, nil
}

func (s *Store) openDatabase() (*database, error) {
	db, err := openDatabase(s.dir, s.log, s.machine, s.failure)
	if err != nil || db.clock.now() > 1 || db.log.last > 0 {
		return db, err
	}
	if err := s.onlyCopies.begin(); err != nil { // it holds only its header
		return nil, errors.Join(err, db.close())
	}
	return db, nil
}

// Dir returns the directory that Open was given.
func (s *Store) Dir() string { return s.dir }

// Boots returns how often the store has been opened, from 1.
func (s *Store) Boots() uint64 { return s.boots }

// Get returns the value of key, which the caller must not modify.
func (s *Store) Get(key []byte) (value []byte, found bool, err error) {
	err = s.use(func(db *database) error {
		c, known, era := db.recent.find(key)
		if known || db.keyIndex.get(key) == 0 {
			value, found = slices.Clip(c.value), known && !c.deleted
			return nil
		}
		return db.readAt(math.MaxUint64, func(r reading) error {
			value, found, err = r.get(key)
			if found {
				db.recent.remember(key, value, era)
			}
			return err
		})
	})
	return value, found, err
}

// Scan visits the keys that begin with prefix in order, starting at from if
// that is not nil, until visit returns false. visit may keep its arguments,
// and must not use the store.
func (s *Store) Scan(prefix, from []byte, visit func(key, value []byte) bool) error {
	return s.use(func(db *database) error {
		db.recent.mu.RLock()
		changes := changesWithin(prefix, from, db.recent.flushing, db.recent.active)
		db.recent.mu.RUnlock()
		return changes.over(func(visit func(key, value []byte) bool) error {
			return db.readAt(math.MaxUint64, func(r reading) error { return r.scan(prefix, from, visit) })
		}, visit)
	})
}

func (s *Store) use(read func(*database) error) error {
	s.mu.RLock()
	defer s.mu.RUnlock()
	if err := s.failure.get(); err != nil {
		return err
	}
	if s.db == nil {
		return ErrClosed
	}
	if cause := s.db.damage.Load(); cause != nil {
		return *cause
	}
	return s.noteDamage(read(s.db))
}

// Close closes the database. Writes that are still queued fail with ErrClosed.
func (s *Store) Close() error {
	s.workers.Stop()
	s.workers.Wait()
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.db == nil {
		return nil
	}
	db := s.db
	s.db = nil
	_ = db.awaitFlush()
	if s.machine.free() < flushReserve {
		// Badger would write a table, and die of it. Its log has everything.
		return errors.New("the disk is too full to close the store, which stays locked until this process ends; nothing is lost")
	}
	if db.damage.Load() != nil || s.failure.get() != nil {
		return db.abandon()
	}
	return errors.Join(db.flush(), db.close())
}
