package store

import (
	"bytes"
	"errors"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"strings"
	"sync/atomic"
	"testing"

	"example.com/kith/internal/durable"
	"example.com/kith/internal/durable/durabletest"
)

// closedStore returns a store with one table, and what it holds.
func closedStore(t *testing.T) (dir string, holds model) {
	dir, holds = filepath.Join(t.TempDir(), "store"), model{"k1": "short", "k2": strings.Repeat("long", 1000)}
	s := open(t, dir)
	must(t, errors.Join(s.Write(put("k1", holds["k1"]), put("k2", holds["k2"])), s.Close()))
	return dir, holds
}

func TestStrayBytesAfterTheManifestAreCutOff(t *testing.T) {
	t.Parallel()
	original, want := closedStore(t)
	for _, stray := range []string{strings.Repeat("\xa5", 24), strings.Repeat("\x00", 24), "\x00\x00\x00\x10" + strings.Repeat("x", 20), "x"} {
		dir := copyUsedBytes(t, original)
		raw, err := os.ReadFile(filepath.Join(dir, "MANIFEST"))
		must(t, errors.Join(err, os.WriteFile(filepath.Join(dir, "MANIFEST"), append(raw, stray...), 0o600)))
		want.check(t, open(t, dir), "")
	}
}

func TestAManifestThatHasLostARecordIsDamage(t *testing.T) {
	t.Parallel()
	original, _ := closedStore(t)
	for _, cut := range []int{1, 14, 1000} {
		dir := copyUsedBytes(t, original)
		raw, err := os.ReadFile(filepath.Join(dir, "MANIFEST"))
		must(t, errors.Join(err, os.WriteFile(filepath.Join(dir, "MANIFEST"), raw[:max(len(raw)-cut, 0)], 0o600)))
		must(t, os.Remove(filepath.Join(dir, watermarkFile))) // which would tell too
		open(t, dir)
		if readTables(t, dir+".damaged") != readTables(t, original) {
			t.Errorf("without %d bytes of the manifest, the tables were not set aside as they were", cut)
		}
	}
}

func TestAnErrorOfBadgerIsNotDamage(t *testing.T) {
	t.Parallel()
	dir, want := closedStore(t)
	stray := filepath.Join(dir, "table.mem") // its error speaks of memtables
	must(t, os.WriteFile(stray, nil, 0o600))
	if _, err := Open(dir, nil); err == nil || !strings.Contains(err.Error(), "table.mem") {
		t.Fatalf("Open = %v", err)
	}
	must(t, os.Remove(stray))
	want.check(t, open(t, dir), "")
}

func TestTheOnlyCopyOfAGroupIsSetAsideOnlyOnRequest(t *testing.T) {
	t.Parallel()
	for _, c := range []struct{ pattern, removed, refusal string }{
		{"*.sst", "", `the only copy of the group "main"`},
		{"*.sst", onlyCopiesFile, "may hold the only copy"},
		{"*1.vlog", "", `the only copy of the group "main"`},
	} {
		dir, _ := closedStore(t)
		s := open(t, dir)
		must(t, errors.Join(s.SetOnlyCopies([]string{"main"}), s.Close()))
		if c.removed != "" {
			must(t, os.Remove(filepath.Join(dir, c.removed)))
		}
		overwrite(t, filepath.Join(dir, c.pattern), func([]byte) (int, []byte) { return 40, []byte("damage") })
		before := readUsedBytes(t, dir)
		s, err := Open(dir, nil)
		if err == nil {
			if _, _, err := s.Get([]byte("k2")); !errors.Is(err, ErrDamaged) {
				t.Fatalf("reading the damaged value: %v", err)
			}
			err = s.Replace(<-s.Damaged())
			<-s.Failed()
			must(t, s.Close())
		} else if !maps.Equal(before, readUsedBytes(t, dir)) {
			t.Error("the refused start changed the files")
		}
		if !errors.Is(err, ErrDamaged) || !strings.Contains(err.Error(), c.refusal) || exists(dir+".damaged") {
			t.Fatalf("with damage to %s: %v", c.pattern, err)
		}
		_, err = SetAside(dir)
		must(t, err)
		s = open(t, dir)
		if s.Boots() < 3 || len(contents(t, s)) > 0 {
			t.Errorf("the new store has been opened %d times", s.Boots())
		}
	}
}

