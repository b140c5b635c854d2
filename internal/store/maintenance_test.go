package store

import (
	"bytes"
	"errors"
	"fmt"
	"math/rand/v2"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"
)

func numbered(i int) []byte { return fmt.Appendf(nil, "k%04d", i) }

func overwrite(t *testing.T, pattern string, change func(used []byte) (at int, with []byte)) {
	t.Helper()
	files, _ := filepath.Glob(pattern)
	file, err := os.OpenFile(files[len(files)-1], os.O_RDWR, 0)
	must(t, err)
	raw := make([]byte, 1<<20)
	n, _ := file.Read(raw)
	at, with := change(bytes.TrimRight(raw[:n], "\x00"))
	_, err = file.WriteAt(with, int64(at))
	must(t, errors.Join(err, file.Close()))
}

// The newest table hides older values and deleted keys, which must not show
// through when it is damaged while the store is open.
func TestDamageWhileOpenNeverReadsAsData(t *testing.T) {
	t.Parallel()
	const keys = 300
	value := func(i, round int) []byte { return bytes.Repeat([]byte{byte(i + round)}, 3+i%50/49*2000) }
	original := filepath.Join(t.TempDir(), "store")
	for round := range 2 {
		s := open(t, original)
		var ops []Op
		for i := range keys {
			ops = append(ops, Op{Key: numbered(i), Value: value(i, round), Delete: round == 1 && i%7 == 0})
		}
		if round == 1 { // whatever the first round has left at level 0
			flush(t, s)
			must(t, s.db.compact())
		}
		must(t, s.Write(ops...))
		must(t, s.Close())
	}
	random := rand.New(rand.NewPCG(3, 4))
	for trial := range 24 {
		dir := copyUsedBytes(t, original)
		s := open(t, dir)
		if tables := s.db.Levels()[0].NumTables; tables != 1 {
			t.Fatalf("level 0 has %d tables; a compaction would replace the damaged one, or panic on it", tables)
		}
		pattern := "*.sst"
		if trial%8 == 0 {
			pattern = "*3.vlog"
		}
		overwrite(t, filepath.Join(dir, pattern), func(used []byte) (int, []byte) {
			at := len(used)/10 + random.IntN(len(used)*7/10)
			return at, []byte{used[at] ^ 1<<random.IntN(8)}
		})
		for i := range keys {
			got, found, err := s.Get(numbered(i))
			if !errors.Is(err, ErrDamaged) && (err != nil || found != (i%7 != 0) || found && !bytes.Equal(got, value(i, 1))) {
				t.Fatalf("trial %d, key %d: found %v, value %.8x, error %v", trial, i, found, got, err)
			}
		}
		if err := s.scrub(); !errors.Is(err, ErrDamaged) {
			t.Fatalf("trial %d: the scrub of a damaged %s gave %v", trial, pattern, err)
		}
		must(t, errors.Join(s.Replace(<-s.Damaged()), s.Close()))
	}
}

// This is how a compaction leaves a table that it read past damage in.
func TestKeyLostUnderGoodChecksumsIsNoticed(t *testing.T) {
	t.Parallel()
	for name, notices := range map[string]func(*Store) bool{
		"get":   func(s *Store) bool { _, _, err := s.Get([]byte("b")); return errors.Is(err, ErrDamaged) },
		"audit": func(s *Store) bool { return errors.Is(s.audit(), ErrDamaged) },
		"opening": func(s *Store) bool {
			must(t, s.Close())
			return exists(open(t, s.dir).dir + ".damaged")
		},
	} {
		s := open(t, filepath.Join(t.TempDir(), "store"))
		must(t, s.Write(put("a", "1"), put("b", "2")))
		flush(t, s)
		must(t, s.audit())
		txn := s.db.NewTransactionAt(s.db.clock.now(), true)
		must(t, errors.Join(txn.Delete([]byte("b")), txn.CommitAt(s.db.clock.now(), nil)))
		if !notices(s) {
			t.Errorf("the %s did not notice", name)
		}
	}
}

func TestConcurrentWritesAreNotTakenForDamage(t *testing.T) {
	t.Parallel()
	s := open(t, t.TempDir())
	var done atomic.Bool
	var readers sync.WaitGroup
	for _, read := range []func() error{
		func() error { _, _, err := s.Get(numbered(0)); return err },
		func() error { return s.Scan([]byte("k"), nil, func(_, _ []byte) bool { return true }) },
		s.audit,
	} {
		readers.Go(func() {
			for !done.Load() && !t.Failed() {
				if err := read(); err != nil {
					t.Error(err)
				}
			}
		})
	}
	defer readers.Wait()
	defer done.Store(true)
	random := rand.New(rand.NewPCG(5, 6))
	for range 150 {
		op := func() Op {
			return Op{Key: numbered(random.IntN(4)), Value: make([]byte, random.IntN(1200)), Delete: random.IntN(3) == 0}
		}
		must(t, s.Write(op(), op()))
		if random.IntN(2) == 0 {
			flush(t, s)
		}
	}
}

