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

	"google.golang.org/protobuf/proto"

	"example.com/kith/internal/store/storepb"
)

func open(t *testing.T, dir string) *Store {
	t.Helper()
	s, err := Open(dir, nil)
	must(t, err)
	t.Cleanup(func() { _ = s.Close() })
	return s
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// flush moves the store's log to Badger.
func flush(t *testing.T, s *Store) {
	t.Helper()
	s.writer <- struct{}{} // maintenance flushes too
	defer func() { <-s.writer }()
	must(t, s.db.flush())
}

func put(key, value string) Op { return Op{Key: []byte(key), Value: []byte(value)} }

func collect(t *testing.T, scan func(prefix, from []byte, visit func(k, v []byte) bool) error, prefix, from string) []string {
	t.Helper()
	var got []string
	must(t, scan([]byte(prefix), []byte(from), func(k, v []byte) bool {
		got = append(got, fmt.Sprintf("%s=%s", k, v))
		return true
	}))
	return got
}

func TestWritesSurviveReopening(t *testing.T) {
	dir := t.TempDir()
	s := open(t, dir)
	must(t, s.Write(put("a/1", "x"), put("a/2", ""), put("a/3", "z"), put("b/1", "other")))
	must(t, s.Write(Op{Key: []byte("a/1"), Delete: true}))
	must(t, s.Close())

	s = open(t, dir)
	if got := collect(t, s.Scan, "a/", ""); !slices.Equal(got, []string{"a/2=", "a/3=z"}) {
		t.Errorf("scan = %q", got)
	}
	if got := collect(t, s.Scan, "a/", "a/3"); !slices.Equal(got, []string{"a/3=z"}) {
		t.Errorf("scan from a/3 = %q", got)
	}
	if s.Boots() != 2 {
		t.Errorf("boots = %d, want 2", s.Boots())
	}
}

func TestSnapshotIgnoresLaterWrites(t *testing.T) {
	s := open(t, t.TempDir())
	must(t, s.Write(put("k/a", "old")))
	snap, err := s.Snapshot()
	must(t, err)
	defer snap.Close()
	must(t, s.Write(put("k/a", "new"), put("k/b", "new")))
	if got := collect(t, snap.Scan, "k/", ""); !slices.Equal(got, []string{"k/a=old"}) {
		t.Errorf("snapshot = %q", got)
	}
}

func TestLargestTransactionFits(t *testing.T) {
	var ops []Op
	for i := range 1000 {
		name := fmt.Sprintf("%01100d", i)
		ops = append(ops, put("o"+name, strings.Repeat("v", valueThreshold-5)), put("x"+name, ""))
	}
	s := open(t, t.TempDir())
	intent := put("intent", strings.Repeat("v", MaxValueBytes))
	must(t, s.WriteAll([][]Op{{intent}, ops, ops}))
	if got, _, err := s.Get(intent.Key); err != nil || !bytes.Equal(got, intent.Value) {
		t.Errorf("the largest value reads as %d bytes, %v", len(got), err)
	}
}

func TestNewerFormatIsRefused(t *testing.T) {
	dir := t.TempDir()
	s := open(t, dir)
	header, err := proto.Marshal(&storepb.Header{Format: latestFormat + 1})
	must(t, err)
	must(t, s.Write(Op{Key: headerKey, Value: header}))
	must(t, s.Close())
	if _, err := Open(dir, nil); err == nil || !strings.Contains(err.Error(), "run a newer peer") {
		t.Fatalf("Open = %v", err)
	}
}

func TestSecondOpeningLeavesTheFirstAlone(t *testing.T) {
	dir := filepath.Join(t.TempDir(), "store")
	s := open(t, dir)
	if _, err := Open(dir, nil); err == nil || !strings.Contains(err.Error(), "another process") {
		t.Fatalf("Open = %v", err)
	}
	must(t, s.Write(put("k", "v")))
	if exists(dir + ".damaged") {
		t.Error("a store in use was set aside")
	}
}

// Whatever is damaged, each key reads as it was written, or the damage is
// reported and the store starts anew.
func TestDamageNeverReadsAsData(t *testing.T) {
	value := func(i int) []byte { return bytes.Repeat([]byte{byte(i)}, 100+i%3*1000) }
	original := filepath.Join(t.TempDir(), "store")
	for half := range 2 { // the first half lands in a table, the second stays in the two logs
		s := open(t, original)
		for i := half * 50; i < half*50+50; i++ {
			must(t, s.Write(Op{Key: fmt.Append(nil, "k", i), Value: value(i)}))
			if i == 74 {
				flush(t, s)
			}
		}
		if half == 0 {
			must(t, s.Close())
		}
	}
	random := rand.New(rand.NewPCG(1, 2))
	for _, pattern := range []string{"*.sst", "*.mem", "*1.vlog", "REDO1"} {
		for trial := range 3 {
			t.Run(fmt.Sprint(pattern, trial), func(t *testing.T) {
				dir := copyUsedBytes(t, original)
				files, _ := filepath.Glob(filepath.Join(dir, pattern))
				raw, err := os.ReadFile(files[0])
				must(t, err)
				used := len(bytes.TrimRight(raw, "\x00"))
				copy(raw[used/4+random.IntN(used/2):], "damage")
				must(t, os.WriteFile(files[0], raw, 0o600))

				s := open(t, dir)
				for i := range 100 {
					got, found, err := s.Get(fmt.Append(nil, "k", i))
					if errors.Is(err, ErrDamaged) {
						must(t, s.Replace(<-s.Damaged()))
					} else if found && !bytes.Equal(got, value(i)) || found == exists(dir+".damaged") {
						t.Fatalf("key %d: found %v, %d bytes, error %v", i, found, len(got), err)
					}
				}
				if !exists(dir + ".damaged") {
					t.Error("the damage went unnoticed")
				}
				if s.Boots() != 3 {
					t.Errorf("boots = %d, want 3", s.Boots())
				}
			})
		}
	}
}

// copyUsedBytes copies an open store as a crash would leave it, without the
// unused tails of its sparse files. Badger flushes and compacts in the background,
// so the files are read until two readings agree.
func copyUsedBytes(t *testing.T, from string) string {
	var files map[string]string
	waitFor(t, func() bool {
		before := files
		files = readUsedBytes(t, from)
		return files != nil && maps.Equal(before, files)
	})
	dir := filepath.Join(t.TempDir(), "store")
	must(t, os.Mkdir(dir, 0o700))
	for name, raw := range files {
		must(t, os.WriteFile(filepath.Join(dir, name), []byte(raw), 0o600))
	}
	return dir
}

// readUsedBytes returns nil if a file went away meanwhile.
func readUsedBytes(t *testing.T, dir string) map[string]string {
	entries, err := os.ReadDir(dir)
	must(t, err)
	files, raw := map[string]string{}, make([]byte, 1<<20)
	for _, entry := range entries {
		file, err := os.Open(filepath.Join(dir, entry.Name()))
		if errors.Is(err, os.ErrNotExist) {
			return nil
		}
		must(t, err)
		n, _ := file.Read(raw)
		files[entry.Name()] = string(raw[:n])
		must(t, file.Close())
	}
	return files
}

func TestSpaceLevels(t *testing.T) {
	for _, c := range []struct {
		freeMiB, tablesMiB uint64
		want               Space
	}{{0, 0, Full}, {63, 0, Full}, {100, 0, Low}, {128, 0, Roomy}, {128, 200, Full}, {400, 1 << 20, Roomy}} {
		if got := spaceLevel(c.freeMiB<<20, c.tablesMiB<<20); got != c.want {
			t.Errorf("%d MiB free beside %d MiB of tables: level %d, want %d", c.freeMiB, c.tablesMiB, got, c.want)
		}
	}
}
