package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"sync/atomic"
	"syscall"
	"time"

	"example.com/kith/internal/kubeproc"
)

const kubeCreate = "Kubernetes: create, leader killed"

// kubernetes kills the leader while four clients create config maps, through a
// kube-apiserver that uses another member. A create that fails is repeated, and its time runs on.
func (b *bench) kubernetes(ctx context.Context, c etcdSpeaker) error {
	const clients, before, after, namespace = 4, time.Second, 3 * time.Second, "bench"
	leader, err := c.victim(ctx)
	if err != nil {
		return err
	}
	dir, err := os.MkdirTemp(b.dir, "kubernetes")
	if err != nil {
		return err
	}
	used := spread(leader + 1)
	server, err := kubeproc.Launch(kubeproc.Config{Dir: dir, Etcd: c.clients().endpoints[used]})
	if err != nil {
		return err
	}
	defer server.Kill()
	if err := server.AwaitReady(ctx); err != nil {
		return err
	}
	if err := server.CreateNamespace(ctx, namespace); err != nil {
		return err
	}
	if leader, err = c.victim(ctx); err != nil || leader == used {
		return errors.Join(errors.New("the leader has moved to the member in use"), err)
	}

	var failures atomic.Int64
	create := func(ctx context.Context, client, turn int) error {
		for repeated := false; ctx.Err() == nil; repeated = true {
			_, err := server.ConfigMaps(namespace).Create(ctx, fmt.Sprintf("c%d-%d", client, turn))
			if err == nil || repeated && errors.Is(err, kubeproc.ErrConflict) {
				break
			}
			failures.Add(1)
		}
		return ctx.Err()
	}
	sent := make(chan error, 1)
	time.AfterFunc(before, func() { sent <- syscall.Kill(c.pid(leader), syscall.SIGKILL) })
	l, err := drive(ctx, clients, before+after, create)
	if err = errors.Join(err, <-sent); err != nil {
		return err
	}
	b.results.add(c.name(), kubeCreate, waitMillis, l.millis(1))
	b.results.add(c.name(), kubeCreate, medianMillis, l.millis(0.5))
	b.results.add(c.name(), kubeCreate, "that failed", float64(failures.Load()))
	return nil
}
