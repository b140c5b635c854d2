package store

import (
	"bytes"
	"fmt"
	"hash/maphash"
	"math"
	"runtime"
	"slices"
	"sync"

	"github.com/dgraph-io/badger/v4"
	"github.com/dgraph-io/badger/v4/y"
	"golang.org/x/sync/errgroup"
)

// keyIndex knows, in memory, which commit last wrote each key. Badger reads past
// a damaged block without a word, so that a key seems absent or has an older
// value, and a compaction makes that permanent under fresh checksums.
type keyIndex struct {
	mu   sync.RWMutex
	seed maphash.Seed
	keys map[fingerprint]entry
	// digest sums up every key with its commit, in a way that outlives the process.
	digest uint64
}

// fingerprint is in halves so that a slot of the map takes 12 bytes, not 16.
type fingerprint [2]uint32

// entry is 0 for an absent key. Otherwise it has the low bits of a commit's
// number, the present flag, and perhaps the logged one.
type entry uint32

const (
	present entry = 1 << 31
	// logged says that the value log may hold some version of the key; see deleteMarker.
	logged entry = 1 << 30
)

// entryAt returns the entry for a key that a commit wrote. No commit is number 0.
func entryAt(commit uint64) entry {
	if commit == 0 {
		return 0
	}
	return entry(commit)&(logged-1) | present
}

// mayBeLogged errs towards yes, since Badger only estimates a logged value's size.
func mayBeLogged(size int64) bool { return size >= valueThreshold-64 }

func (c *keyIndex) fingerprint(key []byte) fingerprint {
	hash := maphash.Bytes(c.seed, key)
	return fingerprint{uint32(hash), uint32(hash >> 32)}
}

func (c *keyIndex) get(key []byte) entry {
	c.mu.RLock()
	defer c.mu.RUnlock()
	return c.keys[c.fingerprint(key)]
}

func (c *keyIndex) size() int {
	c.mu.RLock()
	defer c.mu.RUnlock()
	return len(c.keys)
}

func (c *keyIndex) agrees(key []byte, commit uint64) bool {
	return c.get(key)&^logged == entryAt(commit)
}

// set is for the writer alone.
func (c *keyIndex) set(key []byte, e entry) {
	c.mu.Lock()
	defer c.mu.Unlock()
	id := c.fingerprint(key)
	c.digest += digestOf(key, e) - digestOf(key, c.keys[id])
	if e == 0 {
		delete(c.keys, id)
	} else {
		c.keys[id] = e
	}
}

func digestOf(key []byte, e entry) uint64 {
	if e == 0 {
		return 0
	}
	mixed := (uint64(checksum(key, nil))<<32 | uint64(e&^logged)) * 0x9e3779b97f4a7c15
	return (mixed ^ mixed>>32) * 0x9e3779b97f4a7c15
}

// buildKeyIndex fills the key index when the database has been opened. That is most of
// a large store's start, so all cores walk, and the map is made at its final size.
func (db *database) buildKeyIndex() error {
	var parts []keyRange
	if err := guarded(func() error { parts = db.divide(runtime.GOMAXPROCS(0)); return nil }); err != nil {
		return err
	}
	c := &db.keyIndex
	c.seed = maphash.MakeSeed()
	rows, digests := make([][]row, len(parts)), make([]uint64, len(parts))
	var walkers errgroup.Group
	for i, part := range parts {
		walkers.Go(func() (err error) {
			rows[i], digests[i], err = db.count(part)
			return err
		})
	}
	if err := walkers.Wait(); err != nil {
		return err
	}
	total := 0
	for i := range parts {
		total, c.digest = total+len(rows[i]), c.digest+digests[i]
	}
	c.keys = make(map[fingerprint]entry, total)
	for _, found := range rows {
		for _, r := range found {
			c.keys[r.fingerprint] = r.entry
		}
	}
	db.clock.digest = c.digest
	return nil
}

type row struct {
	fingerprint
	entry
}

// count returns the key index of one range, and its share of the digest.
func (db *database) count(keys keyRange) (rows []row, digest uint64, err error) {
	err = db.walk(math.MaxUint64, keys, nil, func(key []byte, e entry, _ bool) error {
		rows, digest = append(rows, row{db.keyIndex.fingerprint(key), e}), digest+digestOf(key, e)
		return nil
	})
	return rows, digest, err
}

// keyRange leaves out its end. The zero value is all keys.
type keyRange struct{ start, end []byte }

func (r keyRange) endsBefore(key []byte) bool { return r.end != nil && bytes.Compare(key, r.end) >= 0 }

// divide cuts all keys into at most n ranges, with about as many tables in each.
func (db *database) divide(n int) []keyRange {
	tables := db.Tables()
	slices.SortFunc(tables, func(a, b badger.TableInfo) int { return bytes.Compare(y.ParseKey(a.Left), y.ParseKey(b.Left)) })
	parts := make([]keyRange, max(min(n, len(tables)), 1))
	for i := 1; i < len(parts); i++ {
		cut := bytes.Clone(y.ParseKey(tables[i*len(tables)/len(parts)].Left))
		parts[i-1].end, parts[i].start = cut, cut
	}
	return parts
}

var errMiscount = fmt.Errorf("%w: its keys are not those that were written", ErrDamaged)

// walk visits every key of a range that exists at a commit, delete markers too. It first calls
// check, unless that is nil, with the key's newest version.
func (db *database) walk(at uint64, keys keyRange, check func(*badger.Item) error, visit func(key []byte, e entry, isDeleteMarker bool) error) error {
	txn := db.NewTransactionAt(at, false)
	defer txn.Discard()
	return guarded(func() (err error) {
		it := txn.NewIterator(badger.IteratorOptions{AllVersions: true})
		defer it.Close()
		var key []byte
		for it.Seek(keys.start); it.Valid() && !keys.endsBefore(it.Item().Key()) && err == nil; {
			newest := it.Item()
			key = newest.KeyCopy(key)
			e, exists := entryAt(newest.Version()), !newest.IsDeletedOrExpired() && !bytes.Equal(key, decoyKey)
			marked := exists && isDeleteMarker(newest)
			if exists && check != nil {
				err = check(newest)
			}
			for ; it.Valid() && bytes.Equal(it.Item().Key(), key); it.Next() {
				if mayBeLogged(it.Item().ValueSize()) {
					e |= logged
				}
			}
			if exists && err == nil {
				err = visit(key, e, marked)
			}
		}
		return err
	})
}

// checkRead checks that a read was right to find the version of key that the commit
// seen wrote, or none if that is 0. The read covered the commits up to asOf.
func (db *database) checkRead(key []byte, seen, asOf uint64) error {
	if seen > asOf || db.keyIndex.agrees(key, seen) {
		return nil
	}
	// Most likely the key has been written since, or is being written.
	latest, err := db.latestVersion(key)
	if err == nil && latest <= asOf && !db.keyIndex.agrees(key, latest) {
		db.committing.Lock()
		defer db.committing.Unlock()
		latest, err = db.latestVersion(key)
		if err == nil && !db.keyIndex.agrees(key, latest) {
			return errMiscount
		}
	}
	if err == nil && seen < latest && latest <= asOf {
		return errMiscount
	}
	return err
}

func (db *database) latestVersion(key []byte) (uint64, error) {
	txn := db.NewTransactionAt(math.MaxUint64, false)
	defer txn.Discard()
	_, version, err := find(txn, key)
	return version, err
}
