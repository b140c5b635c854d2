package store

import (
	"bytes"
	"errors"

	"github.com/dgraph-io/badger/v4"
)

// reading is one read-only transaction, which checks all that it returns.
type reading struct {
	db  *database
	txn *badger.Txn
	// asOf is the last commit that it is sure to see.
	asOf uint64
}

func (db *database) readAt(commit uint64, use func(reading) error) error {
	asOf := min(commit, db.clock.now())
	txn := db.NewTransactionAt(commit, false)
	defer txn.Discard()
	return use(reading{db, txn, asOf})
}

// find returns nil and 0 for an absent key.
func find(txn *badger.Txn, key []byte) (item *badger.Item, version uint64, err error) {
	err = guarded(func() (err error) {
		item, err = txn.Get(key)
		return err
	})
	switch {
	case errors.Is(err, badger.ErrKeyNotFound):
		return nil, 0, nil
	case err != nil:
		return nil, 0, err
	}
	return item, item.Version(), nil
}

// get looks twice at what seems damaged. Outside an iterator, the collector may
// move a value and delete its file after the key has been found.
func (r reading) get(key []byte) ([]byte, bool, error) {
	value, found, err := r.getOnce(key)
	if errors.Is(err, errBadValue) {
		return r.getOnce(key)
	}
	return value, found, err
}

func (r reading) getOnce(key []byte) ([]byte, bool, error) {
	item, version, err := find(r.txn, key)
	if err == nil {
		err = r.db.checkRead(key, version, r.asOf)
	}
	if err != nil || item == nil {
		return nil, false, err
	}
	return unseal(item)
}

func (r reading) scan(prefix, from []byte, visit func(key, value []byte) bool) error {
	it := r.txn.NewIterator(badger.IteratorOptions{Prefix: prefix})
	defer it.Close()
	if bytes.Compare(from, prefix) < 0 {
		from = prefix
	}
	// Only Badger's steps are guarded: a panic in visit is not damage.
	err := guarded(func() error { it.Seek(from); return nil })
	next := func() error { it.Next(); return nil }
	for ; err == nil && it.Valid(); err = guarded(next) {
		item := it.Item()
		if bytes.Equal(item.Key(), decoyKey) {
			continue
		}
		value, found, err := unseal(item)
		if err == nil {
			err = r.db.checkRead(item.Key(), item.Version(), r.asOf)
		}
		if err != nil || found && !visit(item.KeyCopy(nil), value) {
			return err
		}
	}
	return err
}
