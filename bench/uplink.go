package main

import (
	"bytes"
	"context"
	"crypto/rand"
	"fmt"
	"io"
	"net/http"
	"sync/atomic"
	"time"

	"golang.org/x/sync/errgroup"

	"example.com/kith/api"
	"example.com/kith/api/client"
	"example.com/kith/internal/netlab"
)

const (
	seconds    = "seconds"
	times      = "times"
	ofTheLink  = "of the link"
	megabits   = "Mbit/s"
	suspicions = "suspicions"
)

func behindUplink(name string, millis int, megabits int64, queue time.Duration) shape {
	return shape{name: name, millis: allApart(3, millis), uplink: netlab.Uplink{BitsPerSecond: megabits * 1e6, Queue: queue}}
}

var (
	slowUplink = behindUplink("10 Mbit/s, 40 ms", 40, 10, 250*time.Millisecond)
	fastUplink = behindUplink("200 Mbit/s, 10 ms", 10, 200, 50*time.Millisecond)
	longLink   = behindUplink("50 Mbit/s, 200 ms", 200, 50, 200*time.Millisecond)
)

// withOutsider adds a site that holds no replica.
func (s shape) withOutsider() shape {
	s.name, s.replicas, s.millis = s.name+", no replica", len(s.millis), allApart(len(s.millis)+1, s.millis[0][1])
	return s
}

func randomBytes(n int) []byte {
	raw := make([]byte, n)
	_, _ = rand.Read(raw) // it cannot fail
	return raw
}

// putLarge writes the largest value, and the largest transaction, with no deadline of its
// own. Each must leave the first site once for each other replica.
func (l *lab) putLarge(ctx context.Context) error {
	c, largest := l.kith().peers[0].Client, randomBytes(api.MaxValueBytes)
	txn := new(client.Txn)
	for i := range api.MaxTxnBytes / api.MaxValueBytes {
		txn.Put(fmt.Sprint("part", i), largest[:len(largest)-1024])
	}
	for _, w := range []struct {
		name  string
		bytes int
		write func(context.Context) error
	}{
		{"a put of 3 MiB", 3 << 20, func(ctx context.Context) error { _, err := c.Put(ctx, "three", largest[:3<<20]); return err }},
		{"a put of 4 MiB", 4 << 20, func(ctx context.Context) error { _, err := c.Put(ctx, "four", largest); return err }},
		{"a transaction of 16 MiB", api.MaxTxnBytes, func(ctx context.Context) error { _, err := c.Txn(ctx, txn); return err }},
	} {
		if err := l.countCopies(w.name, w.bytes*(len(l.hosts)-1), func() error { return w.write(context.WithoutCancel(ctx)) }); err != nil {
			return err
		}
	}
	return nil
}

// useLargeWithoutReplica writes and reads the largest value at the last site.
func (l *lab) useLargeWithoutReplica(ctx context.Context) error {
	c, largest := l.kith().peers[len(l.hosts)-1].Client, randomBytes(api.MaxValueBytes)
	err := l.countCopies("a put of 4 MiB", l.shape.replicas*len(largest), func() error {
		_, err := c.Put(context.WithoutCancel(ctx), "four", largest)
		return err
	})
	if err != nil {
		return err
	}
	return l.countCopies("a get of 4 MiB", len(largest), func() error {
		_, err := c.Get(context.WithoutCancel(ctx), "four")
		return err
	})
}

// countCopies times some work, and compares what all sites sent with the bytes that it needs.
func (l *lab) countCopies(work string, needed int, do func() error) error {
	before, began := l.sentByAll(), time.Now()
	if err := do(); err != nil {
		return fmt.Errorf("%s: %w", work, err)
	}
	l.record(work, seconds, time.Since(began).Seconds(), nil)
	l.awaitQuiet()
	l.record(work+", bytes sent against those needed", times, float64(l.sentByAll()-before)/float64(needed), atMost(1.2))
	return nil
}

