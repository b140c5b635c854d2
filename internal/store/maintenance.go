package store

import (
	"bytes"
	"errors"
	"fmt"
	"time"

	"github.com/dgraph-io/badger/v4"
)

const (
	collectEvery = 5 * time.Second
	// An audit reads every key, and a scrub every byte. On a large store they
	// rest for longer, so that each takes one part in restFactor of the time.
	auditEvery = 30 * time.Second
	scrubEvery = 10 * time.Minute
	restFactor = 100
	// maxMarkersRemoved bounds the memory of one audit.
	maxMarkersRemoved = 1 << 18
)

// runMaintenance reclaims space and looks for damage.
func (s *Store) runMaintenance() {
	collect, audit, scrub := time.NewTicker(collectEvery), time.NewTicker(auditEvery), time.NewTicker(scrubEvery)
	defer collect.Stop()
	defer audit.Stop()
	defer scrub.Stop()
	reclaimer, lastLook, took := reclaimer{store: s}, time.Now(), time.Duration(0)
	for {
		select {
		case <-collect.C:
			s.catchUp()
			if waited := time.Since(lastLook); waited > max(reclaimEvery, restFactor*took) || s.Space() == Low && waited > 4*took {
				took, lastLook = timed(reclaimer.look), time.Now()
			}
			for s.collectValueLog() {
			}
		case <-audit.C:
			audit.Reset(max(auditEvery, restFactor*timed(s.audit)))
		case <-scrub.C:
			scrub.Reset(max(scrubEvery, restFactor*timed(s.scrub)))
		case <-s.closing:
			return
		}
	}
}

// catchUp saves the list of only copies and renews the checkpoint, which on an idle
// store no write would do. Errors are dropped, since it runs again.
func (s *Store) catchUp() {
	_ = s.onlyCopies.save()
	if s.machine.free() > 1<<20 { // even on a Full disk, to which it gives back the tables that were compacted
		_ = s.use(func(db *database) error { return db.checkpoints.catchUp() })
	}
}

// timed returns how long check took. It drops the error, since Damaged delivers damage.
func timed(check func() error) time.Duration {
	began := time.Now()
	_ = check()
	return time.Since(began)
}

func (s *Store) isClosing() bool {
	select {
	case <-s.closing:
		return true
	default:
		return false
	}
}

// collectValueLog rewrites one file that is half garbage, if there is one. A
// nearly full disk settles for less, while it has room for the copy.
func (s *Store) collectValueLog() bool {
	s.mu.RLock()
	defer s.mu.RUnlock()
	if s.isClosing() || s.db == nil || s.db.damage.Load() != nil || s.Space() == Full {
		return false
	}
	garbage := 0.5
	if s.Space() == Low && s.machine.free() > flushReserve+MaxValueBytes {
		garbage = 0.1
	}
	return s.noteDamage(s.db.checkpoints.collect(garbage)) == nil
}

// audit compares the keys with the key index, and removes the stale delete markers.
func (s *Store) audit() error {
	snap, err := s.Snapshot()
	if err != nil {
		return err
	}
	defer snap.Close()
	var markers []staleMarker
	err = snap.verify(nil, func(key []byte, e entry) {
		if e&logged == 0 && len(markers) < maxMarkersRemoved {
			markers = append(markers, staleMarker{bytes.Clone(key), e})
		}
	})
	if err != nil || len(markers) == 0 || s.Space() == Full {
		return err
	}
	return snap.read(func(r reading) error {
		return r.db.checkpoints.change(func() error { return r.db.removeMarkers(markers) })
	})
}

// scrub verifies the checksums of all tables and values.
func (s *Store) scrub() error {
	snap, err := s.Snapshot()
	if err != nil {
		return err
	}
	defer snap.Close()
	err = snap.read(func(r reading) error {
		err := guarded(r.db.VerifyChecksum)
		if err != nil && !errors.Is(err, ErrDamaged) {
			err = fmt.Errorf("%w: %w", ErrDamaged, err)
		}
		return err
	})
	if err != nil {
		return err
	}
	return snap.verify(func(item *badger.Item) error {
		_, _, err := unseal(item)
		return err
	}, func([]byte, entry) {})
}
