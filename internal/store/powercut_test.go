package store

import (
	"bytes"
	"errors"
	"fmt"
	"maps"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"

	"example.com/kith/internal/durable"
	"example.com/kith/internal/durable/durabletest"
	"example.com/kith/internal/store/badgerfile"
)

// openIdle opens a store whose maintenance is left to the test.
func openIdle(t *testing.T, dir string) *Store {
	s := open(t, dir)
	s.workers.Stop()
	s.workers.Wait()
	s.closing = nil
	return s
}

func contents(t *testing.T, s *Store) model {
	t.Helper()
	found := model{}
	must(t, s.Scan([]byte("k"), nil, func(key, value []byte) bool {
		found[string(key)] = string(value)
		return true
	}))
	return found
}

// powerCuts takes copies of a disk, each with what a start from it must find.
type powerCuts struct {
	disk *durabletest.Disk
	mu   sync.Mutex
	// acknowledged and pending differ while a write is under way.
	acknowledged, pending model
	taken                 []powerCut
}

type powerCut struct {
	when, root            string
	acknowledged, pending model
}

func newPowerCuts(t *testing.T) *powerCuts {
	return &powerCuts{disk: durabletest.New(t), acknowledged: model{}, pending: model{}}
}

func (p *powerCuts) dir() string { return filepath.Join(p.disk.Root, "store") }

func (p *powerCuts) cut(when string, losses ...durabletest.Loss) {
	p.mu.Lock()
	defer p.mu.Unlock()
	for _, loss := range losses {
		p.taken = append(p.taken, powerCut{fmt.Sprint(when, ", loss ", loss), p.disk.Cut(loss), p.acknowledged, p.pending})
	}
}

// cutWithNames loses all that was not synced but the changes to some names.
func (p *powerCuts) cutWithNames(pattern string) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.taken = append(p.taken, powerCut{pattern + " ahead", p.disk.Cut(durabletest.LoseAll, pattern), p.acknowledged, p.pending})
}

func (p *powerCuts) write(t *testing.T, s *Store, ops ...Op) {
	next := maps.Clone(p.acknowledged)
	for _, op := range ops {
		next[string(op.Key)] = string(op.Value)
		if op.Delete {
			delete(next, string(op.Key))
		}
	}
	p.mu.Lock()
	p.pending = next
	p.mu.Unlock()
	must(t, s.Write(ops...))
	p.mu.Lock()
	p.acknowledged = next
	p.mu.Unlock()
}

func (p *powerCuts) check(t *testing.T) {
	p.disk.BeforeSync(nil)
	for _, cut := range p.taken {
		t.Run(cut.when, func(t *testing.T) {
			s := open(t, filepath.Join(cut.root, "store"))
			if got := contents(t, s); len(s.SetAside()) > 0 || !maps.Equal(got, cut.acknowledged) && !maps.Equal(got, cut.pending) {
				t.Errorf("it has the keys %q, want %q; set aside: %q", slices.Sorted(maps.Keys(got)), slices.Sorted(maps.Keys(cut.acknowledged)), s.SetAside())
			}
		})
	}
}

// The power fails before each sync in turn, and after each step of a store's life.
func TestAPowerCutLosesNothingAcknowledged(t *testing.T) {
	t.Parallel()
	p := newPowerCuts(t)
	syncs := 0
	p.disk.BeforeSync(func(path string) error {
		syncs++
		if path == p.dir() {
			p.cutWithNames(checkpointFile)
			return nil
		}
		p.cut(fmt.Sprint("before the sync of ", filepath.Base(path)), durabletest.Losses[syncs%len(durabletest.Losses)])
		return nil
	})
	after := func(step string) { p.cut("after "+step, durabletest.Losses...) }
	long := strings.Repeat("v", 5000)

	s := openIdle(t, p.dir())
	p.write(t, s, put("k1", "short"), put("k2", long), put("k3", strings.Repeat("g", 900_000)))
	after("a write")
	flush(t, s)
	p.write(t, s, put("k3", "short"))
	flush(t, s)
	p.write(t, s, put("k4", long), Op{Key: []byte("k1"), Delete: true})
	after("the log was recycled")
	must(t, s.Close())
	after("closing")

	s = openIdle(t, p.dir())
	must(t, s.db.compact())
	after("a compaction")
	if !s.collectValueLog() || exists(badgerfile.ValueLog.Path(s.dir, 1)) {
		t.Fatal("the value log was not collected")
	}
	after("the value log was collected")
	p.check(t)
}

