package store

import (
	"bufio"
	"bytes"
	"flag"
	"fmt"
	"math/rand/v2"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"testing"
	"time"
)

var crashes = flag.Int("crashes", 8, "how often TestCrashesLoseNothing kills its writer")

const crashDirVariable = "KITH_TEST_CRASH_DIR"

// lastCount returns the number that the writer has got to.
func lastCount(t *testing.T, s *Store) int {
	raw, _, err := s.Get([]byte("count"))
	must(t, err)
	count, _ := strconv.Atoi(string(raw))
	return count
}

// countOps are for the tables, for the value log, and for deletes of both.
func countOps(count int) []Op {
	ops := []Op{put("count", fmt.Sprint(count))}
	for i := range 40 {
		key := fmt.Append(nil, "k", (count*7+i)%300)
		ops = append(ops, Op{Key: key, Value: bytes.Repeat([]byte{byte(count)}, 900+i%2*4000), Delete: i%13 == 0})
	}
	return ops
}

// countForEver prints each number once it is synced. It reopens the store now
// and then, since that is when most files come and go.
func countForEver(t *testing.T, dir string) {
	for {
		s, err := Open(dir, nil)
		must(t, err)
		first := lastCount(t, s) + 1
		for count := range 20 {
			must(t, s.Write(countOps(first+count)...))
			if _, err := fmt.Println(first + count); err != nil {
				return
			}
		}
		must(t, s.db.compact())
		s.collectValueLog()
		must(t, s.Close())
	}
}

// A crash must never be taken for damage, which would cost the whole store.
func TestCrashesLoseNothing(t *testing.T) {
	if dir := os.Getenv(crashDirVariable); dir != "" {
		countForEver(t, dir)
		return
	}
	dir, random := filepath.Join(t.TempDir(), "store"), rand.New(rand.NewPCG(1, 2))
	want, applied := map[string][]byte{}, 0
	for range *crashes {
		writer := exec.CommandContext(t.Context(), os.Args[0], "-test.run=^"+t.Name()+"$")
		writer.Env, writer.Stderr = append(os.Environ(), crashDirVariable+"="+dir), os.Stderr
		out, err := writer.StdoutPipe()
		must(t, err)
		must(t, writer.Start())
		synced := 0
		for lines := bufio.NewScanner(out); lines.Scan(); {
			if synced == 0 {
				time.AfterFunc(time.Duration(random.IntN(150_000))*time.Microsecond, func() { _ = writer.Process.Kill() })
			}
			if synced, err = strconv.Atoi(lines.Text()); err != nil {
				t.Errorf("the writer said: %s", lines.Text())
			}
		}
		_ = writer.Wait() // it was killed

		s := open(t, dir)
		count := lastCount(t, s)
		if synced == 0 || count < synced || exists(dir+".damaged") {
			t.Fatalf("the store has %d writes of %d; set aside: %v", count, synced, exists(dir+".damaged"))
		}
		for ; applied < count; applied++ {
			for _, op := range countOps(applied + 1) {
				want[string(op.Key)] = op.Value
				if op.Delete {
					want[string(op.Key)] = nil
				}
			}
		}
		for key, value := range want {
			if got, _, err := s.Get([]byte(key)); err != nil || !bytes.Equal(got, value) {
				t.Fatalf("after %d writes, %s has %d bytes and not %d: %v", count, key, len(got), len(value), err)
			}
		}
		must(t, s.Close())
	}
}
