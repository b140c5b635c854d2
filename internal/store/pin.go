package store

import (
	"bytes"
	"errors"
	"maps"
	"math"
	"slices"

	"github.com/dgraph-io/badger/v4"
	"github.com/dgraph-io/badger/v4/y"

	"example.com/kith/internal/store/badgerfile"
)

// pin keeps Badger from deleting the files that it has at one moment. It is an
// iterator, for which Badger spares its tables, its memtables' logs, and all of the value log.
type pin struct {
	txn    *badger.Txn
	it     *badger.Iterator
	commit uint64
	tables []badger.TableInfo
}

func (db *database) newPin() *pin {
	for {
		p := &pin{txn: db.NewTransactionAt(math.MaxUint64, false), commit: db.clock.now(), tables: db.Tables()}
		p.it = p.txn.NewIterator(badger.IteratorOptions{})
		if p.isCurrent(db.DB) {
			return p
		}
		p.release()
	}
}

func (p *pin) release() {
	p.it.Close()
	p.txn.Discard()
}

func (p *pin) isCurrent(db *badger.DB) bool {
	return maps.Equal(levelsOf(p.tables), levelsOf(db.Tables()))
}

func levelsOf(tables []badger.TableInfo) badgerfile.Levels {
	levels := make(badgerfile.Levels, len(tables))
	for _, t := range tables {
		levels[t.ID] = t.Level
	}
	return levels
}

// missingFrom returns the pin's tables that have been compacted away.
func (p *pin) missingFrom(now badgerfile.Levels) []badger.TableInfo {
	return slices.DeleteFunc(slices.Clone(p.tables), func(t badger.TableInfo) bool {
		_, kept := now[t.ID]
		return kept
	})
}

func (p *pin) newestInTables() (commit uint64) {
	for _, t := range p.tables {
		commit = max(commit, t.MaxVersion)
	}
	return commit
}

var errLostInCompaction = errors.New("a compaction has lost keys, which the next start brings back")

// verifyCompactions checks that the tables which replace those of an older pin
// lack nothing. A compaction that cannot create one of its tables, for want of a
// descriptor say, goes on without it and reports success.
func (p *pin) verifyCompactions(old *pin, c *keyIndex) error {
	gone := old.missingFrom(levelsOf(p.tables))
	if len(gone) == 0 {
		return nil
	}
	// What comes from a memtable may be anywhere.
	if gone[0].Level == 0 || p.newestInTables() != old.newestInTables() {
		return p.verifyAll(c)
	}
	for _, keys := range rangesOf(gone) {
		before, _ := old.countCurrent(keys, old.commit, c)
		if after, sound := p.countCurrent(keys, old.commit, c); after != before || !sound {
			return errLostInCompaction
		}
	}
	return nil
}

// rangesOf returns the keys that the tables span, each once.
func rangesOf(tables []badger.TableInfo) (ranges []keyRange) {
	slices.SortFunc(tables, func(a, b badger.TableInfo) int { return y.CompareKeys(a.Left, b.Left) })
	for _, t := range tables {
		next := keyRange{y.ParseKey(t.Left), slices.Concat(y.ParseKey(t.Right), []byte{0})}
		switch last := len(ranges) - 1; {
		case last < 0 || ranges[last].endsBefore(next.start):
			ranges = append(ranges, next)
		case ranges[last].endsBefore(next.end):
			ranges[last].end = next.end
		}
	}
	return ranges
}

func (p *pin) verifyAll(c *keyIndex) error {
	if found, sound := p.countCurrent(keyRange{}, math.MaxUint64, c); found != c.size() || !sound {
		return errLostInCompaction
	}
	return nil
}

// countCurrent counts the keys of a range that were last written by a commit up
// to upTo, as the keyIndex says. sound is false if it met a key that the key index denies.
func (p *pin) countCurrent(keys keyRange, upTo uint64, c *keyIndex) (count int, sound bool) {
	sound = true
	err := guarded(func() error {
		for p.it.Seek(keys.start); p.it.Valid() && !keys.endsBefore(p.it.Item().Key()); p.it.Next() {
			switch item := p.it.Item(); {
			case bytes.Equal(item.Key(), decoyKey):
			case !c.agrees(item.Key(), item.Version()):
				sound = false
			case item.Version() <= upTo:
				count++
			}
		}
		return nil
	})
	return count, sound && err == nil
}
