package main

import (
	"context"
	"fmt"
	"math/rand/v2"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"sync/atomic"
	"time"

	"golang.org/x/sync/errgroup"
)

const (
	valueBytes = 256
	// Puts go to keys drawn from this many, and gets to the first readKeys of them.
	writeKeys, readKeys = 100_000, 5_000
	warmUp              = 500 * time.Millisecond
)

// value does not compress, and is the same in every process.
var value = func() []byte {
	raw := make([]byte, valueBytes)
	_, _ = rand.NewChaCha8([32]byte{}).Read(raw)
	return raw
}()

func key(i int) string { return "key/" + strconv.Itoa(10_000_000+i) }

func randomKey(among int) string { return key(rand.IntN(among)) }

// request is what a client does over and over. turn counts from 0.
type request func(ctx context.Context, client, turn int) error

// load is what closed-loop clients achieved.
type load struct {
	latencies []time.Duration // sorted
	elapsed   time.Duration
}

func (l load) rate() float64 { return float64(len(l.latencies)) / l.elapsed.Seconds() }

// millis returns a quantile of the latencies.
func (l load) millis(quantile float64) float64 {
	return l.latencies[int(quantile*float64(len(l.latencies)-1))].Seconds() * 1000
}

// drive runs the clients for a time, and lets their last requests finish. Any failure ends it.
func drive(ctx context.Context, clients int, d time.Duration, do request) (load, error) {
	latencies, began := make([][]time.Duration, clients), time.Now()
	group, ctx := errgroup.WithContext(ctx)
	for client := range clients {
		group.Go(func() error {
			for turn, now := 0, began; now.Sub(began) < d; turn++ {
				if err := do(ctx, client, turn); err != nil {
					return err
				}
				sent := now
				now = time.Now()
				latencies[client] = append(latencies[client], now.Sub(sent))
			}
			return nil
		})
	}
	err := group.Wait()
	l := load{slices.Concat(latencies...), time.Since(began)}
	slices.Sort(l.latencies)
	return l, err
}

// each does n things, a number of them at a time.
func each(ctx context.Context, n, clients int, do func(ctx context.Context, client, i int) error) error {
	var next atomic.Int64
	group, ctx := errgroup.WithContext(ctx)
	for client := range clients {
		group.Go(func() error {
			for i := next.Add(1); i <= int64(n); i = next.Add(1) {
				if err := do(ctx, client, int(i-1)); err != nil {
					return err
				}
			}
			return nil
		})
	}
	return group.Wait()
}

// profiled is a cluster of peers.
type profiled interface {
	canProfile() bool
	profile(ctx context.Context, d time.Duration, path string) error
}

// measure warms a load up, runs it, and records its figures. A request counts as
// the given number of operations.
func (b *bench) measure(ctx context.Context, c cluster, work string, clients, operations int, do request) error {
	ctx, cancel := context.WithTimeout(ctx, b.duration+time.Minute)
	defer cancel()
	if _, err := drive(ctx, clients, warmUp, do); err != nil {
		return fmt.Errorf("%s: %w", work, err)
	}
	var profiler errgroup.Group
	if k, ok := c.(profiled); ok && c.name() == kithName && b.profiles != "" && k.canProfile() {
		path := filepath.Join(b.profiles, strings.NewReplacer(" ", "-", ",", "").Replace(work)+".pprof")
		profiler.Go(func() error { return k.profile(ctx, b.duration, path) })
	}
	before := cpuTime(c)
	l, err := drive(ctx, clients, b.duration, do)
	used := cpuTime(c) - before
	if err != nil {
		return fmt.Errorf("%s: %w", work, err)
	}
	b.results.add(c.name(), work, perSecond, l.rate()*float64(operations))
	b.results.add(c.name(), work, medianMillis, l.millis(0.5))
	b.results.add(c.name(), work, p99Millis, l.millis(0.99))
	b.results.add(c.name(), work, cpuMicros, float64(used.Microseconds())/float64(len(l.latencies)*operations))
	return profiler.Wait()
}

// spread gives each of several clients one member.
func spread(client int) int { return client % clusterSize }
