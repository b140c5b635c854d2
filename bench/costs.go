package main

import (
	"context"
	"encoding/json"
	"fmt"
	"math/rand/v2"
	"strconv"
	"time"

	"example.com/kith/api/client"
	"example.com/kith/internal/peerproc"
)

// costs compares the CPU of jobs of different sizes. Each is measured at all three peers together.
func (b *bench) costs(ctx context.Context) error {
	return b.withKith(ctx, func(ctx context.Context, k *kithCluster) error {
		for range b.runs {
			for _, measure := range []func(context.Context, *kithCluster) error{b.longCollections, b.crowdedQueue, b.listOfLongValues, b.tenfold} {
				if err := measure(ctx, k); err != nil {
					return err
				}
			}
		}
		return nil
	})
}

// cpuOf returns the CPU time of one job, in milliseconds.
func (b *bench) cpuOf(ctx context.Context, k *kithCluster, job func(context.Context) error) (float64, error) {
	do := func(ctx context.Context, _, _ int) error { return job(ctx) }
	if _, err := drive(ctx, 1, b.duration/5, do); err != nil {
		return 0, err
	}
	before := cpuTime(k)
	l, err := drive(ctx, 1, b.duration, do)
	return (cpuTime(k) - before).Seconds() * 1000 / float64(len(l.latencies)), err
}

// compareCPU records what the job that prepare returns costs at the larger size, against the smaller.
func (b *bench) compareCPU(ctx context.Context, k *kithCluster, work string, sizes [2]int, most float64, prepare func(size int) (func(context.Context) error, error)) error {
	var millis [2]float64
	for i, size := range sizes {
		job, err := prepare(size)
		if err == nil {
			millis[i], err = b.cpuOf(ctx, k, job)
		}
		if err != nil {
			return fmt.Errorf("%s: %w", work, err)
		}
	}
	b.results.add(kithName, work, fmt.Sprint("ms of CPU at ", sizes[0]), millis[0])
	b.results.addWithTarget(kithName, work, fmt.Sprint("times that at ", sizes[1]), millis[1]/millis[0], atMost(most))
	return nil
}

func item(i int) []byte { return strconv.AppendInt([]byte("item-"), int64(1_000_000_000+i), 10) }

func putItems(ctx context.Context, peer *client.Client, name string, count int) error {
	items := make([]string, count)
	for i := range items {
		items[i] = string(item(2 * i))
	}
	_, err := peer.Put(ctx, name, must(json.Marshal(items)))
	return err
}

// longCollections adds an item and takes one away, so that the length stays.
func (b *bench) longCollections(ctx context.Context, k *kithCluster) error {
	peer := k.peers[0].Client
	for _, ops := range [][2]string{{"queue.push", "queue.pop"}, {"set.add", "set.remove"}} {
		err := b.compareCPU(ctx, k, ops[0]+" and "+ops[1]+", by items", [2]int{1000, 50_000}, 3, func(size int) (func(context.Context) error, error) {
			return func(ctx context.Context) error {
				arg := item(2*rand.IntN(size) + 1)
				_, err := peer.Call(ctx, "long", ops[0], arg)
				if err == nil {
					_, err = peer.Call(ctx, "long", ops[1], arg)
				}
				return err
			}, putItems(ctx, peer, "long", size)
		})
		if err != nil {
			return err
		}
	}
	return nil
}

func (b *bench) crowdedQueue(ctx context.Context, k *kithCluster) error {
	const work, length = "Pushes to a queue of 10,000", 10_000
	rates := map[int]float64{}
	for _, clients := range []int{1, 64} {
		if err := putItems(ctx, k.peers[0].Client, "crowded", length); err != nil {
			return err
		}
		l, err := drive(ctx, clients, b.duration, func(ctx context.Context, client, turn int) error {
			_, err := k.peers[spread(client)].Client.Call(ctx, "crowded", "queue.push", item(turn))
			return err
		})
		if err != nil {
			return err
		}
		rates[clients] = l.rate()
	}
	b.results.addWithTarget(kithName, work, "rate of 64 clients, times one's", rates[64]/rates[1], atLeast(1))

	batch := &client.Batch{}
	for i := range 1000 {
		batch.Call("crowded", "queue.push", item(i))
	}
	began, failed := time.Now(), 0
	results, err := k.peers[0].Client.RunBatch(ctx, batch)
	for _, result := range results {
		if result.Err != nil {
			failed++
		}
	}
	b.results.add(kithName, work, "ms for a batch of 1,000", time.Since(began).Seconds()*1000)
	b.results.addWithTarget(kithName, work, "of which failed", float64(failed), atMost(0))
	return err
}

