//go:build unix

package kith

import (
	"bytes"
	"context"
	"crypto/rand"
	"fmt"
	"io"
	"io/fs"
	"log/slog"
	"path/filepath"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"example.com/kith/api/client"
)

// trio is three nodes in this process, each with a replica of the main group.
type trio struct {
	b        *testing.B
	configs  [3]Config
	nodes    [3]*Node
	caughtUp chan struct{} // signalled by the last node's log
	// These shape the puts.
	valueBytes int
	withIDs    bool
}

func startTrio(b *testing.B) *trio {
	t := &trio{b: b, valueBytes: 256, caughtUp: make(chan struct{}, 1)}
	for i := range t.configs {
		t.configs[i] = Config{
			DataDir: b.TempDir(), Name: fmt.Sprint("p", i), Listen: []string{"/ip4/127.0.0.1/tcp/0"},
			Logger: slog.New(slog.DiscardHandler),
		}
	}
	t.configs[2].Logger = slog.New(slog.NewTextHandler(t, nil))
	_, err := Init(t.configs[0].DataDir)
	t.must(err)
	t.start(0)
	for i := 1; i < len(t.nodes); i++ {
		t.configs[i].Token, err = t.nodes[0].Client().Invite(b.Context(), client.Invitation{})
		t.must(err)
		t.start(i)
	}
	for deadline := time.Now().Add(2 * time.Minute); time.Now().Before(deadline); time.Sleep(100 * time.Millisecond) {
		if group, _ := t.nodes[0].Client().Group(b.Context(), "main"); len(group.Members) == len(t.nodes) {
			return t
		}
	}
	b.Fatal("the group has not grown to three")
	return nil
}

func (t *trio) Write(line []byte) (int, error) {
	if bytes.Contains(line, []byte("a replica has caught up")) && len(t.caughtUp) == 0 {
		t.caughtUp <- struct{}{}
	}
	return len(line), nil
}

func (t *trio) must(err error) {
	t.b.Helper()
	if err != nil {
		t.b.Fatal(err)
	}
}

func (t *trio) start(i int) {
	node, err := Start(t.b.Context(), t.configs[i])
	t.must(err)
	t.nodes[i], t.configs[i].Token = node, ""
	t.b.Cleanup(func() { _ = node.Close() })
}

// overwrite makes so many puts, round the given number of keys.
func (t *trio) overwrite(puts, keys int) {
	const writers = 500
	ctx, fail := context.WithCancelCause(t.b.Context())
	defer fail(nil)
	var next atomic.Int64
	var running sync.WaitGroup
	for range writers {
		running.Go(func() {
			for i := int(next.Add(1)); i <= puts && ctx.Err() == nil; i = int(next.Add(1)) {
				limited, cancel := context.WithTimeout(ctx, 5*time.Minute)
				var opts []client.Option
				if t.withIDs {
					opts = append(opts, client.RequestID(rand.Text()))
				}
				_, err := t.nodes[0].Client().Put(limited, fmt.Sprint("key/", i%keys), fmt.Appendf(nil, "%*d", t.valueBytes, i), opts...)
				if cancel(); err != nil {
					fail(err)
				}
			}
		})
	}
	running.Wait()
	t.must(context.Cause(ctx))
}

// allocatedMiB counts blocks, since Badger's logs are sparse.
func allocatedMiB(dir string) (mib float64) {
	_ = filepath.Walk(dir, func(_ string, info fs.FileInfo, err error) error {
		if err == nil { // a compaction may have removed the file
			mib += float64(info.Sys().(*syscall.Stat_t).Blocks) * 512 / (1 << 20)
		}
		return nil
	})
	return mib
}

