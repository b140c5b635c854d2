package main

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"syscall"

	"golang.org/x/sync/errgroup"

	"example.com/kith/api/client"
	"example.com/kith/internal/peerproc"
)

func (l *lab) putsAt(site int) request {
	return func(ctx context.Context, _, _ int) error { return l.put(ctx, site, randomKey(writeKeys), value) }
}

func (l *lab) getsAt(site int) request {
	return func(ctx context.Context, _, _ int) error {
		_, err := l.get(ctx, site, key(0))
		return err
	}
}

// median records the median time of what one client does while nobody else does anything.
func (l *lab) median(ctx context.Context, work string, t *target, do request) error {
	measured, err := l.drive(ctx, 1, do)
	if err != nil {
		return fmt.Errorf("%s: %w", work, err)
	}
	l.record(work, medianMillis, measured.millis(0.5), t)
	return nil
}

// lonePuts puts at one site after another, each with its target.
func lonePuts(targets ...*target) func(*lab, context.Context) error {
	return func(l *lab, ctx context.Context) error {
		for site, t := range targets {
			if err := l.median(ctx, fmt.Sprint("a lone put at site ", site+1), t, l.putsAt(site)); err != nil {
				return err
			}
		}
		return nil
	}
}

func (l *lab) loneGets(ctx context.Context) error {
	if err := l.put(ctx, 0, key(0), value); err != nil {
		return err
	}
	if err := l.median(ctx, "a lone get at site 1", nil, l.getsAt(0)); err != nil {
		return err
	}
	return l.median(ctx, "a lone get at site 2", nil, l.getsAt(1))
}

func (l *lab) putWithOneDown(ctx context.Context) error {
	if _, err := drive(ctx, 1, l.duration, l.putsAt(0)); err != nil {
		return err
	}
	if err := syscall.Kill(l.pid(2), syscall.SIGKILL); err != nil {
		return err
	}
	return l.median(ctx, "a lone put at site 1, site 3 down", timesEtcd(1.15), l.putsAt(0))
}

func (l *lab) putMany(ctx context.Context) error {
	const work = "64 clients put at site 1"
	measured, err := l.drive(ctx, 64, l.putsAt(0))
	if err != nil {
		return err
	}
	l.record(work, medianMillis, measured.millis(0.5), timesEtcd(1.15))
	l.record(work, p99Millis, measured.millis(0.99), nil)
	return nil
}

// putUnderLoss has several clients, since the tail needs many puts.
func (l *lab) putUnderLoss(ctx context.Context) error {
	const work = "8 clients put at site 1"
	measured, err := l.drive(ctx, 8, l.putsAt(0))
	if err != nil {
		return err
	}
	l.record(work, medianMillis, measured.millis(0.5), nil)
	l.record(work, p99Millis, measured.millis(0.99), nil)
	return nil
}

// count has every site add to one counter, and judges by the site that fares worst.
func (l *lab) count(ctx context.Context) error {
	const work, clientsEach = "one counter, 4 clients at each site", 4
	loads := make([]load, l.size())
	var sites errgroup.Group
	for site := range loads {
		sites.Go(func() (err error) {
			loads[site], err = drive(ctx, clientsEach, 2*l.duration, func(ctx context.Context, _, _ int) error { return l.increment(ctx, site, "counter") })
			return err
		})
	}
	if err := sites.Wait(); err != nil {
		return err
	}
	var counts []int
	var total int
	var p99 float64
	for _, measured := range loads {
		counts, total, p99 = append(counts, len(measured.latencies)), total+len(measured.latencies), max(p99, measured.millis(0.99))
	}
	l.record(work, "round trips, p99 of the slowest site", l.inRoundTrips(p99), atMost(6))
	l.record(work, "% of the additions by the slowest site", 100*float64(slices.Min(counts))/float64(total), nil)
	l.record(work, perSecond, float64(total)/(2*l.duration).Seconds(), nil)
	got, err := l.get(ctx, 0, "counter")
	if err == nil && string(got) != strconv.Itoa(total) {
		err = fmt.Errorf("the counter is %s after %d increments", got, total)
	}
	return err
}

func (l *lab) putRelayed(ctx context.Context) error {
	peers := l.kith().peers
	err := peerproc.Await(ctx, func() error {
		members, err := peers[1].Client.Members(ctx)
		if !slices.ContainsFunc(members, func(m client.Member) bool { return m.Name == peers[2].Name && m.Path == client.PathRelayed }) {
			return errors.Join(errors.New("the firewalled sites have no relayed path"), err)
		}
		return nil
	})
	if err != nil {
		return err
	}
	return l.median(ctx, "a lone put at a relayed site", nil, l.putsAt(1))
}

func (l *lab) useWithoutReplica(ctx context.Context) error {
	site := l.size() - 1
	if err := l.put(ctx, site, key(0), value); err != nil {
		return err
	}
	if err := l.median(ctx, "a lone put", nil, l.putsAt(site)); err != nil {
		return err
	}
	return l.median(ctx, "a lone get", nil, l.getsAt(site))
}
