package main

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"syscall"
	"time"
)

const (
	killedAfar = "One replica killed, writers on peers with none"
	// promptMillis is the longest wait with which such a failover counts as prompt.
	promptMillis = 150
)

// failover kills each replica in turn, in a new cluster each time.
func (b *bench) failover(ctx context.Context) error {
	var waits []float64
	for run := range b.kills {
		err := b.withCluster(ctx, kithName, layout{processes: clusterSize + 2, replicas: clusterSize}, func(ctx context.Context, c cluster) error {
			wait, err := waitWithoutReplica(ctx, c, spread(run))
			waits = append(waits, wait)
			return err
		})
		if err != nil {
			return err
		}
		b.results.add(kithName, killedAfar, waitMillis, waits[run])
	}
	prompt := len(slices.DeleteFunc(waits, func(wait float64) bool { return wait >= promptMillis }))
	b.results.addWithTarget(kithName, killedAfar, fmt.Sprintf("%% of runs under %d ms", promptMillis), 100*float64(prompt)/float64(b.kills), atLeast(97))
	return nil
}

// waitWithoutReplica returns the longest that a write took, in milliseconds. Each peer
// without a replica has one client that puts and one that adds to a shared counter.
func waitWithoutReplica(ctx context.Context, c cluster, victim int) (float64, error) {
	const clients, before, after = 4, 200 * time.Millisecond, 400 * time.Millisecond
	write := func(ctx context.Context, client, _ int) error {
		member := clusterSize + client%2
		if client < 2 {
			return c.increment(ctx, member, "counter")
		}
		return c.put(ctx, member, randomKey(writeKeys), value)
	}
	if _, err := drive(ctx, clients, before, write); err != nil {
		return 0, err
	}
	sent := make(chan error, 1)
	time.AfterFunc(before, func() { sent <- syscall.Kill(c.pid(victim), syscall.SIGKILL) })
	l, err := drive(ctx, clients, before+after, write)
	if err = errors.Join(err, <-sent); err != nil {
		return 0, err
	}
	return l.millis(1), nil
}
