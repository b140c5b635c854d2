package store

import (
	"errors"
	"fmt"
	"hash/crc32"
	"io/fs"
	"log/slog"
	"math"
	"os"
	"runtime/debug"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"

	"github.com/dgraph-io/badger/v4"
	"github.com/dgraph-io/badger/v4/options"
	"github.com/dgraph-io/ristretto/v2/z"
	"google.golang.org/protobuf/proto"

	"example.com/kith/internal/pb/storepb"
)

// MaxValueBytes bounds one value. It is the size of a file of the value log.
const MaxValueBytes = 64 << 20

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
	boots  uint64
	mark   *watermark
	clock  clock
	census census
	// damage is the first that has shown. Nothing is read after it.
	damage atomic.Pointer[error]
	// committing is held while Badger and the census may differ.
	committing sync.Mutex
	// padding is how many filler bytes the next commits owe; see pad.
	padding int

	recent recent
	// Only the writer uses the rest.
	log       redoLog
	flushDone chan error // nil unless a flush has begun
	failure   error      // after which nothing is written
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
		WithValueLogFileSize(MaxValueBytes + crc32.Size).
		WithVerifyValueChecksum(true). // or Badger panics on a damaged value, with its file locked
		WithCompression(options.None).
		WithBlockCacheSize(0)
}

func openDatabase(dir string, log *slog.Logger) (*database, error) {
	if err := os.MkdirAll(dir, 0o700); err != nil {
		return nil, err
	}
	if err := checkFormat(readFormatFile(dir)); err != nil {
		return nil, err
	}
	opts := badgerOptions(dir, log)
	mark, err := openWatermark(dir)
	if err != nil {
		return nil, err
	}
	db := &database{mark: mark, recent: recent{active: layer{}}}
	if err = verifyTables(opts, mark.commit > 0); err == nil {
		db.DB, err = openBadger(opts)
	}
	if err != nil {
		return nil, errors.Join(classify(err, dir), mark.close())
	}
	if err = db.boot(dir); err == nil {
		err = writeFormatFile(dir)
	}
	if err != nil {
		return nil, errors.Join(err, db.close())
	}
	return db, nil
}

// openBadger gets past the empty logs that a crash leaves if it strikes while one
// is created or deleted. Badger fails on each of them once, and mends it.
func openBadger(opts badger.Options) (db *badger.DB, err error) {
	// Go clears all of a memtable's arena, and so makes it resident, unless every
	// page that it gets is untouched or has been given back.
	debug.FreeOSMemory()
	const maxEmptyLogs = 16
	for range maxEmptyLogs {
		if db, err = badger.OpenManaged(opts); err == nil || !strings.Contains(err.Error(), z.NewFile.Error()) {
			break
		}
	}
	return db, err
}

// classify tells damage from the failures that the environment causes. Badger
// flattens its errors into text, so they can only be recognised by that.
func classify(err error, dir string) error {
	text := strings.ReplaceAll(err.Error(), dir, "")
	causes := []error{fs.ErrPermission, syscall.ENOSPC, syscall.ENOMEM, syscall.EMFILE, syscall.ENFILE, syscall.EROFS}
	for _, cause := range causes {
		if strings.Contains(text, cause.Error()) {
			return err
		}
	}
	if strings.Contains(text, "Another process is using") {
		return errInUse
	}
	for _, sign := range []string{"checksum", "manifest", "table", "key registry", "encryption key", "key id", "datakey", "eof", "out of range"} {
		if strings.Contains(strings.ToLower(text), sign) {
			return fmt.Errorf("%w: %w", ErrDamaged, err)
		}
	}
	return err
}

