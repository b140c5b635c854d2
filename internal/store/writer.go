package store

import "slices"

const (
	maxQueuedWrites = 1024
	// One Badger transaction takes this much of waiting writes, unless a single
	// atomic batch is larger.
	maxCommitInline = 1 << 20
	maxCommitBytes  = 16 << 20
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
// all are synced. Concurrent callers share syncs. When the disk is Full it
// writes nothing and returns ErrFull.
func (s *Store) WriteAll(batches [][]Op) error {
	if s.Space() == Full {
		return ErrFull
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
	case <-s.closing:
		return ErrClosed
	}
}

// runWriter is the only goroutine that commits: Badger syncs once for each
// transaction, even for concurrent ones.
func (s *Store) runWriter() {
	for {
		var waiting []write
		select {
		case w := <-s.writes:
			waiting = append(waiting, w)
		case <-s.closing:
			return
		}
		batches := slices.Clip(waiting[0].batches)
		for range len(s.writes) {
			w := <-s.writes
			waiting, batches = append(waiting, w), append(batches, w.batches...)
		}
		err := s.commitAll(batches)
		for _, w := range waiting {
			w.done <- err
		}
	}
}

func (s *Store) commitAll(batches [][]Op) error {
	s.mu.RLock()
	defer s.mu.RUnlock()
	if s.db == nil {
		return ErrClosed
	}
	// Another program can fill the disk between two looks of the meter.
	if s.measureSpace(); s.Space() == Full {
		return ErrFull
	}
	for len(batches) > 0 {
		n := fitting(batches)
		if err := s.db.commit(batches[:n:n]...); err != nil {
			return err
		}
		batches = batches[n:]
	}
	return nil
}

// fitting returns how many of the batches, at least one, share a transaction.
func fitting(batches [][]Op) int {
	inline, total := 0, 0
	for i, ops := range batches {
		for _, op := range ops {
			inline += inlineBytes(op)
			total += len(op.Value)
		}
		if i > 0 && (inline > maxCommitInline || total > maxCommitBytes) {
			return i
		}
	}
	return len(batches)
}
