package store

import (
	"fmt"
	"log/slog"
	"math"
	"testing"
	"testing/synctest"
	"time"

	"github.com/dgraph-io/badger/v4"
)

func TestCompactorsRestUntilThereAreNewTables(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const memtable = 1 << 20
		db, err := badger.OpenManaged(badgerOptions(t.TempDir(), slog.New(slog.DiscardHandler)).WithMemTableSize(memtable))
		must(t, err)
		defer func() { must(t, db.Close()) }()
		var c compactors
		followFor := func(d time.Duration) {
			for range d / time.Second {
				c.follow(db, db.Levels())
				time.Sleep(time.Second)
			}
		}
		for round := range 2 {
			followFor(2 * restAfter)
			for i := range 5 * memtable / 900 {
				txn := db.NewTransactionAt(math.MaxUint64, true)
				must(t, txn.Set(fmt.Append(nil, round, i), make([]byte, 900)))
				must(t, txn.CommitAt(1, nil))
			}
			time.Sleep(5 * time.Second)
			if tables := db.Levels()[0].NumTables; tables < 4 {
				t.Fatalf("only %d tables are left in level 0, so the compactors did not rest", tables)
			}
			followFor(5 * time.Second)
			if tables := db.Levels()[0].NumTables; tables >= 2 {
				t.Fatalf("%d tables are left in level 0, so the compactors did not wake", tables)
			}
		}
	})
}
