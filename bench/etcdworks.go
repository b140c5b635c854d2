package main

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"slices"
	"time"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"golang.org/x/sync/errgroup"

	"example.com/kith/internal/peerproc"
)

const (
	etcdPuts   = "etcd API: put, 64 clients"
	etcdRanges = "etcd API: range, 64 clients"
	watchDelay = "etcd API: delay of an event, 1,000 watchers"
	manyKeys   = "etcd API: 100,000 keys of 2 KiB"

	filledMiB     = "MiB resident, when written"
	restartedMiB  = "MiB resident, restarted and listed"
	restartMillis = "ms to start after kill -9"
)

// throughEtcdAPI makes a part that alternates between the systems, with the same client for each.
func throughEtcdAPI(work func(*bench, context.Context, etcdSpeaker) error) func(*bench, context.Context) error {
	where := onLoopback
	where.etcdAPI = true
	return func(b *bench, ctx context.Context) error {
		systems := slices.DeleteFunc(slices.Clone(b.systems), func(system string) bool { return system == bareName })
		for _, system := range slices.Repeat(systems, b.runs) {
			err := b.withCluster(ctx, system, where, func(ctx context.Context, c cluster) error {
				ctx, cancel := context.WithTimeout(ctx, 2*b.duration+5*time.Minute)
				defer cancel()
				return work(b, ctx, c.(etcdSpeaker))
			})
			if err != nil {
				return fmt.Errorf("%s: %w", system, err)
			}
		}
		return nil
	}
}

func (b *bench) etcdRates(ctx context.Context, c etcdSpeaker) error {
	if err := b.measure(ctx, c, etcdPuts, 64, 1, puts(c, writeKeys)); err != nil {
		return err
	}
	if err := putReadKeys(ctx, c); err != nil {
		return err
	}
	return b.measure(ctx, c, etcdRanges, 64, 1, gets(c, readKeys))
}

// putAtLeaderAndFollower takes Kith's sequencer for its leader.
func (l *lab) putAtLeaderAndFollower(ctx context.Context) error {
	for offset, work := range []string{"a lone put at the leader", "a lone put at a follower"} {
		leader, err := l.victim(ctx)
		if err != nil {
			return err
		}
		if err := l.median(ctx, work, timesEtcd(1.15), l.putsAt((leader+offset)%l.size())); err != nil {
			return err
		}
	}
	return nil
}

// watchDelay times each event from the sending of its put. All watchers get every
// event, and the next put waits until they have.
func (b *bench) watchDelay(ctx context.Context, c etcdSpeaker) error {
	const streams, watchersEach = 100, 10
	ctx, cancel := context.WithCancel(ctx)
	receivers, ctx := errgroup.WithContext(ctx)
	defer func() {
		cancel()
		_ = receivers.Wait() // they end with the context
	}()
	arrivals := make(chan time.Time, streams*watchersEach)
	for i := range streams {
		stream, err := watchAll(ctx, pb.NewWatchClient(c.clients().conns[spread(i)]), watchersEach)
		if err != nil {
			return err
		}
		receivers.Go(func() error { return reportArrivals(stream, arrivals) })
	}
	var delays load
	putAndAwait := func(ctx context.Context, _, turn int) error {
		sent := time.Now()
		if err := c.put(ctx, spread(turn), randomKey(writeKeys), value); err != nil {
			return err
		}
		for range cap(arrivals) {
			select {
			case arrived := <-arrivals:
				delays.latencies = append(delays.latencies, arrived.Sub(sent))
			case <-ctx.Done():
				return context.Cause(ctx)
			}
		}
		return nil
	}
	for _, d := range []time.Duration{warmUp, b.duration} {
		delays = load{}
		if _, err := drive(ctx, 1, d, putAndAwait); err != nil {
			return err
		}
	}
	slices.Sort(delays.latencies)
	b.results.add(c.name(), watchDelay, medianMillis, delays.millis(0.5))
	b.results.add(c.name(), watchDelay, p99Millis, delays.millis(0.99))
	return nil
}

// Every key of the benchmark lies between these.
var firstKey, endOfKeys = []byte("key/"), []byte("key0")

func watchAll(ctx context.Context, client pb.WatchClient, watchers int) (pb.Watch_WatchClient, error) {
	create := &pb.WatchRequest_CreateRequest{CreateRequest: &pb.WatchCreateRequest{Key: firstKey, RangeEnd: endOfKeys}}
	stream, err := client.Watch(ctx)
	for i := 0; i < watchers && err == nil; i++ {
		if err = stream.Send(&pb.WatchRequest{RequestUnion: create}); err == nil {
			_, err = stream.Recv()
		}
	}
	return stream, err
}

func reportArrivals(stream pb.Watch_WatchClient, arrivals chan<- time.Time) error {
	for {
		res, err := stream.Recv()
		if err != nil {
			return err
		}
		for range res.Events {
			select {
			case arrivals <- time.Now():
			default:
				return errors.New("more events came than there are watchers")
			}
		}
	}
}

const manyKeyCount = 100_000

// manyKeys kills all members at once, so that none can answer for another.
func (b *bench) manyKeys(ctx context.Context, c etcdSpeaker) error {
	const perTxn, size = 10, 2 << 10
	kv := c.clients().kv
	err := each(ctx, manyKeyCount/perTxn, 16, func(ctx context.Context, client, i int) error {
		txn := &pb.TxnRequest{}
		for j := range perTxn {
			put := &pb.PutRequest{Key: []byte(key(i*perTxn + j)), Value: make([]byte, size)}
			rand.Read(put.Value)
			txn.Success = append(txn.Success, &pb.RequestOp{Request: &pb.RequestOp_RequestPut{RequestPut: put}})
		}
		_, err := kv[spread(client)].Txn(ctx, txn)
		return err
	})
	if err != nil {
		return err
	}
	b.results.add(c.name(), manyKeys, filledMiB, memory(c, "VmRSS"))

	killed := time.Now()
	if err := c.restart(); err != nil {
		return err
	}
	for _, member := range kv {
		if err := peerproc.Await(ctx, func() error { return countsAll(ctx, member) }); err != nil {
			return err
		}
	}
	b.results.add(c.name(), manyKeys, restartMillis, time.Since(killed).Seconds()*1000)

	listing := time.Now()
	if err := listAll(ctx, kv[0]); err != nil {
		return err
	}
	b.results.add(c.name(), manyKeys, "ms to list in pages of 1,000", time.Since(listing).Seconds()*1000)
	b.results.add(c.name(), manyKeys, restartedMiB, memory(c, "VmRSS"))
	return nil
}

func countsAll(ctx context.Context, kv pb.KVClient) error {
	res, err := kv.Range(ctx, &pb.RangeRequest{Key: firstKey, RangeEnd: endOfKeys, CountOnly: true})
	if err == nil && res.Count != manyKeyCount {
		err = fmt.Errorf("there are %d keys", res.Count)
	}
	return err
}

func listAll(ctx context.Context, kv pb.KVClient) error {
	next := &pb.RangeRequest{Key: firstKey, RangeEnd: endOfKeys, Limit: 1000}
	for listed := 0; listed < manyKeyCount; {
		page, err := kv.Range(ctx, next)
		if err != nil {
			return err
		}
		if len(page.Kvs) == 0 {
			return fmt.Errorf("the list ended after %d keys", listed)
		}
		listed += len(page.Kvs)
		next.Key, next.Revision = append(page.Kvs[len(page.Kvs)-1].Key, 0), page.Header.Revision
	}
	return nil
}
