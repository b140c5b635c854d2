package store

import (
	"encoding/binary"
	"errors"
	"fmt"
	"math"
	"syscall"
)

const (
	// maxLoggedBytes is the most that goes through the log at once. Writing more
	// than that twice would cost more than the quicker sync saves.
	maxLoggedBytes = 512 << 10
	// The log turns at turnBytes if the last flush is over, and waits for that at maxLogBytes.
	turnBytes   = 2 << 20
	maxLogBytes = 4 << 20
)

// flushedKey holds the number of the last record of the log that Badger has.
var flushedKey = []byte("store/flushed")

// write makes the batches durable and visible. There is one caller at a time.
func (db *database) write(batches [][]Op) error {
	bytes := 0
	for _, ops := range batches {
		for _, op := range ops {
			bytes += len(op.Key) + len(op.Value) + 2*binary.MaxVarintLen32
		}
	}
	if bytes > maxLoggedBytes {
		// A replay of the log must not undo them.
		if err := db.flush(); err != nil {
			return err
		}
		defer db.recent.committed(batches)
		err := db.commitAll(batches)
		if errors.Is(err, errSyncFailed) { // some of it may be on the disk, under the next commit's number
			db.failure = err
		}
		return err
	}
	if db.log.offset >= maxLogBytes || len(db.flushDone) > 0 {
		db.awaitFlush()
	}
	if db.failure != nil {
		return db.failure
	}
	if db.log.offset >= turnBytes && db.flushDone == nil {
		db.beginFlush()
	}
	ops, err := db.log.append(batches, bytes)
	if errors.Is(err, syscall.ENOSPC) {
		return ErrFull
	}
	if db.failure = err; err != nil {
		return err
	}
	db.recent.add(ops)
	return db.mark.recordLogged(db.log.last)
}

// flush moves all that the log holds to Badger.
func (db *database) flush() error {
	if db.awaitFlush(); db.failure == nil && len(db.recent.active) > 0 {
		db.beginFlush()
		db.awaitFlush()
	}
	return db.failure
}

func (db *database) beginFlush() {
	changes, last, done := db.recent.beginFlush(), db.log.last, make(chan error, 1)
	db.log.turn()
	db.flushDone = done
	go func() { done <- db.commitLayer(changes, last) }()
}

func (db *database) awaitFlush() {
	if db.flushDone != nil {
		db.failure = errors.Join(db.failure, <-db.flushDone)
		db.flushDone = nil
	}
}

// commitLayer need not be atomic: readers see the layer until it has ended, and
// after a crash the log is replayed.
func (db *database) commitLayer(changes layer, lastRecord uint64) error {
	ops := append(changes.sorted(), Op{Key: flushedKey, Value: binary.BigEndian.AppendUint64(nil, lastRecord)})
	batches := make([][]Op, 0, len(ops))
	for i, op := range ops {
		// Most deletions are of intents that never left the log.
		if !op.Delete || db.census.get(op.Key) != 0 {
			batches = append(batches, ops[i:i+1])
		}
	}
	if err := db.commitAll(batches); err != nil {
		return err
	}
	db.recent.committed(batches)
	return nil
}

// replayLog gives Badger what a crash has left in the log.
func (db *database) replayLog(dir string) error {
	if err := db.log.open(dir); err != nil {
		return err
	}
	var flushed uint64
	err := db.readAt(math.MaxUint64, func(r reading) error {
		raw, found, err := r.get(flushedKey)
		if found && len(raw) != 8 {
			return fmt.Errorf("%w: its place in the log is unreadable", ErrDamaged)
		}
		if found {
			flushed = binary.BigEndian.Uint64(raw)
		}
		return err
	})
	if err != nil {
		return err
	}
	ops, err := db.log.replay(flushed, db.mark.logged)
	if err != nil {
		return err
	}
	db.recent.add(ops)
	return db.flush()
}