func TestDeletedValueStaysDeletedWhenItsLogIsCollected(t *testing.T) {
	t.Parallel()
	dir := filepath.Join(t.TempDir(), "store")
	s := open(t, dir)
	// Each reopening turns the memtable into a table, and begins a new log.
	reopen := func() {
		must(t, s.Close())
		s = open(t, dir)
	}
	must(t, s.Write(put("garbage", strings.Repeat("g", 1<<20)), put("k", strings.Repeat("v", 5000))))
	reopen()
	must(t, s.Write(put("garbage", "")))
	flush(t, s)
	must(t, s.Write(put("other", "")))
	reopen()
	must(t, s.db.compact()) // Badger's own compaction may come before the store lets it discard anything
	must(t, s.Write(Op{Key: []byte("k"), Delete: true}))
	flush(t, s)
	must(t, s.Write(put("other", "")))
	reopen()
	if !s.collectValueLog() { // copies k's value to the memtable
		t.Fatal("the log was not collected")
	}
	must(t, s.db.Flatten(1)) // merges the deletion with the original
	if _, found, err := s.Get([]byte("k")); found || err != nil {
		t.Fatalf("the deleted key: found %v, error %v", found, err)
	}
	must(t, s.audit())
	if s.db.keyIndex.get([]byte("k")) == 0 {
		t.Fatal("the delete marker was removed above a copy of the value")
	}
	for range 2 {
		reopen()
		must(t, s.db.Flatten(1))
	}
	must(t, s.audit())
	if _, found, err := s.Get([]byte("k")); found || err != nil || s.db.keyIndex.get([]byte("k")) != 0 {
		t.Fatalf("the stale marker: found %v, error %v, entry %x", found, err, s.db.keyIndex.get([]byte("k")))
	}
}

func waitFor(t *testing.T, condition func() bool) {
	t.Helper()
	for deadline := time.Now().Add(time.Minute); !condition(); time.Sleep(5 * time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatal("waited for a minute")
		}
	}
}

func withFree(free func() uint64) machine {
	m := thisMachine("")
	m.free = free
	return m
}

func TestReserveGrowsWithTheTables(t *testing.T) {
	t.Parallel()
	dir := t.TempDir()
	s := open(t, dir)
	must(t, errors.Join(s.Write(put("k", "v")), s.Close()))
	s, err := openOn(dir, nil, withFree(func() uint64 { return baseReserve + lowMargin }))
	must(t, err)
	defer s.Close()
	waitFor(t, func() bool { return s.Space() == Low })
}

func TestFullDiskRefusesWritesUntilSpaceReturns(t *testing.T) {
	t.Parallel()
	dir := t.TempDir()
	var free atomic.Uint64
	if _, err := openOn(dir, nil, withFree(free.Load)); err == nil || !strings.Contains(err.Error(), "free some space") {
		t.Fatalf("opening on a full disk: %v", err)
	}
	free.Store(200 << 20)
	s, err := openOn(dir, nil, withFree(free.Load))
	must(t, err)
	must(t, s.Write(put("k", "before")))

	free.Store(10 << 20)
	if err := s.Write(put("k", "refused")); !errors.Is(err, ErrFull) {
		t.Errorf("writing to a full disk: %v", err)
	}
	if got, _, err := s.Get([]byte("k")); string(got) != "before" {
		t.Errorf("reading from a full disk: %q, %v", got, err)
	}
	free.Store(200 << 20)
	waitFor(t, func() bool { return s.Space() == Roomy })
	must(t, errors.Join(s.Write(put("k", "after")), s.Close()))
}

// Badger spares a collected file for its iterators, but not for a Get.
func TestAValueThatMovesDuringAReadIsNotTakenForDamage(t *testing.T) {
	t.Parallel()
	dir := filepath.Join(t.TempDir(), "store")
	s, want := open(t, dir), strings.Repeat("v", 5000)
	must(t, errors.Join(s.Write(put("garbage", strings.Repeat("g", 1<<20)), put("k", want)), s.Close()))
	s = open(t, dir)
	must(t, s.Write(put("garbage", "")))
	flush(t, s)
	must(t, errors.Join(s.Write(put("other", "")), s.Close()))
	s = openIdle(t, dir)
	waitFor(t, func() bool { return s.db.Levels()[0].NumTables < 2 })
	snap, err := s.Snapshot()
	must(t, err)
	defer snap.Close()

	s.db.keyIndex.mu.Lock() // stops the read between the key and its value
	var reader sync.WaitGroup
	reader.Go(func() {
		if got, _, err := snap.Get([]byte("k")); err != nil || string(got) != want {
			t.Errorf("got %d bytes, %v", len(got), err)
		}
	})
	stacks := make([]byte, 1<<20)
	waitFor(t, func() bool {
		return slices.ContainsFunc(strings.Split(string(stacks[:runtime.Stack(stacks, true)]), "\n\n"), func(stack string) bool {
			return strings.Contains(stack, ".checkRead(") && strings.Contains(stack, t.Name())
		})
	})
	s.db.checkpoints.pin.Load().release() // as collect would, which needs the key index
	if err := s.db.RunValueLogGC(0.5); err != nil {
		t.Errorf("the log was not collected: %v", err)
	}
	s.db.checkpoints.pin.Store(s.db.newPin())
	s.db.keyIndex.mu.Unlock()
	reader.Wait()
}

// In the log it would fail every flush, and so every later write and opening.
func TestAKeyThatBadgerRefusesIsNotLogged(t *testing.T) {
	t.Parallel()
	dir := t.TempDir()
	s := open(t, dir)
	for _, key := range []string{"", strings.Repeat("k", 65001)} {
		if s.Write(put("k2", "v"), put(key, "v")) == nil {
			t.Errorf("a key of %d bytes was taken", len(key))
		}
	}
	must(t, errors.Join(s.Write(put("k1", "v")), s.Close()))
	model{"k1": "v"}.check(t, open(t, dir), "")
}
