package store

import (
	"cmp"
	"encoding/binary"
	"fmt"
)

const (
	maxQueuedWrites = 1024
	maxKeyBytes     = 65000 // Badger's limit
	// Writes that wait share a record until it has this size.
	sharedRecordBytes = 16 << 20
	maxWriteBytes     = 1 << 30
)

type write struct {
	batches [][]Op
	bytes   int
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
		return cmp.Or(s.Shortage(), ErrFull)
	}
	w := write{batches: batches, done: make(chan error, 1)}
	// The log would take such a key or value, and no flush or opening could get past it.
	for _, ops := range batches {
		for _, op := range ops {
			if len(op.Key) == 0 || len(op.Key) > maxKeyBytes {
				return fmt.Errorf("a key has %d bytes; the store takes 1 to %d", len(op.Key), maxKeyBytes)
			}
			if len(op.Value) > MaxValueBytes {
				return fmt.Errorf("a value has %d bytes; the store's limit is %d", len(op.Value), MaxValueBytes)
			}
			w.bytes += len(op.Key) + len(op.Value) + 2*binary.MaxVarintLen32
			if w.bytes > maxWriteBytes {
				return fmt.Errorf("a write has over %d bytes, the store's limit", maxWriteBytes)
			}
		}
	}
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
	for left := len(s.writes); left > 0; {
		var sharing []write
		var batches [][]Op
		bytes := 0
		for ; left > 0 && bytes < sharedRecordBytes; left-- {
			w := <-s.writes
			sharing, batches, bytes = append(sharing, w), append(batches, w.batches...), bytes+w.bytes
		}
		err := s.writeBatches(batches, bytes)
		for _, w := range sharing {
			w.done <- err
		}
	}
}

func (s *Store) writeBatches(batches [][]Op, bytes int) error {
	s.mu.RLock()
	defer s.mu.RUnlock()
	if s.db == nil {
		return cmp.Or(s.failure.get(), ErrClosed)
	}
	if bytes == 0 {
		return nil
	}
	// Another program can fill the disk between two looks of the meter. A write
	// is on it twice for a while: in the log, and in Badger.
	if free := s.meter.measureSpace(); s.Space() == Full || free < flushReserve+2*uint64(bytes) {
		return cmp.Or(s.Shortage(), ErrFull)
	}
	return s.db.write(batches, bytes)
}
