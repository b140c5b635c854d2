package store

import (
	"errors"
	"fmt"
	"io/fs"
	"log/slog"
	"math"
	"os"
	"strings"
	"syscall"

	"github.com/dgraph-io/badger/v4"
	"github.com/dgraph-io/badger/v4/options"
	"google.golang.org/protobuf/proto"

	"example.com/kith/internal/pb/storepb"
)

// format is the version of everything that Kith keeps in the store.
const format = 1

const (
	// Badger limits a transaction to 15% of the memtable. This size takes the
	// largest one that Kith accepts: 1,000 long names, each with an index entry.
	memtableBytes = 24 << 20
	// Values of this size and more go to the value log.
	valueThreshold = 1 << 10
)

var headerKey = []byte("store/header")

// database is one opening of Badger. It is in managed mode, where Kith numbers
// the commits, because otherwise every read waits for the sync in flight.
type database struct {
	*badger.DB
	boots uint64
	mark  *watermark
	clock clock
	// padding is how many filler bytes the next commits owe; see pad.
	padding int
}

func badgerOptions(dir string, log *slog.Logger) badger.Options {
	return badger.DefaultOptions(dir).
		WithLogger(badgerLog{log}).
		WithMetricsEnabled(false).
		WithSyncWrites(true).
		WithDetectConflicts(false).
		WithMemTableSize(memtableBytes).
		WithNumMemtables(2).
		WithNumCompactors(2).
		WithNumLevelZeroTables(2).
		WithValueThreshold(valueThreshold).
		WithValueLogFileSize(32 << 20).
		WithCompression(options.None).
		WithBlockCacheSize(0)
}

func openDatabase(dir string, log *slog.Logger) (*database, error) {
	if err := os.MkdirAll(dir, 0o700); err != nil {
		return nil, err
	}
	opts := badgerOptions(dir, log)
	mark, err := openWatermark(dir)
	if err != nil {
		return nil, err
	}
	db := &database{mark: mark}
	if err = verifyTables(opts); err == nil {
		db.DB, err = badger.OpenManaged(opts)
	}
	if err != nil {
		return nil, errors.Join(classify(err), mark.close())
	}
	if err := db.boot(); err != nil {
		return nil, errors.Join(err, db.close())
	}
	return db, nil
}

// classify tells damage from the failures that the environment causes. Badger
// flattens its errors into text, so they can only be recognised by that.
func classify(err error) error {
	causes := []error{fs.ErrPermission, syscall.ENOSPC, syscall.ENOMEM, syscall.EMFILE, syscall.ENFILE, syscall.EROFS}
	for _, cause := range causes {
		if strings.Contains(err.Error(), cause.Error()) {
			return err
		}
	}
	if strings.Contains(err.Error(), "Another process is using") {
		return errors.New("another process is using it")
	}
	for _, sign := range []string{"checksum", "manifest", "table", "key registry", "encryption key", "eof", "out of range"} {
		if strings.Contains(strings.ToLower(err.Error()), sign) {
			return fmt.Errorf("%w: %w", ErrDamaged, err)
		}
	}
	return err
}

// boot checks the header and counts this opening.
func (db *database) boot() error {
	db.clock.last = db.MaxVersion()
	if db.clock.last < db.mark.commit {
		return fmt.Errorf("%w: its last %d commits are missing", ErrDamaged, db.mark.commit-db.clock.last)
	}
	txn := db.NewTransactionAt(math.MaxUint64, false)
	defer txn.Discard()
	raw, found, err := get(txn, headerKey)
	if err != nil {
		return err
	}
	header := &storepb.Header{}
	if proto.Unmarshal(raw, header) != nil || !found && db.clock.last > 0 {
		return fmt.Errorf("%w: its header is unreadable", ErrDamaged)
	}
	if header.Format > format {
		return fmt.Errorf("it has format %d, and this release reads up to %d; run a newer peer", header.Format, format)
	}
	db.boots = max(header.Boots, db.mark.boots) + 1
	raw, err = proto.Marshal(&storepb.Header{Format: format, Boots: db.boots})
	if err != nil {
		return err
	}
	return db.commit([]Op{{Key: headerKey, Value: raw}})
}

// commit writes the batches as one synced Badger transaction.
func (db *database) commit(batches ...[]Op) error {
	txn := db.NewTransactionAt(math.MaxUint64, true)
	defer txn.Discard()
	empty := true
	for _, ops := range append(batches, db.pad(batches)) {
		for _, op := range ops {
			if err := stage(txn, op); err != nil {
				return err
			}
			empty = false
		}
	}
	if empty {
		return nil
	}
	at := db.clock.last + 1
	if err := txn.CommitAt(at, nil); err != nil {
		return err
	}
	db.SetDiscardTs(db.clock.advance(at))
	return db.mark.record(at, db.boots)
}

func stage(txn *badger.Txn, op Op) error {
	if op.Delete {
		return txn.Delete(op.Key)
	}
	return txn.Set(op.Key, seal(op.Key, op.Value))
}

// pad returns filler in proportion to the bytes that go to the value log.
// Badger learns that a large value is garbage only after a memtable has filled
// up, and pointers to large values would take gigabytes of them to fill one.
func (db *database) pad(batches [][]Op) []Op {
	for _, ops := range batches {
		for _, op := range ops {
			if len(op.Value) >= valueThreshold {
				db.padding += len(op.Value) / 8
			}
			db.padding -= inlineBytes(op)
		}
	}
	var filler []Op
	for ; db.padding >= len(fillerValue) && len(filler) < maxFillerOps; db.padding -= len(fillerValue) {
		filler = append(filler, Op{Key: fmt.Appendf(nil, "store/filler/%d", len(filler)), Value: fillerValue})
	}
	db.padding = max(db.padding, 0)
	return filler
}

const maxFillerOps = 500

var fillerValue = make([]byte, 1000)

// inlineBytes is an upper bound on what op counts against a transaction's size.
func inlineBytes(op Op) int {
	const overhead = 40
	if len(op.Value) >= valueThreshold {
		return len(op.Key) + overhead
	}
	return len(op.Key) + len(op.Value) + overhead
}

func (db *database) close() error {
	return errors.Join(db.Close(), db.mark.close())
}

// badgerLog keeps Badger's routine chatter out of the peer's log.
type badgerLog struct{ log *slog.Logger }

func (l badgerLog) Errorf(format string, args ...any) {
	l.log.Error("storage engine", "error", strings.TrimSpace(fmt.Sprintf(format, args...)))
}

func (l badgerLog) Warningf(format string, args ...any) {
	l.log.Debug("storage engine", "warning", strings.TrimSpace(fmt.Sprintf(format, args...)))
}

func (badgerLog) Infof(string, ...any)  {}
func (badgerLog) Debugf(string, ...any) {}