// putBesideCopy puts at the first two sites while the third, which was away, catches up from them.
func (l *lab) putBesideCopy(ctx context.Context) error {
	const missed = 12
	k, block := l.kith(), randomBytes(1<<20)
	puts := func(ctx context.Context, site, turn int) error { return l.putsAt(site)(ctx, site, turn) }
	alone, err := l.drive(ctx, 2, puts)
	if err != nil {
		return err
	}
	k.peers[2].Kill()
	l.hosts[0].SetUplink(netlab.Uplink{})
	if err := each(ctx, missed, 1, func(ctx context.Context, _, i int) error { return l.put(ctx, 0, fmt.Sprint("missed", i), block) }); err != nil {
		return err
	}
	l.hosts[0].SetUplink(l.shape.uplink)
	before := l.sentByAll()
	if err := k.run(ctx, 2); err != nil {
		return err
	}
	for l.sentByAll()-before < 1<<20 && ctx.Err() == nil {
		time.Sleep(100 * time.Millisecond)
	}
	beside, err := drive(ctx, 2, 5*l.duration, puts)
	if err != nil {
		return err
	}
	l.awaitQuiet()
	l.record("a small put beside a copy, 90th percentile, against one alone", times, beside.millis(0.9)/alone.millis(0.9), atMost(2))
	l.record("a small put beside a copy", waitMillis, beside.millis(1), atMost(1000))
	l.record("a copy, bytes sent against those needed", times, float64(l.sentByAll()-before)/(missed<<20), atMost(1.2))
	return nil
}

func (l *lab) sentByAll() (total int64) {
	for _, h := range l.hosts {
		total += h.Traffic().Bytes
	}
	return total
}

func (l *lab) awaitQuiet() {
	for before, tries := int64(0), 0; l.sentByAll()-before > 32<<10 && tries < 60; tries++ {
		before = l.sentByAll()
		time.Sleep(time.Second)
	}
}

// bulk moves bytes out of the first site until ctx ends, and counts them as they arrive.
type bulk func(ctx context.Context, moved *atomic.Int64) error

// downloads serves an endless page at the first site, and returns how another site
// fetches it: through a forward, and directly.
func (l *lab) downloads(ctx context.Context, site int) (forwarded, direct bulk, stop func(), err error) {
	block, name := randomBytes(64<<10), fmt.Sprint("endless", site)
	port, withdraw, err := l.offer(ctx, 0, name, http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		for err := error(nil); err == nil; {
			_, err = w.Write(block)
		}
	}))
	if err != nil {
		return nil, nil, nil, err
	}
	address, end, err := l.forwardTo(ctx, site, name)
	if err != nil {
		withdraw()
		return nil, nil, nil, err
	}
	from := func(address string) bulk {
		return func(ctx context.Context, moved *atomic.Int64) error {
			conn, err := l.hosts[site].DialContext(ctx, "tcp4", address)
			if err != nil {
				return err
			}
			defer context.AfterFunc(ctx, func() { _ = conn.Close() })()
			_, err = io.WriteString(conn, "GET / HTTP/1.0\r\n\r\n")
			for buffer := make([]byte, 64<<10); err == nil; {
				var n int
				n, err = conn.Read(buffer)
				moved.Add(int64(n))
			}
			return err
		}
	}
	return from(address), from(fmt.Sprintf("%s:%d", l.hosts[0].IP, port)), func() { end(); withdraw() }, nil
}

// during runs work while bulk traffic flows, and returns its rate in Mbit/s.
func during(ctx context.Context, count func() int64, work func() error, flows ...bulk) (float64, error) {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	var moved atomic.Int64
	var flowing errgroup.Group
	for _, flow := range flows {
		flowing.Go(func() error {
			if err := flow(ctx, &moved); ctx.Err() == nil {
				return fmt.Errorf("the bulk transfer ended: %w", err)
			}
			return nil
		})
	}
	if count == nil {
		count = moved.Load
	}
	before, began := count(), time.Now()
	err := work()
	rate := float64(count()-before) * 8 / 1e6 / time.Since(began).Seconds()
	cancel()
	if failed := flowing.Wait(); failed != nil {
		return 0, failed
	}
	return rate, err
}

