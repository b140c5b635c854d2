package store

import (
	"bytes"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/dgraph-io/badger/v4"

	"example.com/kith/internal/durable"
	"example.com/kith/internal/store/badgerfile"
)

// checkpointer follows every change of Badger with a checkpoint.
type checkpointer struct {
	db *database
	// mu is held from a change until its checkpoint.
	mu sync.Mutex
	// last is the checkpoint on disk. It is removed if withdrawn is set.
	last      checkpoint
	withdrawn bool
	// pin holds the files of last.
	pin atomic.Pointer[pin]
	// unsure pins the files of checkpoints whose writing failed, but which may be on disk all the same.
	unsure []*pin
	// collected lists the files of the value log when one was last collected, until that has gone.
	collected []uint64
}

// change calls write, which must end with a commit, and takes a checkpoint. If
// that fails for a shortage, it may be called again. Any other failure stops the store.
func (c *checkpointer) change(write func() error) error {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.changeLocked(write)
}

func (c *checkpointer) changeLocked(write func() error) error {
	if err := c.db.failure.get(); err != nil {
		return err
	}
	// Badger does not survive the failure to create a log.
	if c.db.machine.lacksDescriptors() {
		return errNoDescriptors
	}
	// Finish the last checkpoint first, or each try during a shortage would give Badger the same writes again.
	if c.withdrawn || len(c.unsure) > 0 {
		if err := c.take(); err != nil {
			return err
		}
	}
	if err := write(); err != nil {
		return err
	}
	return c.take()
}

// catchUp lets go of the files that Badger's background work has made obsolete.
func (c *checkpointer) catchUp() error {
	c.mu.Lock()
	defer c.mu.Unlock()
	if !c.withdrawn && c.pin.Load().isCurrent(c.db.DB) {
		return nil
	}
	return c.changeLocked(func() error { return nil })
}

// hasUnverified reports whether a compaction has ended since the last checkpoint.
func (c *checkpointer) hasUnverified() bool {
	return len(c.pin.Load().missingFrom(levelsOf(c.db.Tables()))) > 0
}

func (c *checkpointer) take() error {
	if n := len(c.unsure); n == 0 || c.unsure[n-1].commit != c.db.clock.now() || !c.unsure[n-1].isCurrent(c.db.DB) {
		c.unsure = append(c.unsure, c.db.newPin())
	}
	next := c.unsure[len(c.unsure)-1]
	if err := c.save(next); err != nil {
		return c.db.failUnlessShort(err)
	}
	c.unsure[len(c.unsure)-1] = c.pin.Swap(next)
	for _, old := range c.unsure {
		old.release()
	}
	c.unsure = nil
	return nil
}

func (c *checkpointer) save(next *pin) error {
	db := c.db
	files, err := c.syncFiles()
	if err != nil {
		return err
	}
	err = next.verifyCompactions(c.pin.Load(), &db.keyIndex)
	if err == nil && files.Last(badgerfile.Log) > c.last.lastLog+1 && c.last.lastLog > 0 { // tables may have come and gone unseen
		err = next.verifyAll(&db.keyIndex)
	}
	if err != nil {
		return err
	}
	saved := checkpoint{
		boots: db.boots, commit: next.commit, digest: db.keyIndex.digest, tables: levelsOf(next.tables),
		lastLog: files.Last(badgerfile.Log), lastValueLog: files.Last(badgerfile.ValueLog),
	}
	if err := saved.write(db.dir); err != nil {
		return err
	}
	c.last, c.withdrawn = saved, false
	return db.mark.record(saved.commit, saved.boots, saved.digest)
}

// syncFiles syncs all that Badger may have changed since the last checkpoint.
// That includes the value log that was the newest then, which it truncates when it is full.
func (c *checkpointer) syncFiles() (badgerfile.Listing, error) {
	dir := c.db.dir
	files, err := badgerfile.List(dir)
	if err != nil {
		return nil, err
	}
	for kind, ids := range files {
		for _, id := range ids {
			_, synced := c.last.tables[id]
			if kind == badgerfile.Table && synced || kind == badgerfile.ValueLog && id < c.last.lastValueLog {
				continue
			}
			// A file that has been deleted was not pinned, so no checkpoint needs it.
			if err := durable.SyncFile(kind.Path(dir, id)); err != nil && !errors.Is(err, fs.ErrNotExist) {
				return nil, err
			}
		}
	}
	return files, durable.SyncDir(dir)
}

