package store

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"hash/crc32"
	"runtime/debug"
	"time"

	"github.com/dgraph-io/badger/v4"
)

// ErrDamaged means that the store's files do not hold what was written.
var ErrDamaged = errors.New("the store is damaged")

var errBadValue = fmt.Errorf("%w: a value fails its checksum", ErrDamaged)

var castagnoli = crc32.MakeTable(crc32.Castagnoli)

// seal appends a checksum of key and value. Badger returns an unreadable
// value as an empty one, without an error.
func seal(key, value []byte) []byte {
	sealed := append(make([]byte, 0, len(value)+crc32.Size), value...)
	return binary.BigEndian.AppendUint32(sealed, checksum(key, value))
}

func checksum(key, value []byte) uint32 {
	return crc32.Update(crc32.Checksum(key, castagnoli), castagnoli, value)
}

// unseal returns an item's value, or false for a delete marker.
func unseal(item *badger.Item) ([]byte, bool, error) {
	var sealed []byte
	err := guarded(func() (err error) {
		sealed, err = item.ValueCopy(nil)
		return err
	})
	if err != nil {
		return nil, false, errBadValue
	}
	return unsealBytes(item.Key(), sealed)
}

func unsealBytes(key, sealed []byte) ([]byte, bool, error) {
	end := len(sealed) - crc32.Size
	if end == 0 && bytes.Equal(sealed, deleteMarker(key)) {
		return nil, false, nil
	}
	if end < 0 || binary.BigEndian.Uint32(sealed[end:]) != checksum(key, sealed[:end]) {
		return nil, false, errBadValue
	}
	return sealed[:end:end], true, nil
}

// guarded turns the panics of Badger's parsers on damaged bytes into errors,
// and the faults of reading a mapped file that is cut short or unreadable.
func guarded(parse func() error) (err error) {
	defer debug.SetPanicOnFault(debug.SetPanicOnFault(true))
	defer func() {
		if r := recover(); r != nil {
			err = fmt.Errorf("%w: a table or log cannot be parsed", ErrDamaged)
		}
	}()
	return parse()
}

// Damaged delivers the cause when damage shows while the store is open. The
// receiver must stop relying on the contents, and call Replace.
func (s *Store) Damaged() <-chan error { return s.damaged }

// noteDamage returns err, or why the store has stopped. The caller holds mu.
func (s *Store) noteDamage(err error) error {
	if !errors.Is(err, ErrDamaged) {
		return err
	}
	if failed := s.failure.get(); failed != nil {
		return failed
	}
	if errors.Is(err, errMiscount) && s.db.checkpoints.hasUnverified() {
		return s.failure.set(errLostInCompaction)
	}
	cause := err
	s.db.damage.CompareAndSwap(nil, &cause)
	select {
	case s.damaged <- err:
	default:
	}
	return err
}

// Replace sets the damaged files aside, and goes on with an empty store. If it
// cannot, or they hold the only copy of a group, the store stops.
func (s *Store) Replace(cause error) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.db == nil {
		return ErrClosed
	}
	damaged := s.db
	s.db = nil
	if err := damaged.abandon(); err != nil {
		return s.failure.set(errors.Join(cause, err))
	}
	if err := s.failure.get(); err != nil { // what a failed Badger reads proves nothing
		return err
	}
	select {
	case <-s.damaged:
	default:
	}
	var err error
	if s.db, err = s.replaceDamaged(cause); err != nil {
		return s.failure.set(err)
	}
	return nil
}

// abandon closes a damaged or failed database, and fails only if that does not
// end: a fault in reading the value log leaves one of Badger's locks held.
func (db *database) abandon() error {
	const timeout = 20 * time.Second
	closed := make(chan struct{})
	go func() {
		defer close(closed)
		_ = db.close()
	}()
	select {
	case <-closed:
		return nil
	case <-time.After(timeout):
		return errors.New("its files stay locked until this process ends")
	}
}

func (s *Store) replaceDamaged(cause error) (*database, error) {
	if err := s.onlyCopies.veto(cause); err != nil {
		return nil, err
	}
	aside, err := SetAside(s.dir)
	if err != nil {
		return nil, errors.Join(cause, err)
	}
	s.log.Error("starting with an empty store: replicas are rebuilt from the other peers", "cause", cause, "old_files", aside)
	return s.openDatabase()
}