func TestTheCountOfOpeningsSurvivesSettingAsideAndAPowerCut(t *testing.T) {
	t.Parallel()
	disk := durabletest.New(t)
	dir := filepath.Join(disk.Root, "store")
	must(t, open(t, dir).Close())
	_, err := SetAside(dir)
	must(t, err)
	if s := open(t, filepath.Join(disk.Cut(durabletest.LoseAll), "store")); s.Boots() != 2 || len(s.SetAside()) != 1 {
		t.Errorf("it has been opened %d times, beside %q", s.Boots(), s.SetAside())
	}
}

func TestTheOnlyCopiesSurviveAPowerCut(t *testing.T) {
	t.Parallel()
	disk := durabletest.New(t)
	must(t, open(t, filepath.Join(disk.Root, "store")).SetOnlyCopies([]string{"main"}))
	if s := open(t, filepath.Join(disk.Cut(durabletest.LoseAll), "store")); fmt.Sprint(s.onlyCopies.groups) != "[main]" {
		t.Errorf("they are %q", s.onlyCopies.groups)
	}
}

func TestWritesResumeWhenDescriptorsReturn(t *testing.T) {
	t.Parallel()
	dir, value := t.TempDir(), bytes.Repeat([]byte("v"), turnBytes)
	var short atomic.Bool
	on := thisMachine(dir)
	on.lacksDescriptors = short.Load
	s, err := openOn(dir, nil, on)
	must(t, err)
	defer s.Close()

	short.Store(true)
	for i := 0; err == nil && i < 10; i++ { // the log takes some, and their flush waits
		err = s.Write(Op{Key: numbered(i), Value: value})
	}
	waitFor(t, func() bool { return s.Space() == Full })
	if !errors.Is(err, ErrFull) || !strings.Contains(err.Error(), "too many open files") || !errors.Is(s.Shortage(), errNoDescriptors) {
		t.Fatalf("a write: %v; the shortage: %v", err, s.Shortage())
	}
	short.Store(false)
	waitFor(t, func() bool { return s.Write(Op{Key: []byte("k-after"), Value: value}) == nil })
	must(t, errors.Join(s.Shortage(), s.Err(), s.Close()))
	if got := contents(t, open(t, dir)); got["k-after"] != string(value) {
		t.Errorf("it has %d keys", len(got))
	}
}

func TestA32BitPeerStopsAtItsLimit(t *testing.T) {
	t.Parallel()
	dir, want := closedStore(t)
	on := thisMachine(dir)
	on.maxFileBytes = 1 << 20 // Badger's statistics alone have that size
	s, err := openOn(dir, nil, on)
	must(t, err)
	if s.Space() != Low || !strings.Contains(s.Shortage().Error(), "32-bit") {
		t.Errorf("at the limit: level %d, %v", s.Space(), s.Shortage())
	}
	must(t, s.Close())
	on.maxFileBytes /= 2
	if _, err := openOn(dir, nil, on); err == nil || !strings.Contains(err.Error(), "run a 64-bit peer") {
		t.Errorf("far beyond the limit: %v", err)
	}
	want.check(t, open(t, dir), "")
}

// A disk that is out of inodes or over a quota reports room, and has none.
func TestAFlushThatWaitsForItsCheckpointWritesNothingMore(t *testing.T) {
	t.Parallel()
	if !exists("/dev/full") {
		t.Skip("there is no /dev/full")
	}
	disk := durabletest.New(t)
	dir := filepath.Join(disk.Root, "store")
	s := openIdle(t, dir)
	var commits []uint64
	disk.BeforeSync(func(path string) error {
		if path != dir || len(commits) == 4 {
			return nil
		}
		commits = append(commits, s.db.clock.now())
		if pins := len(s.db.checkpoints.unsure); pins > 1 {
			t.Errorf("the tries have left %d pins", pins)
		}
		return os.Symlink("/dev/full", filepath.Join(dir, checkpointFile+durable.TempSuffix))
	})
	must(t, s.Write(put("k", "v")))
	waitFor(t, func() bool { return s.db.flush() == nil })
	if len(commits) != 4 || commits[3] != commits[0] {
		t.Errorf("at each try Badger had this many commits: %v", commits)
	}
	model{"k": "v"}.check(t, s, "")
}
