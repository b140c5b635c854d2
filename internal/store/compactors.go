package store

import (
	"slices"
	"sync"
	"time"
	_ "unsafe" // for go:linkname

	"github.com/dgraph-io/badger/v4"
)

// Badger's compactors look for work 40 times a second, which is most of an idle peer's
// CPU time. It stops and starts them around Flatten and DropPrefix, but does not export that.

//go:linkname stopCompactions github.com/dgraph-io/badger/v4.(*DB).stopCompactions
func stopCompactions(*badger.DB)

//go:linkname startCompactions github.com/dgraph-io/badger/v4.(*DB).startCompactions
func startCompactions(*badger.DB)

// restAfter is how long the tables must have stayed as they are before the compactors rest.
const restAfter = 10 * time.Second

// compactors lets Badger's rest while they have no work. Writes need not wake them: Badger holds
// writes back only at 15 tables in level 0, and the first new one is noticed within a second.
type compactors struct {
	mu      sync.Mutex // held throughout Flatten and DropPrefix
	resting bool
	levels  []badger.LevelInfo
	changed time.Time
}

// follow is called at least once a second. It does not wait for those who hold the compactors.
func (c *compactors) follow(db *badger.DB, levels []badger.LevelInfo) {
	if !c.mu.TryLock() {
		return
	}
	defer c.mu.Unlock()
	due := slices.ContainsFunc(levels, func(l badger.LevelInfo) bool { return l.Score >= 1 })
	if c.levels == nil {
		c.levels = levels // a store that has just opened rests at once
	}
	switch {
	case due || !slices.Equal(levels, c.levels):
		c.levels, c.changed = levels, time.Now()
		c.wake(db)
	case !c.resting && time.Since(c.changed) >= restAfter:
		stopCompactions(db)
		c.resting = true
	}
}

func (c *compactors) wake(db *badger.DB) {
	if c.resting {
		stopCompactions(db) // costs nothing, and two sets of them would outlive Close
		startCompactions(db)
		c.resting = false
	}
}

// hold leaves the compactors running, and to Badger alone, until release is called.
func (c *compactors) hold(db *badger.DB) (release func()) {
	c.mu.Lock()
	c.changed = time.Now()
	c.wake(db)
	return c.mu.Unlock
}

// Flatten is Badger's, which stops and starts the compactors by itself.
func (db *database) Flatten(workers int) error {
	defer db.compactors.hold(db.DB)()
	return db.DB.Flatten(workers)
}

// DropPrefix is Badger's, which does so too.
func (db *database) DropPrefix(prefix []byte) error {
	defer db.compactors.hold(db.DB)()
	return db.DB.DropPrefix(prefix)
}
