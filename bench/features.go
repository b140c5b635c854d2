package main

import (
	"context"
	"fmt"

	"example.com/kith/api/client"
	kithv1 "example.com/kith/api/kith/v1"
	"example.com/kith/internal/peerproc"
)

const (
	commandLine = "`peer get`, as a process"
	batchSize   = 100
)

// features measures what etcd has no counterpart of.
func (b *bench) features(ctx context.Context) error {
	for range b.runs {
		for _, measure := range []func(context.Context, *kithCluster) error{b.computations, b.batches} {
			if err := b.withKith(ctx, measure); err != nil {
				return err
			}
		}
	}
	return nil
}

func (b *bench) computations(ctx context.Context, k *kithCluster) error {
	for threads := uint32(1); threads <= 3; threads++ {
		err := b.measure(ctx, k, fmt.Sprintf("Call with --threads %d, 1 client", threads), 1, 1, func(ctx context.Context, _, turn int) error {
			return k.add(ctx, spread(turn), "counter", threads)
		})
		if err != nil {
			return err
		}
	}
	if _, err := k.peers[0].Client.CreateGroup(ctx, "other", client.GroupSettings{}); err != nil {
		return err
	}
	if err := k.awaitGroup(ctx, "other"); err != nil {
		return err
	}
	across := func(ctx context.Context, client, turn int) error {
		name, put := randomKey(writeKeys), &kithv1.Step_Put{Put: &kithv1.PutStep{Value: value}}
		txn := &kithv1.TxnRequest{Steps: []*kithv1.Step{{Name: name, Action: put}, {Name: name, Group: "other", Action: put}}}
		return k.invoke(ctx, spread(client+turn), "ObjectService/Txn", txn, &kithv1.TxnResponse{})
	}
	if err := b.measure(ctx, k, "Put in two groups, 1 client", 1, 1, across); err != nil {
		return err
	}
	if err := b.measure(ctx, k, "Put in two groups, 64 clients", 64, 1, across); err != nil {
		return err
	}
	return b.measure(ctx, k, commandLine, 1, 1, func(ctx context.Context, _, turn int) error {
		return peerproc.Command(ctx, k.binary, "get", "counter", "--data-dir", k.peers[spread(turn)].Dir).Run()
	})
}

// batches gives each client its own keys, as a bulk loader would have.
func (b *bench) batches(ctx context.Context, k *kithCluster) error {
	const clients, batchesEach = 6, 20
	ofItems := func(item func(string) *kithv1.BatchItem) request {
		return func(ctx context.Context, client, turn int) error {
			return k.batch(ctx, spread(client), keyRange((client*batchesEach+turn%batchesEach)*batchSize, batchSize), item)
		}
	}
	if err := k.fill(ctx, 0, clients*batchesEach*batchSize); err != nil {
		return err
	}
	if err := b.measure(ctx, k, "Put in batches of 100, 6 clients", clients, batchSize, ofItems(putItem)); err != nil {
		return err
	}
	return b.measure(ctx, k, "Get in batches of 100, 6 clients", clients, batchSize, ofItems(getItem))
}

func keyRange(first, count int) []string {
	keys := make([]string, count)
	for i := range keys {
		keys[i] = key(first + i)
	}
	return keys
}

// fill puts the objects with numbers in [from, to).
func (k *kithCluster) fill(ctx context.Context, from, to int) error {
	const size = 500
	return each(ctx, (to-from+size-1)/size, clusterSize, func(ctx context.Context, client, i int) error {
		first := from + i*size
		return k.batch(ctx, client, keyRange(first, min(size, to-first)), putItem)
	})
}
