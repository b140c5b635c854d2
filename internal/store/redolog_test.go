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
	"testing"
)

type model map[string]string

func (m model) check(t *testing.T, from interface {
	Get([]byte) ([]byte, bool, error)
	Scan(prefix, from []byte, visit func(k, v []byte) bool) error
}, start string,
) {
	t.Helper()
	var want []string
	for _, key := range slices.Sorted(maps.Keys(m)) {
		if key >= start {
			want = append(want, key+"="+m[key])
		}
	}
	if got := collect(t, from.Scan, "k", start); !slices.Equal(got, want) {
		t.Fatalf("the scan from %s has %.20q, want %.20q", start, got, want)
	}
	for i := range 12 {
		got, found, err := from.Get(numbered(i))
		if want, ok := m[string(numbered(i))]; err != nil || found != ok || string(got) != want {
			t.Fatalf("key %d: %.20q, %v, %v; want %.20q", i, got, found, err, want)
		}
	}
}

// crash returns a copy of an open store's files.
func crash(t *testing.T, s *Store) string {
	s.writer <- struct{}{}
	must(t, s.db.awaitFlush())
	<-s.writer
	return copyUsedBytes(t, s.dir)
}

// Reads, snapshots and crashes see the same, wherever each write happens to be.
func TestTheLogAndTheCacheAreInvisible(t *testing.T) {
	t.Parallel()
	random := rand.New(rand.NewPCG(7, 8))
	s, want := open(t, filepath.Join(t.TempDir(), "store")), model{}
	for step := range 300 {
		snap, err := s.Snapshot()
		must(t, err)
		before := maps.Clone(want)
		var ops []Op
		for range 1 + random.IntN(3) {
			op := Op{Key: numbered(random.IntN(12)), Value: bytes.Repeat(fmt.Append(nil, step), random.IntN(500)), Delete: random.IntN(3) == 0}
			ops, want[string(op.Key)] = append(ops, op), string(op.Value)
			if op.Delete {
				delete(want, string(op.Key))
			}
		}
		if step%100 == 50 { // for the value log
			ops = append(ops, Op{Key: []byte("large"), Value: make([]byte, 512<<10)}, Op{Key: []byte("large"), Delete: true})
		}
		must(t, s.Write(ops...))
		if random.IntN(10) == 0 {
			s.writer <- struct{}{}
			must(t, s.db.awaitFlush())
			<-s.writer
			s.db.beginFlush()
		}
		start := string(numbered(random.IntN(6)))
		want.check(t, s, start)
		before.check(t, snap, start)
		snap.Close()
		if step%25 == 0 {
			old := s
			s = open(t, crash(t, old))
			must(t, old.Close())
			want.check(t, s, start)
		}
	}
}

func TestTheLogStaysSmall(t *testing.T) {
	t.Parallel()
	s := open(t, t.TempDir())
	for i := range 60 {
		must(t, s.Write(Op{Key: numbered(i % 3), Value: make([]byte, 256<<10)}))
	}
	for _, file := range s.db.log.files {
		if info, err := file.Stat(); err != nil || info.Size() > maxLogBytes+512<<10 {
			t.Errorf("%s has %d bytes, %v", file.Name(), info.Size(), err)
		}
	}
}

// A record that was never reported done may be torn. Any other is damage.
func TestATornRecordIsDroppedUnlessItWasSynced(t *testing.T) {
	t.Parallel()
	s := open(t, filepath.Join(t.TempDir(), "store"))
	must(t, s.Write(put("k1", "kept")))
	markBefore, err := os.ReadFile(filepath.Join(s.dir, "WATERMARK"))
	must(t, errors.Join(err, s.Write(put("k1", "torn"), put("k2", "torn"))))
	for _, synced := range []bool{false, true} {
		dir := crash(t, s)
		overwrite(t, filepath.Join(dir, "REDO0"), func(used []byte) (int, []byte) { return len(used) - 1, []byte{0} })
		want := model{}
		if !synced {
			want["k1"] = "kept"
			must(t, os.WriteFile(filepath.Join(dir, "WATERMARK"), markBefore, 0o600))
		}
		want.check(t, open(t, dir), "")
		if exists(dir+".damaged") != synced {
			t.Errorf("synced: %v, but set aside: %v", synced, !synced)
		}
	}
}

// The crash comes before Badger has any of the first file's records.
func TestBothFilesAreReplayedInOrder(t *testing.T) {
	t.Parallel()
	s := open(t, filepath.Join(t.TempDir(), "store"))
	s.db.log.turn()
	must(t, s.Write(put("k1", "old"), put("k2", "old")))
	s.db.log.turn()
	must(t, s.Write(put("k1", "new")))
	model{"k1": "new", "k2": "old"}.check(t, open(t, crash(t, s)), "")
}
