package main

import (
	"context"
	"time"

	"example.com/kith/api/client"
)

// orderedCluster is Kith, used only through etcd's API.
type orderedCluster struct {
	layout
	etcdClients
	kith *kithCluster
}

func (o *orderedCluster) name() string       { return o.kith.name() }
func (o *orderedCluster) pid(member int) int { return o.kith.pid(member) }
func (o *orderedCluster) canProfile() bool   { return o.kith.canProfile() }

func (o *orderedCluster) profile(ctx context.Context, d time.Duration, path string) error {
	return o.kith.profile(ctx, d, path)
}

func (o *orderedCluster) start(ctx context.Context, dir string) error {
	const group = "etcd"
	o.kith.flags = map[int][]string{}
	for member := range o.processes {
		endpoint, err := o.addOnTCP(o.layout)
		if err != nil {
			return err
		}
		o.kith.flags[member] = []string{"--etcd", endpoint}
	}
	if err := o.kith.start(ctx, dir); err != nil {
		return err
	}
	if _, err := o.kith.peers[0].Client.CreateGroup(ctx, group, client.GroupSettings{Consistency: "ordered"}); err != nil {
		return err
	}
	if err := o.kith.awaitGroup(ctx, group); err != nil {
		return err
	}
	return o.awaitWrites(ctx)
}

func (o *orderedCluster) restart() error {
	for _, p := range o.kith.peers {
		p.Kill()
	}
	for member := range o.processes {
		if err := o.kith.launch(member); err != nil {
			return err
		}
	}
	return nil
}

func (o *orderedCluster) stop() {
	o.close()
	o.kith.stop()
}