func putValues(ctx context.Context, peer *client.Client, prefix string, count, size int) error {
	return each(ctx, count, max(min(64, (4<<20)/size), 1), func(ctx context.Context, _, i int) error {
		value := make([]byte, size)
		for at := 0; at < size; at += 64 { // no two are alike
			value[at] = byte(rand.Uint32())
		}
		_, err := peer.Put(ctx, prefix+strconv.Itoa(i), value)
		return err
	})
}

func lister(p *peerproc.Peer, prefix string, want int) func(context.Context) error {
	return func(ctx context.Context) error {
		count := 0
		for _, err := range p.Client.List(ctx, prefix) {
			if err != nil {
				return err
			}
			count++
		}
		if count != want {
			return fmt.Errorf("listed %d objects, not %d", count, want)
		}
		return nil
	}
}

func (b *bench) listOfLongValues(ctx context.Context, k *kithCluster) error {
	return b.compareCPU(ctx, k, "List of 300, by bytes of each", [2]int{100, 1 << 20}, 1.5, func(size int) (func(context.Context) error, error) {
		prefix := fmt.Sprintf("list/%d/", size)
		return lister(k.peers[0], prefix, 300), putValues(ctx, k.peers[0].Client, prefix, 300, size)
	})
}

// tenfold measures requests at a usual size and at ten times that. Twice the
// proportion allows for caches and the collector, and is far below a square.
func (b *bench) tenfold(ctx context.Context, k *kithCluster) error {
	type job = func(context.Context) error
	peer := k.peers[0].Client
	for _, row := range []struct {
		work    string
		usual   int
		prepare func(size int) (job, error)
	}{
		{"Put, by bytes", 100_000, func(size int) (job, error) {
			return func(ctx context.Context) error { return putValues(ctx, peer, "value", 1, size) }, nil
		}},
		{"Get, by bytes", 100_000, func(size int) (job, error) {
			return func(ctx context.Context) error { return errOf(peer.Get(ctx, "value0")) }, putValues(ctx, peer, "value", 1, size)
		}},
		{"Get of a queue, by items", 5000, func(size int) (job, error) {
			return func(ctx context.Context) error { return errOf(peer.Get(ctx, "long")) },
				putItemsAndPush(ctx, peer, size)
		}},
		{"List, by objects", 1000, func(size int) (job, error) {
			prefix := fmt.Sprintf("many/%d/", size)
			return lister(k.peers[0], prefix, size), putValues(ctx, peer, prefix, size, 100)
		}},
		{"Transaction, by puts", 100, func(size int) (job, error) {
			txn := &client.Txn{}
			for i := range size {
				txn.Put(key(i), value)
			}
			return func(ctx context.Context) error { return errOf(peer.Txn(ctx, txn)) }, nil
		}},
		{"Batch, by puts", 100, func(size int) (job, error) {
			keys := make([]string, size)
			for i := range keys {
				keys[i] = key(i)
			}
			return func(ctx context.Context) error { return k.batch(ctx, 0, keys, putItem) }, nil
		}},
		{"Publication, by messages", 100, func(size int) (job, error) {
			messages := make([][]byte, size)
			for i := range messages {
				messages[i] = item(i)
			}
			return func(ctx context.Context) error { return errOf(peer.PublishAll(ctx, "topic", messages)) }, nil
		}},
		{"json.merge, by the document's keys", 1000, func(size int) (job, error) {
			document := map[string]int{}
			for i := range size {
				document[key(i)] = i
			}
			return func(ctx context.Context) error {
					return errOf(peer.Call(ctx, "document", "json.merge", []byte(`{"a":1}`)))
				},
				errOf(peer.Put(ctx, "document", must(json.Marshal(document))))
		}},
	} {
		if err := b.compareCPU(ctx, k, row.work, [2]int{row.usual, 10 * row.usual}, 20, row.prepare); err != nil {
			return err
		}
	}
	return nil
}

func putItemsAndPush(ctx context.Context, peer *client.Client, count int) error {
	if err := putItems(ctx, peer, "long", count); err != nil {
		return err
	}
	return errOf(peer.Call(ctx, "long", "queue.push", item(1)))
}

func errOf[T any](_ T, err error) error { return err }
