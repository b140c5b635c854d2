package main

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"sync/atomic"
	"syscall"
	"time"
)

const (
	putAlone  = "Put, 1 client"
	putMany   = "Put, 64 clients"
	getMany   = "Get, 64 clients"
	counting  = "One counter, 16 clients"
	killed    = "One member killed"
	frozen    = "One member frozen"
	oneDown   = "Put, 64 clients, one member down"
	footprint = "Largest member"
)

// compare runs the same loads against both systems.
func (b *bench) compare(ctx context.Context) error {
	works := []struct {
		name string
		run  func(context.Context, cluster) error
	}{{"put1", b.putAlone}, {"put64", b.putMany}, {"get64", b.getMany}, {"counter", b.count}, {"client", b.goClient}, {"failures", b.failures}}
	return b.alternate(ctx, func(ctx context.Context, c cluster) error {
		if c.name() == bareName {
			return b.putsAndGets(ctx, c)
		}
		b.results.add(c.name(), footprint, idleMiB, memory(c, "VmRSS"))
		for _, work := range works {
			if !slices.Contains(b.works, work.name) {
				continue
			}
			if err := work.run(ctx, c); err != nil {
				return err
			}
		}
		b.results.add(c.name(), footprint, peakMiB, memory(c, "VmHWM"))
		return nil
	})
}

func (b *bench) putsAndGets(ctx context.Context, c cluster) (err error) {
	if slices.Contains(b.works, "put64") {
		err = b.putMany(ctx, c)
	}
	if err == nil && slices.Contains(b.works, "get64") {
		err = b.getMany(ctx, c)
	}
	return err
}

// putAlone has its one client go round the members.
func (b *bench) putAlone(ctx context.Context, c cluster) error {
	return b.measure(ctx, c, putAlone, 1, 1, func(ctx context.Context, _, turn int) error {
		return c.put(ctx, spread(turn), randomKey(writeKeys), value)
	})
}

func (b *bench) putMany(ctx context.Context, c cluster) error {
	return b.measure(ctx, c, putMany, 64, 1, puts(c, writeKeys))
}

func puts(c cluster, keys int) request {
	return func(ctx context.Context, client, _ int) error {
		return c.put(ctx, spread(client), randomKey(keys), value)
	}
}

func gets(c cluster, keys int) request {
	return func(ctx context.Context, client, _ int) error {
		got, err := c.get(ctx, spread(client), randomKey(keys))
		if err == nil && !bytes.Equal(got, value) {
			err = errors.New("a get returned another value than was put")
		}
		return err
	}
}

func putReadKeys(ctx context.Context, c cluster) error {
	return each(ctx, readKeys, 64, func(ctx context.Context, client, i int) error { return c.put(ctx, spread(client), key(i), value) })
}

func (b *bench) getMany(ctx context.Context, c cluster) error {
	if err := putReadKeys(ctx, c); err != nil {
		return err
	}
	return b.measure(ctx, c, getMany, 64, 1, gets(c, readKeys))
}

func (b *bench) count(ctx context.Context, c cluster) error {
	var added atomic.Int64
	err := b.measure(ctx, c, counting, 16, 1, func(ctx context.Context, client, _ int) error {
		added.Add(1)
		return c.increment(ctx, spread(client), "counter")
	})
	if err != nil {
		return err
	}
	got, err := c.get(ctx, 0, "counter")
	if want := strconv.FormatInt(added.Load(), 10); err == nil && string(got) != want {
		err = fmt.Errorf("the counter is %s after %s increments", got, want)
	}
	return err
}

// failures freezes a member and lets it go on, and then kills one.
func (b *bench) failures(ctx context.Context, c cluster) error {
	ctx, cancel := context.WithTimeout(ctx, b.duration+2*time.Minute)
	defer cancel()
	victim, err := b.longestWait(ctx, c, frozen, syscall.SIGSTOP)
	if err = errors.Join(err, syscall.Kill(c.pid(victim), syscall.SIGCONT)); err != nil {
		return err
	}
	// Writing through all three again shows that the cluster is whole.
	if _, err := drive(ctx, clusterSize, 2*time.Second, retrying(puts(c, writeKeys))); err != nil {
		return err
	}
	if victim, err = b.longestWait(ctx, c, killed, syscall.SIGKILL); err != nil {
		return err
	}
	return b.measure(ctx, c, oneDown, 64, 1, putsBeside(c, victim))
}

func putsBeside(c cluster, victim int) request {
	return func(ctx context.Context, client, _ int) error {
		return c.put(ctx, (victim+1+client%2)%clusterSize, randomKey(writeKeys), value)
	}
}

// retrying gives up on an attempt early. etcd would hold a request that it has
// passed to a dead leader for seven seconds, long after it has a new one.
func retrying(do request) request {
	const attempt = 250 * time.Millisecond
	return func(ctx context.Context, client, turn int) error {
		for ctx.Err() == nil {
			limited, cancel := context.WithTimeout(ctx, attempt)
			err := do(limited, client, turn)
			if cancel(); err == nil {
				return nil
			}
		}
		return ctx.Err()
	}
}

// longestWait signals a member while eight clients write through the other two.
func (b *bench) longestWait(ctx context.Context, c cluster, work string, signal syscall.Signal) (victim int, err error) {
	const before, after = 500 * time.Millisecond, 4 * time.Second
	if victim, err = c.victim(ctx); err != nil {
		return 0, err
	}
	sent := make(chan error, 1)
	time.AfterFunc(before, func() { sent <- syscall.Kill(c.pid(victim), signal) })
	l, err := drive(ctx, 8, before+after, retrying(putsBeside(c, victim)))
	if err = errors.Join(err, <-sent); err != nil {
		return victim, fmt.Errorf("%s: %w", work, err)
	}
	b.results.add(c.name(), work, waitMillis, l.millis(1))
	return victim, nil
}