// BenchmarkOverwrites reports the most that a replica's files take in each
// quarter of b.N overwrites of 1,000 keys. Run it with -benchtime 1000000x.
func BenchmarkOverwrites(b *testing.B) {
	for _, c := range []struct {
		name          string
		valueBytes    int
		down, withIDs bool
	}{{"all_up", 256, false, false}, {"one_down", 256, true, false}, {"4KiB_one_down", 4096, true, false}, {"request_ids", 256, false, true}} {
		b.Run(c.name, func(b *testing.B) {
			t := startTrio(b)
			if t.valueBytes, t.withIDs = c.valueBytes, c.withIDs; c.down {
				t.must(t.nodes[2].Close())
			}
			const samples = 25
			var peaks [4]float64
			b.ResetTimer()
			for quarter := range peaks {
				for range samples {
					t.overwrite(b.N/len(peaks)/samples, 1000)
					peaks[quarter] = max(peaks[quarter], allocatedMiB(t.configs[0].DataDir), allocatedMiB(t.configs[1].DataDir))
				}
				b.ReportMetric(peaks[quarter], fmt.Sprintf("MiB-q%d", quarter+1))
			}
			b.StopTimer()
			b.ReportMetric(peaks[3]/peaks[1], "q4/q2")
		})
	}
}

func processorTime() time.Duration {
	var usage syscall.Rusage
	_ = syscall.Getrusage(syscall.RUSAGE_SELF, &usage)
	return time.Duration(usage.Utime.Nano() + usage.Stime.Nano())
}

// BenchmarkCatchUp times a replica from the end of its node's start until it has
// what it missed. The processor time is that of all three. Run it with -benchtime 1x.
func BenchmarkCatchUp(b *testing.B) {
	// In this time the floor passes the last write, and its garbage is deleted.
	const quiet = 35 * time.Second
	t, objects := startTrio(b), 0
	for _, c := range []struct{ objects, missed int }{{10_000, 1000}, {100_000, 1000}, {100_000, 10_000}, {100_000, 100_000}} {
		b.Run(fmt.Sprintf("objects=%d/missed=%d", c.objects, c.missed), func(run *testing.B) {
			if objects != c.objects {
				objects = c.objects
				t.overwrite(objects, objects)
				time.Sleep(quiet)
			}
			var spent, starting time.Duration
			for run.Loop() {
				run.StopTimer()
				t.must(t.nodes[2].Close())
				t.overwrite(c.missed, objects)
				time.Sleep(quiet)
				t.caughtUp = make(chan struct{}, 1)
				stopped := processorTime()
				t.start(2)
				before := processorTime()
				starting += before - stopped
				run.StartTimer()
				select {
				case <-t.caughtUp:
				case <-time.After(10 * time.Minute):
					run.Fatal("it has not caught up")
				}
				spent += processorTime() - before
			}
			run.ReportMetric(float64(spent.Milliseconds())/float64(run.N), "cpu-ms/op")
			run.ReportMetric(float64(starting.Milliseconds())/float64(run.N), "start-cpu-ms/op")
		})
	}
}

// BenchmarkBackupUnderLoad saves 100,000 objects while 500 writers overwrite them.
// It reports the slowest of another writer's puts during the backups, and during
// as long a time after them.
func BenchmarkBackupUnderLoad(b *testing.B) {
	const objects = 100_000
	t := startTrio(b)
	t.overwrite(objects, objects)
	var stopped atomic.Bool
	var slowest atomic.Int64
	var load sync.WaitGroup
	defer load.Wait()
	defer stopped.Store(true)
	load.Go(func() {
		for !stopped.Load() {
			t.overwrite(10_000, objects)
		}
	})
	load.Go(func() {
		for !stopped.Load() {
			began := time.Now()
			if _, err := t.nodes[1].Client().Put(b.Context(), "key/0", nil); err != nil {
				b.Error(err)
			}
			slowest.Store(max(slowest.Load(), time.Since(began).Milliseconds()))
		}
	})
	for b.Loop() {
		summary, err := t.nodes[0].Client().Backup(b.Context(), "main", io.Discard)
		if t.must(err); summary.Objects != objects {
			b.Fatalf("saved %+v", summary)
		}
	}
	b.ReportMetric(float64(slowest.Swap(0)), "slowest-put-ms")
	time.Sleep(b.Elapsed())
	b.ReportMetric(float64(slowest.Load()), "slowest-put-after-ms")
}
