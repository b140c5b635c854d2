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
	"testing"
)

// Whatever is damaged, each key is read as it was written or is named, and most are read.
func TestRemainsHoldWhatIsReadableAndNameTheRest(t *testing.T) {
	t.Parallel()
	const keys = 400
	original, want := filepath.Join(t.TempDir(), "store"), model{}
	s := openIdle(t, original)
	for round, every := range []int{1, 3, 7, 11} { // in two tables, the memtable's log and the redo log
		for i := 0; i < keys; i += every {
			op := Op{Key: numbered(i), Value: bytes.Repeat(fmt.Append(nil, round, "v"), 50+i%10/9*1000), Delete: round > 0 && i%5 == 0}
			want[string(op.Key)] = string(op.Value)
			if op.Delete {
				delete(want, string(op.Key))
			}
			must(t, s.Write(op))
		}
		if round < 3 {
			flush(t, s)
		}
		if round == 0 {
			must(t, s.db.compact())
		}
		if round == 1 {
			must(t, s.Close())
			s = openIdle(t, original)
		}
	}
	random := rand.New(rand.NewPCG(9, 10))
	for _, pattern := range []string{"FORMAT", "*.sst", "*.sst", "*.sst", "*.mem", "*1.vlog", "REDO1", "MANIFEST", checkpointFile} {
		dir := copyUsedBytes(t, original)
		overwrite(t, filepath.Join(dir, pattern), func(used []byte) (int, []byte) { return random.IntN(len(used)), []byte("damage") })
		before := readUsedBytes(t, dir)
		r, err := ReadRemains(dir)
		must(t, err)
		right := 0
		for i := range keys {
			key := numbered(i)
			got, found, err := r.Get(key)
			value, exists := want[string(key)]
			named := slices.ContainsFunc(r.Unreadable, func(k []byte) bool { return bytes.Equal(k, key) }) ||
				slices.ContainsFunc(r.Gaps, func(g Gap) bool { return g.Overlaps(key, append(key, 0)) })
			if err == nil && found == exists && string(got) == value {
				right++
			} else if !named {
				t.Errorf("with damage to %s, %s reads as %.10q, not %.10q: %v", pattern, key, got, value, err)
			}
		}
		harmless := !strings.ContainsAny(pattern, "*1")
		if right < keys*9/10 || harmless && len(r.Gaps)+len(r.Unreadable) > 0 {
			t.Errorf("with damage to %s, %d keys are right; gaps: %q", pattern, right, r.Gaps)
		}
		r.Close()
		if !maps.Equal(before, readUsedBytes(t, dir)) {
			t.Error("reading changed the files")
		}
	}
}

func TestRemainsNeedNoManifestAndNoIndex(t *testing.T) {
	t.Parallel()
	dir, want := closedStore(t)
	tables, _ := filepath.Glob(filepath.Join(dir, "*.sst"))
	must(t, errors.Join(os.Remove(filepath.Join(dir, "MANIFEST")), os.Truncate(tables[0], fileBytes(t, dir, "*.sst")-20)))
	for i := range 2 {
		must(t, os.Remove(redoPath(dir, i)))
	}
	r, err := ReadRemains(dir)
	must(t, err)
	defer r.Close()
	want.check(t, r, "")
}

// Badger would cut its last value log off at the bad value.
func TestAStartKeepsTheValuesAfterADamagedOne(t *testing.T) {
	t.Parallel()
	dir := filepath.Join(t.TempDir(), "store")
	s, long := open(t, dir), strings.Repeat("v", 5000)
	must(t, errors.Join(s.Write(put("k1", long), put("k2", long), put("k3", long)), s.Close()))
	overwrite(t, filepath.Join(dir, "*.vlog"), func([]byte) (int, []byte) { return 100, []byte("damage") })
	must(t, open(t, dir).Close())
	r, err := ReadRemains(dir)
	must(t, err)
	defer r.Close()
	if len(r.Unreadable) != 1 {
		t.Errorf("these are unreadable: %q", r.Unreadable)
	}
}
