package store

import (
	"encoding/binary"
	"fmt"
	"math"
	"time"

	"example.com/kith/internal/durable"
)

const (
	// The log turns at turnBytes if the last flush is over, and waits for that at maxLogBytes.
	turnBytes   = 2 << 20
	maxLogBytes = 4 << 20
)

// flushedKey holds the number of the last record of the log that Badger has.
var flushedKey = []byte("store/flushed")

// write makes the batches durable and visible. There is one caller at a time.
func (db *database) write(batches [][]Op, bytes int) error {
	if db.log.offset >= maxLogBytes || len(db.flushDone) > 0 {
		if err := db.awaitFlush(); err != nil {
			return err
		}
	}
	if err := db.failure.get(); err != nil {
		return err
	}
	db.flushIfDue()
	ops, err := db.log.append(batches, bytes)
	if durable.IsFull(err) {
		return ErrFull
	}
	if err != nil {
		return db.failure.set(err)
	}
	db.recent.add(ops)
	_ = db.mark.recordLogged(db.log.last) // a stale mark is only too low
	db.flushIfDue()
	return nil
}

func (db *database) flushIfDue() {
	if db.log.offset >= turnBytes && db.flushDone == nil {
		db.beginFlush()
	}
}

// flush moves all that the log holds to Badger.
func (db *database) flush() error {
	if err := db.awaitFlush(); err != nil || len(db.recent.active) == 0 {
		return err
	}
	db.beginFlush()
	return db.awaitFlush()
}

func (db *database) beginFlush() {
	changes, last, full, done := db.recent.beginFlush(), db.log.last, db.log.current, make(chan struct{}, 1)
	db.log.turn()
	db.flushDone = done
	go func() {
		if err := db.waitForRoom(func() error { return db.commitLayer(changes, last) }); err != nil {
			_ = db.failure.set(err) // awaitFlush returns it
		} else {
			db.log.shrink(full)
		}
		done <- struct{}{}
	}()
}

func (db *database) waitForRoom(try func() error) error {
	for {
		err := try()
		if !isShortage(err) || db.failure.get() != nil {
			return err
		}
		select {
		case db.stalled <- struct{}{}:
		case <-time.After(100 * time.Millisecond):
		case <-db.quit:
			return err
		}
	}
}

// awaitFlush fails with ErrFull rather than wait for a shortage to end.
func (db *database) awaitFlush() error {
	if db.flushDone != nil {
		select {
		case <-db.flushDone:
			db.flushDone = nil
		case <-db.stalled:
			if db.machine.lacksDescriptors() {
				return errNoDescriptors
			}
			return ErrFull
		}
	}
	return db.failure.get()
}

// commitLayer need not be atomic: readers see the layer until it has ended, and
// after a crash the log is replayed.
func (db *database) commitLayer(changes layer, lastRecord uint64) error {
	ops := append(changes.sorted(), Op{Key: flushedKey, Value: binary.BigEndian.AppendUint64(nil, lastRecord)})
	err := db.checkpoints.change(func() error {
		batches := make([][]Op, 0, len(ops))
		for i, op := range ops {
			// Most deletions are of intents that never left the log.
			if !op.Delete || db.keyIndex.get(op.Key) != 0 {
				batches = append(batches, ops[i:i+1])
			}
		}
		return db.commitAll(batches)
	})
	if err != nil {
		return err
	}
	db.recent.committed(ops)
	return nil
}

// readLog returns what a crash has left in the log.
func (db *database) readLog() ([]Op, error) {
	if err := db.log.open(db.dir); err != nil {
		return nil, err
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
		return nil, err
	}
	return db.log.replay(flushed, db.mark.logged)
}
