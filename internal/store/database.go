package store

import (
	"errors"
	"fmt"
	"log/slog"
	"math"
	"runtime/debug"
	"slices"
	"strings"
	"sync"
	"sync/atomic"

	"github.com/dgraph-io/badger/v4"
	"github.com/dgraph-io/badger/v4/options"
	"google.golang.org/protobuf/proto"

	"example.com/kith/internal/durable"
	"example.com/kith/internal/store/storepb"
)

// MaxValueBytes bounds one value. It is the size of a file of the value log.
const MaxValueBytes = 64 << 20

const (
	memtableBytes = 24 << 20
	// Values of this size and more go to the value log.
	valueThreshold = 1 << 10
)

var headerKey = []byte("store/header")

// database is one opening of Badger. It is in managed mode, where Kith numbers
// the commits, because otherwise every read waits for the sync in flight.
type database struct {
	*badger.DB
	dir         string
	machine     machine
	failure     *failure
	checkpoints checkpointer
	compactors  compactors
	boots       uint64
	mark        *watermark
	clock       clock
	keyIndex    keyIndex
	// damage is the first that has shown. Nothing is read after it.
	damage atomic.Pointer[error]
	// committing is held while Badger and the key index may differ.
	committing sync.Mutex
	// padding is how many filler bytes the next commits owe; see pad.
	padding int

	recent recent
	// Only the writer uses the rest.
	log       redoLog
	flushDone chan struct{} // nil unless a flush has begun
	// A flush that waits out a shortage says so on stalled, and gives up at quit.
	stalled, quit chan struct{}
}

func badgerOptions(dir string, log *slog.Logger) badger.Options {
	return badger.DefaultOptions(dir).
		WithLogger(badgerLog{log}).
		WithMetricsEnabled(false).
		WithSyncWrites(false). // Badger would only log some failures; see checkpoint
		WithDetectConflicts(false).
		WithMemTableSize(memtableBytes).
		WithNumMemtables(2).
		WithNumCompactors(2).
		WithNumLevelZeroTables(2).
		WithValueThreshold(valueThreshold).
		WithValueLogFileSize(valueLogBytes).
		WithVerifyValueChecksum(true). // or Badger panics on a damaged value, with its file locked
		WithCompression(options.None).
		WithBlockCacheSize(0)
}

func openDatabase(dir string, log *slog.Logger, on machine, failure *failure) (*database, error) {
	if err := checkFormat(readFormatFile(dir)); err != nil {
		return nil, err
	}
	if err := on.admit(dir); err != nil {
		return nil, err
	}
	if err := durable.MkdirAll(dir); err != nil {
		return nil, err
	}
	mark, err := openWatermark(dir)
	if err != nil {
		return nil, err
	}
	db := &database{
		dir: dir, machine: on, failure: failure, mark: mark, recent: recent{active: layer{}},
		stalled: make(chan struct{}), quit: make(chan struct{}),
	}
	found, err := recoverFiles(dir, mark)
	if err == nil {
		// Go clears all of a memtable's arena, and so makes it resident, unless every
		// page that it gets is untouched or has been given back.
		debug.FreeOSMemory()
		db.DB, err = badger.OpenManaged(badgerOptions(dir, log))
	}
	if err != nil {
		return nil, errors.Join(err, mark.close())
	}
	db.clock.last = db.MaxVersion()
	db.checkpoints.db, db.checkpoints.last = db, found
	db.checkpoints.pin.Store(db.newPin())
	if err = db.boot(found); err == nil {
		err = writeFormatFile(dir)
	}
	if err != nil {
		return nil, errors.Join(err, db.close())
	}
	return db, nil
}

// boot checks the header and the keys, counts this opening, and replays the log.
func (db *database) boot(found checkpoint) error {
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
	if err := db.buildKeyIndex(); err != nil {
		return err
	}
	if db.clock.last == found.commit && db.keyIndex.digest != found.digest {
		return errMiscount
	}
	unflushed, err := db.readLog()
	if err != nil {
		return err
	}
	db.boots = max(header.Boots, found.boots) + 1
	raw, err = proto.Marshal(&storepb.Header{Format: firstFormat, Boots: db.boots})
	if err != nil {
		return err
	}
	if err := db.checkpoints.change(func() error { return db.commit([]Op{{Key: headerKey, Value: raw}}) }); err != nil {
		return err
	}
	db.recent.add(unflushed)
	return db.flush()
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

// commit writes the batches as one Badger transaction, which a checkpoint must follow.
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
			return db.failure.set(err)
		}
	}
	if len(ops) == 0 {
		return nil
	}
	if err := txn.CommitAt(at, nil); err != nil {
		return db.failure.set(err)
	}
	for i, op := range ops {
		db.keyIndex.set(op.Key, entries[i])
	}
	db.SetDiscardTs(db.clock.advance(at, db.keyIndex.digest))
	return nil
}

// commitFiller makes a commit that changes nothing.
func (db *database) commitFiller() error { return db.commit([]Op{{Key: fillerKey(0)}}) }

// stage adds op to the commit numbered at, and returns the key's entry after it.
func (db *database) stage(txn *badger.Txn, op Op, at uint64) (entry, error) {
	e := entryAt(at) | db.keyIndex.get(op.Key)&logged
	switch {
	case op.Delete && e&logged == 0:
		return 0, txn.Delete(op.Key)
	case op.Delete:
		return e, txn.Set(op.Key, deleteMarker(op.Key))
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

// failUnlessShort stops the store, unless err is of a shortage that will pass.
func (db *database) failUnlessShort(err error) error {
	if isShortage(err) {
		return err
	}
	return db.failure.set(err)
}

func (db *database) close() error {
	close(db.quit)
	if db.flushDone != nil {
		<-db.flushDone
	}
	return errors.Join(db.checkpoints.close(), db.mark.close(), db.log.close())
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