// boot checks the header, replays the log, and counts this opening.
func (db *database) boot(dir string) error {
	db.clock.last = db.MaxVersion()
	if db.clock.last < db.mark.commit {
		return fmt.Errorf("%w: its last %d commits are missing", ErrDamaged, db.mark.commit-db.clock.last)
	}
	txn := db.NewTransactionAt(math.MaxUint64, false)
	defer txn.Discard()
	var raw []byte
	item, _, err := find(txn, headerKey)
	if item != nil {
		raw, _, err = unseal(item)
	}
	if err != nil {
		return err
	}
	header := &storepb.Header{}
	if proto.Unmarshal(raw, header) != nil || item == nil && db.clock.last > 0 {
		return fmt.Errorf("%w: its header is unreadable", ErrDamaged)
	}
	if err := checkFormat(header.Format); err != nil {
		return err
	}
	if err := db.takeCensus(); err != nil {
		return err
	}
	db.boots = max(header.Boots, db.mark.boots) + 1
	if err := db.replayLog(dir); err != nil {
		return err
	}
	raw, err = proto.Marshal(&storepb.Header{Format: format, Boots: db.boots})
	if err != nil {
		return err
	}
	return db.commit([]Op{{Key: headerKey, Value: raw}})
}

// commitAll commits the batches in order, in as few transactions as they fit.
func (db *database) commitAll(batches [][]Op) error {
	for len(batches) > 0 {
		n := fitting(batches)
		if err := db.commit(batches[:n:n]...); err != nil {
			return err
		}
		batches = batches[n:]
	}
	return nil
}

// fitting returns how many of the batches, at least one, share a transaction.
func fitting(batches [][]Op) int {
	const maxInline, maxTotal = 1 << 20, 16 << 20
	inline, total := 0, 0
	for i, ops := range batches {
		for _, op := range ops {
			inline += inlineBytes(op)
			total += len(op.Value)
		}
		if i > 0 && (inline > maxInline || total > maxTotal) {
			return i
		}
	}
	return len(batches)
}

// commit writes the batches as one synced Badger transaction.
func (db *database) commit(batches ...[]Op) error {
	db.committing.Lock()
	defer db.committing.Unlock()
	return db.commitLocked(batches...)
}

func (db *database) commitLocked(batches ...[]Op) error {
	txn := db.NewTransactionAt(math.MaxUint64, true)
	defer txn.Discard()
	at := db.clock.last + 1
	ops := slices.Concat(append(batches, db.pad(batches))...)
	entries := make([]entry, len(ops))
	for i, op := range ops {
		var err error
		if entries[i], err = db.stage(txn, op, at); err != nil {
			return err
		}
	}
	if len(ops) == 0 {
		return nil
	}
	if err := txn.CommitAt(at, nil); err != nil {
		return fmt.Errorf("%w: %w", errSyncFailed, err)
	}
	for i, op := range ops {
		db.census.set(op.Key, entries[i])
	}
	db.SetDiscardTs(db.clock.advance(at, db.census.digest))
	return db.mark.record(at, db.boots, db.census.digest)
}

// stage adds op to the commit numbered at, and returns the key's entry after it.
func (db *database) stage(txn *badger.Txn, op Op, at uint64) (entry, error) {
	e := entryAt(at) | db.census.get(op.Key)&logged
	switch {
	case op.Delete && e&logged == 0:
		return 0, txn.Delete(op.Key)
	case op.Delete:
		return e, txn.Set(op.Key, grave(op.Key))
	case len(op.Value) > MaxValueBytes: // Badger's own error would quote the value
		return 0, fmt.Errorf("a value has %d bytes; the store's limit is %d", len(op.Value), MaxValueBytes)
	case mayBeLogged(int64(len(op.Value))):
		e |= logged
	}
	return e, txn.Set(op.Key, seal(op.Key, op.Value))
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
		filler = append(filler, Op{Key: fillerKey(len(filler)), Value: fillerValue})
	}
	db.padding = max(db.padding, 0)
	return filler
}

const maxFillerOps = 500

func fillerKey(i int) []byte { return fmt.Appendf(nil, "store/filler/%d", i) }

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
	db.awaitFlush()
	return errors.Join(db.Close(), db.mark.close(), db.log.close())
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
