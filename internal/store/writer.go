package store

import (
	"fmt"
	"slices"
)

const (
	maxQueuedWrites = 1024
	maxKeyBytes     = 65000 // Badger's limit
)

type write struct {
	batches [][]Op
	done    chan error
}

// Write applies ops atomically, and returns once they are synced.
func (s *Store) Write(ops ...Op) error {
	return s.WriteAll([][]Op{ops})
}

// WriteAll applies the batches in order, each atomically, and returns once
// all are synced. When the disk is Full it writes nothing and returns ErrFull.
//
// Concurrent callers share syncs: one at a time is the writer, for all that wait.
func (s *Store) WriteAll(batches [][]Op) error {
	if s.Space() == Full {
		return ErrFull
	}
	// The log would take such a key, and no flush or opening could get past it.
	for _, ops := range batches {
		for _, op := range ops {
			if len(op.Key) == 0 || len(op.Key) > maxKeyBytes {
				return fmt.Errorf("a key has %d bytes; the store takes 1 to %d", len(op.Key), maxKeyBytes)
			}
		}
	}
	w := write{batches, make(chan error, 1)}
	select {
	case s.writes <- w:
	case <-s.closing:
		return ErrClosed
	}
	select {
	case err := <-w.done:
		return err
	case s.writer <- struct{}{}:
		s.writeWaiting()
		<-s.writer
		return <-w.done
	}
}

func (s *Store) writeWaiting() {
	waiting := make([]write, len(s.writes))
	var batches [][]Op
	for i := range waiting {
		waiting[i] = <-s.writes
		batches = append(batches, waiting[i].batches...)
	}
	err := s.writeBatches(batches)
	for _, w := range waiting {
		w.done <- err
	}
}

func (s *Store) writeBatches(batches [][]Op) error {
	s.mu.RLock()
	defer s.mu.RUnlock()
	if s.db == nil {
		return ErrClosed
	}
	if !slices.ContainsFunc(batches, func(ops []Op) bool { return len(ops) > 0 }) {
		return nil
	}
	// Another program can fill the disk between two looks of the meter.
	if s.measureSpace(); s.Space() == Full {
		return ErrFull
	}
	err := s.db.write(batches)
	if s.db.failure != nil {
		return s.failure.set(s.db.failure)
	}
	return err
}
