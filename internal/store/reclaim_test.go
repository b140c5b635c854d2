package store

import (
	"bytes"
	"fmt"
	"math"
	"os"
	"path/filepath"
	"testing"
)

func fileBytes(t *testing.T, dir, pattern string) (size int64) {
	paths, _ := filepath.Glob(filepath.Join(dir, pattern))
	for _, path := range paths {
		info, err := os.Stat(path)
		must(t, err)
		size += info.Size()
	}
	return size
}

func TestQuietStoreGivesBackWhatWasDeleted(t *testing.T) {
	for pattern, valueBytes := range map[string]int{"000001.vlog": 1 << 20, "*.sst": 900} {
		t.Run(pattern, func(t *testing.T) {
			dir := filepath.Join(t.TempDir(), "store")
			s, value := open(t, dir), bytes.Repeat([]byte("v"), valueBytes)
			var puts, deletes [][]Op
			for i := range 20 << 20 / valueBytes {
				key := fmt.Append(nil, "k", i)
				puts, deletes = append(puts, []Op{{Key: key, Value: value}}), append(deletes, []Op{{Key: key, Delete: true}})
			}
			must(t, s.WriteAll(puts))
			must(t, s.Close())
			s = open(t, dir)
			s.workers.Stop() // the test does the maintenance
			s.workers.Wait()
			s.closing = nil
			snapshot, err := s.Snapshot()
			must(t, err)
			must(t, s.WriteAll(deletes[1:]))
			r := reclaimer{store: s}
			reclaim := func() int64 {
				for range 2 {
					must(t, r.look())
					s.collectValueLog()
				}
				return fileBytes(t, dir, pattern)
			}

			reclaim()
			if got, _, err := snapshot.Get([]byte("k1")); err != nil || !bytes.Equal(got, value) {
				t.Fatalf("a snapshot has %d bytes of a deleted value: %v", len(got), err)
			}
			snapshot.Close()
			if left := reclaim(); left > 2<<20 {
				t.Errorf("%d MiB are left", left>>20)
			}
			must(t, s.audit())
			must(t, s.Close())
			s = open(t, dir)
			kept, _, err := s.Get([]byte("k0"))
			if _, found, _ := s.Get([]byte("k1")); found || err != nil || !bytes.Equal(kept, value) {
				t.Errorf("the kept value has %d bytes, %v; the deleted one is found: %v", len(kept), err, found)
			}
		})
	}
}

func TestCompactionDisturbsNobody(t *testing.T) {
	s := open(t, filepath.Join(t.TempDir(), "store"))
	done := make(chan struct{})
	go func() {
		defer close(done)
		for i := range 20 {
			value := bytes.Repeat([]byte{byte(i)}, turnBytes) // which starts a flush
			err := s.Write(Op{Key: []byte("k"), Value: value})
			if got, _, readErr := s.Get([]byte("k")); err != nil || readErr != nil || !bytes.Equal(got, value) {
				t.Errorf("write %d: %v, and reading it: %v", i, err, readErr)
			}
		}
	}()
	for running := true; running; {
		must(t, s.db.compact())
		select {
		case <-done:
			running = false
		default:
		}
	}
	must(t, s.scrub())
}

func TestDecoyLeftByACrashIsNotDamage(t *testing.T) {
	dir := filepath.Join(t.TempDir(), "store")
	s := open(t, dir)
	txn := s.db.NewTransactionAt(math.MaxUint64, true)
	must(t, txn.Set(decoyKey, nil))
	must(t, txn.CommitAt(s.db.clock.now(), nil))
	must(t, s.Close())
	s = open(t, dir)
	must(t, s.Scan(nil, nil, func(_, _ []byte) bool { return true }))
	if exists(dir + ".damaged") {
		t.Error("the store was set aside")
	}
}