func TestAPowerCutDuringTheStartAfterACrashLosesNothing(t *testing.T) {
	t.Parallel()
	p := newPowerCuts(t)
	s := openIdle(t, p.dir())
	p.write(t, s, put("k0", "in a table"))
	flush(t, s)
	must(t, s.db.compact())
	for _, key := range []string{"k1", "k2"} { // so that the redo log no longer has the first
		p.write(t, s, put(key, strings.Repeat("v", 5000)))
		flush(t, s)
	}
	p.write(t, s, put("k3", "in the log"))
	_ = s.failure.set(errors.New("a crash"))
	must(t, errors.Join(s.Close(), os.Truncate(badgerfile.ValueLog.Path(s.dir, 1), openValueLogBytes)))
	truncated := false
	p.disk.BeforeSync(func(path string) error {
		if path == p.dir() {
			p.cutWithNames(checkpointFile)
			p.cutWithNames("*.mem")
			return nil
		}
		p.cut(fmt.Sprint("before the sync of ", filepath.Base(path)), durabletest.LoseData)
		if filepath.Base(path) == "000001.vlog" { // for the last time, by the first checkpoint
			truncated = fileBytes(t, filepath.Join(p.taken[len(p.taken)-1].root, "store"), "000001.vlog") < openValueLogBytes
		}
		return nil
	})
	openIdle(t, p.dir())
	if !truncated {
		t.Error("Badger was opened before the truncation of the value log was synced")
	}
	p.check(t)
}

// Badger starts new logs, and makes and deletes tables, when it sees fit. Its own syncs count for nothing here.
func TestAPowerCutDuringBadgersOwnWorkLosesNothing(t *testing.T) {
	t.Parallel()
	p := newPowerCuts(t)
	s := openIdle(t, p.dir())
	for i := 0; !exists(badgerfile.ValueLog.Path(s.dir, 2)); i++ {
		p.write(t, s, Op{Key: numbered(i), Value: bytes.Repeat([]byte{byte(i + 1)}, 33<<20)})
		flush(t, s)
	}
	p.write(t, s, put("k-short", "v"))
	flush(t, s)
	must(t, errors.Join(s.db.DropPrefix(fillerKey(0)), s.db.Flatten(1))) // which no checkpoint follows
	p.cut("", durabletest.LoseAll, durabletest.LoseData)
	if fileBytes(t, filepath.Join(p.taken[0].root, "store"), "000001.vlog") == openValueLogBytes {
		t.Error("the truncation of the full value log was not synced")
	}
	p.check(t)
}

func TestAFailedSyncStopsTheStoreAndLosesNothing(t *testing.T) {
	t.Parallel()
	for _, pattern := range []string{"REDO*", "*.vlog", "*.mem", "*.sst", "store", checkpointFile + "*"} {
		t.Run(pattern, func(t *testing.T) {
			p := newPowerCuts(t)
			s := openIdle(t, p.dir())
			p.write(t, s, put("k1", strings.Repeat("v", 900_000)))
			p.disk.Fail(pattern)
			var err error
			if pattern == "REDO*" {
				err = s.Write(put("other", strings.Repeat("v", 900_000)))
			} else if err = s.db.flush(); err == nil {
				err = s.db.compact()
			}
			if !errors.Is(err, durable.ErrSync) {
				t.Fatalf("with a failing sync: %v", err)
			}
			p.disk.BeforeSync(nil)
			<-s.Failed()
			if err := s.Write(put("k2", "v")); !errors.Is(err, durable.ErrSync) || !errors.Is(s.Err(), durable.ErrSync) {
				t.Errorf("the next write: %v; Err: %v", err, s.Err())
			}
			must(t, s.Close())
			p.cut("", durabletest.LoseAll, durabletest.LoseData)
			p.check(t)
		})
	}
}