// withdraw makes Badger's manifest the truth, so that the pin may be released.
func (c *checkpointer) withdraw() error {
	if err := durable.SyncFile(filepath.Join(c.db.dir, badger.ManifestFilename)); err != nil {
		return err
	}
	if _, err := c.syncFiles(); err != nil {
		return err
	}
	c.withdrawn = true
	return durable.Remove(filepath.Join(c.db.dir, checkpointFile))
}

// collect rewrites a file of the value log that has this share of garbage, and
// fails with badger.ErrNoRewrite if there is none.
func (c *checkpointer) collect(garbage float64) error {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.awaitsDeletion() {
		return c.deleteCollected()
	}
	err := c.changeLocked(func() error {
		files, err := badgerfile.List(c.db.dir)
		if err != nil {
			return err
		}
		switch err := guarded(func() error { return c.db.RunValueLogGC(garbage) }); {
		case errors.Is(err, badger.ErrNoRewrite), errors.Is(err, ErrDamaged):
			return err
		case err != nil:
			return c.db.failure.set(err)
		}
		c.collected = files[badgerfile.ValueLog]
		return c.db.commitFiller()
	})
	if err != nil {
		return err
	}
	return c.deleteCollected()
}

func (c *checkpointer) awaitsDeletion() bool {
	if slices.ContainsFunc(c.collected, func(id uint64) bool {
		_, err := os.Stat(badgerfile.ValueLog.Path(c.db.dir, id))
		return errors.Is(err, fs.ErrNotExist)
	}) {
		c.collected = nil
	}
	return c.collected != nil
}

var errStillRead = errors.New("a collected file is still being read")

// deleteCollected goes without a pin for a moment, because Badger deletes a file
// of the value log only when no iterator at all is open.
func (c *checkpointer) deleteCollected() error {
	if err := c.changeLocked(func() error { return nil }); err != nil {
		return err
	}
	if err := c.withdraw(); err != nil {
		return c.db.failUnlessShort(err)
	}
	old := c.pin.Load()
	old.release()
	for tries := 0; tries < 20 && c.awaitsDeletion(); tries++ {
		time.Sleep(time.Millisecond)
	}
	next := c.db.newPin()
	c.pin.Store(next)
	if len(old.missingFrom(levelsOf(next.tables))) > 0 && next.verifyAll(&c.db.keyIndex) != nil {
		return errMiscount
	}
	if err := c.take(); err != nil || !c.awaitsDeletion() {
		return err
	}
	return errStillRead
}

// close closes Badger, which turns its memtable into a table. Unless all is well
// after that, the checkpoint stays, and its files stay open until the process ends.
func (c *checkpointer) close() error {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.awaitsDeletion() && c.db.damage.Load() == nil {
		_ = c.deleteCollected() // or else the checkpoint stays
	}
	if err := guarded(c.db.Close); err != nil {
		return err
	}
	manifest, err := os.ReadFile(filepath.Join(c.db.dir, badger.ManifestFilename))
	tables, whole := badgerfile.ParseManifest(manifest)
	if err != nil || !whole || len(c.unsure) > 0 || c.awaitsDeletion() || c.db.failure.get() != nil {
		return err
	}
	if len(c.pin.Load().missingFrom(tables)) > 0 && !c.holdAllKeys(tables) {
		return nil
	}
	if err := c.withdraw(); err != nil {
		return err
	}
	c.pin.Load().release()
	return nil
}

// holdAllKeys reports whether the tables have every key of the key index. It stands
// in for pin.verifyAll once Badger is closed, since a compaction may have ended meanwhile.
func (c *checkpointer) holdAllKeys(tables badgerfile.Levels) bool {
	var digest uint64
	err := guarded(func() error {
		return badgerfile.EachKey(c.db.dir, tables, func(key []byte, commit uint64) {
			if !bytes.Equal(key, decoyKey) {
				digest += digestOf(key, entryAt(commit))
			}
		})
	})
	return err == nil && digest == c.db.keyIndex.digest
}