// putBesideBulk has small puts at the first site share its uplink with each kind of bulk traffic.
func (l *lab) putBesideBulk(ctx context.Context) error {
	alone, err := l.drive(ctx, 1, l.putsAt(0))
	if err != nil {
		return err
	}
	l.record("a small put alone", medianMillis, alone.millis(0.5), nil)
	var forwards []bulk
	for _, site := range []int{1, 2} {
		forward, _, stop, err := l.downloads(ctx, site)
		if err != nil {
			return err
		}
		defer stop()
		forwards = append(forwards, forward)
	}
	c, block := l.kith().peers[0].Client, randomBytes(64<<20)
	upload := func(ctx context.Context, _ *atomic.Int64) error {
		_, err := c.Upload(ctx, "huge", bytes.NewReader(block))
		return err
	}
	largePuts := func(ctx context.Context, _ *atomic.Int64) (err error) {
		for i := 0; err == nil; i++ {
			_, err = c.Put(ctx, fmt.Sprint("large", i), block[:1<<20])
		}
		return err
	}
	// What replicas receive cannot be counted from outside, so it is counted at the uplink, less the headers.
	atUplink := func() int64 { return l.hosts[0].Traffic().Bytes * 93 / 100 }
	suspected, stop := l.countSuspicions(ctx)
	defer stop()
	for _, b := range []struct {
		name  string
		count func() int64
		flows []bulk
	}{
		{"a forward", nil, forwards[:1]}, {"forwards to two peers", nil, forwards},
		{"puts of 1 MiB", atUplink, []bulk{largePuts}}, {"fragments", atUplink, []bulk{upload}},
	} {
		var beside load
		rate, err := during(ctx, b.count, func() (err error) {
			beside, err = drive(ctx, 1, 5*l.duration, l.putsAt(0))
			return err
		}, b.flows...)
		if err != nil {
			return fmt.Errorf("beside %s: %w", b.name, err)
		}
		l.record("a small put beside "+b.name+", against one alone", times, beside.millis(0.5)/alone.millis(0.5), atMost(2))
		l.record("a small put beside "+b.name, waitMillis, beside.millis(1), atMost(1000))
		l.record(b.name+" beside small puts", ofTheLink, rate*1e6/float64(l.shape.uplink.BitsPerSecond), atLeast(0.8))
		l.awaitQuiet()
	}
	l.record("beside bulk traffic", suspicions, float64(suspected.Load()), atMost(0))
	return nil
}

// countSuspicions counts how often a peer finds another not alive.
func (l *lab) countSuspicions(ctx context.Context) (count *atomic.Int64, stop func()) {
	ctx, cancel := context.WithCancel(ctx)
	var watchers errgroup.Group
	count = new(atomic.Int64)
	for _, p := range l.kith().peers {
		watchers.Go(func() error {
			for event, err := range p.Client.Events(ctx, false) {
				if err != nil && ctx.Err() == nil || event.Member != nil && event.Member.State != client.Alive {
					count.Add(1)
				}
			}
			return nil
		})
	}
	return count, func() {
		cancel()
		_ = watchers.Wait() // none fails
	}
}

// downloadAlone compares a forward with a direct connection, each from its first byte.
func (l *lab) downloadAlone(ctx context.Context) error {
	forwarded, direct, stop, err := l.downloads(ctx, 1)
	if err != nil {
		return err
	}
	defer stop()
	var rates [2]float64
	for i, flow := range []bulk{direct, forwarded} {
		if rates[i], err = during(ctx, nil, func() error { time.Sleep(5 * l.duration); return nil }, flow); err != nil {
			return err
		}
		l.awaitQuiet()
	}
	l.record("a direct download", megabits, rates[0], nil)
	l.record("a forwarded download, against a direct one", times, rates[1]/rates[0], atLeast(0.9))
	return nil
}