// Badger takes a table that it cannot create for an empty one.
func TestACompactionThatLosesKeysIsUndone(t *testing.T) {
	t.Parallel()
	for name, notice := range map[string]func(*Store) error{
		"by a checkpoint": func(s *Store) error { return s.db.checkpoints.catchUp() },
		"by a read":       func(s *Store) error { _, _, err := s.Get([]byte("k1")); return err },
		"by nobody":       func(*Store) error { return errLostInCompaction },
	} {
		t.Run(name, func(t *testing.T) {
			dir := filepath.Join(t.TempDir(), "store")
			s := openIdle(t, dir)
			must(t, s.Write(put("k1", "v")))
			flush(t, s)
			must(t, errors.Join(s.db.compact(), s.Close()))
			s = openIdle(t, dir)
			files, err := badgerfile.List(dir)
			taken := badgerfile.Table.Path(dir, files.Last(badgerfile.Table)+1)
			must(t, errors.Join(err, os.WriteFile(taken, nil, 0o600), s.db.Flatten(1)))
			if len(s.db.Tables()) > 0 {
				t.Fatal("Badger kept its tables")
			}
			if err := notice(s); !errors.Is(err, errLostInCompaction) {
				t.Errorf("the loss shows as %v", err)
			}
			must(t, s.Close())
			model{"k1": "v"}.check(t, open(t, dir), "")
		})
	}
}

func TestClosingVerifiesALastCompaction(t *testing.T) {
	t.Parallel()
	dir, want := closedStore(t)
	s := openIdle(t, dir)
	must(t, errors.Join(s.db.compact(), s.Close())) // which leaves tables on two levels
	s = openIdle(t, dir)
	must(t, s.db.Flatten(1))
	if !s.db.checkpoints.hasUnverified() {
		t.Fatal("nothing was compacted")
	}
	must(t, s.Close())
	if exists(filepath.Join(dir, checkpointFile)) {
		t.Error("the checkpoint stays, and with it its open files")
	}
	want.check(t, open(t, dir), "")
}

// Only the range of its tables is compared after a compaction below the first level.
func TestACompactionIsVerifiedInItsRange(t *testing.T) {
	t.Parallel()
	s := openIdle(t, filepath.Join(t.TempDir(), "store"))
	must(t, s.Write(put("k1", "v"), put("k2", "v"), put("k3", "v")))
	flush(t, s)
	must(t, s.db.compact())
	old := s.db.newPin()
	defer old.release()
	must(t, s.Write(put("k1", "new"), Op{Key: []byte("k2"), Delete: true}))
	flush(t, s)
	replaced := s.db.newPin()
	defer replaced.release()
	replaced.tables[0].ID++
	must(t, replaced.verifyCompactions(old, &s.db.keyIndex))

	must(t, s.db.DropPrefix([]byte("k3")))
	lacking := s.db.newPin()
	defer lacking.release()
	lacking.tables = replaced.tables
	if lacking.verifyCompactions(old, &s.db.keyIndex) == nil {
		t.Error("a lost key went unnoticed")
	}
}

// What the disk holds of Badger's writes since the checkpoint may be anything.
func TestGarbageAfterTheCheckpointIsCutOff(t *testing.T) {
	t.Parallel()
	s := openIdle(t, filepath.Join(t.TempDir(), "store"))
	want := model{"k1": strings.Repeat("v", 5000), "k2": "in the log"}
	must(t, s.Write(put("k1", want["k1"])))
	flush(t, s)
	must(t, s.Write(put("k2", want["k2"])))
	dir, garbage := copyUsedBytes(t, s.dir), make([]byte, 5000)
	_, _ = rand.NewChaCha8([32]byte{}).Read(garbage)
	for _, pattern := range []string{"*.mem", "*.vlog", "MANIFEST"} {
		overwrite(t, filepath.Join(dir, pattern), func(used []byte) (int, []byte) { return len(used) + 4, garbage })
	}
	for _, name := range []string{"00009.mem", "000009.vlog", "000009.sst", "KEYREGISTRY"} {
		must(t, os.WriteFile(filepath.Join(dir, name), garbage, 0o600))
	}
	want.check(t, open(t, dir), "")
}

// A release without checkpoints leaves the file behind, and counts its opening in the watermark.
func TestACheckpointFromBeforeAnOlderReleaseRanIsIgnored(t *testing.T) {
	t.Parallel()
	dir := filepath.Join(t.TempDir(), "store")
	s := openIdle(t, dir)
	stale, err := os.ReadFile(filepath.Join(dir, checkpointFile))
	must(t, errors.Join(err, s.Close()))
	s = openIdle(t, dir)
	must(t, errors.Join(s.Write(put("k1", "v")), s.Close(), os.WriteFile(filepath.Join(dir, checkpointFile), stale, 0o600)))
	model{"k1": "v"}.check(t, open(t, dir), "")
}
