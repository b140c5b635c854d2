package main

import (
	"context"
	"fmt"
	"time"

	"example.com/kith/internal/peerproc"
)

// growth measures one cluster at a tenth of its final size, and at the whole.
func (b *bench) growth(ctx context.Context) error {
	return b.withKith(ctx, func(ctx context.Context, k *kithCluster) error {
		stored := 0
		for _, size := range []int{b.objects / 10, b.objects} {
			if err := k.fill(ctx, stored, size); err != nil {
				return err
			}
			stored = size
			if err := b.atSize(ctx, k, size); err != nil {
				return err
			}
		}
		return nil
	})
}

func (b *bench) atSize(ctx context.Context, k *kithCluster, size int) error {
	at := fmt.Sprintf("%d objects: ", size)
	for range b.runs {
		if err := b.measure(ctx, k, at+putMany, 64, 1, puts(k, size)); err != nil {
			return err
		}
		if err := b.measure(ctx, k, at+getMany, 64, 1, gets(k, size)); err != nil {
			return err
		}
		b.results.add(kithName, at+footprint, "MiB resident, not counting mapped files", memory(k, "RssAnon"))
		b.results.add(kithName, at+footprint, "MiB of mapped files", memory(k, "RssFile"))
	}
	for run := range b.runs {
		took, err := k.restart(ctx, spread(run))
		if err != nil {
			return err
		}
		b.results.add(kithName, at+"Start after kill -9", "ms until a get succeeds", took.Seconds()*1000)
	}
	return nil
}

// restart kills a member, and times its return.
func (k *kithCluster) restart(ctx context.Context, member int) (time.Duration, error) {
	ctx, cancel := context.WithTimeout(ctx, time.Minute)
	defer cancel()
	p := k.peers[member]
	p.Kill()
	began := time.Now()
	if err := p.Start(ctx); err != nil {
		return 0, err
	}
	err := peerproc.Await(ctx, func() error {
		_, err := p.Client.Get(ctx, key(0))
		return err
	})
	return time.Since(began), err
}
