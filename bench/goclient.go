package main

import (
	"context"
	"crypto/rand"

	"example.com/kith/api/client"
)

const (
	clientGets        = "Get, 64 clients, Kith's Go client"
	clientPuts        = "Put, 64 clients, Kith's Go client"
	clientPutsWithIDs = "Put, 64 clients, Kith's Go client with request ids"
)

// goClient measures package client. etcd runs the same loads with grpc-go alone, and no ids.
func (b *bench) goClient(ctx context.Context, c cluster) error {
	plain, withIDs := c, c
	if k, ok := c.(*kithCluster); ok {
		plain, withIDs = throughClient{k, false}, throughClient{k, true}
	}
	if err := putReadKeys(ctx, c); err != nil {
		return err
	}
	if err := b.measure(ctx, c, clientGets, 64, 1, gets(plain, readKeys)); err != nil {
		return err
	}
	if err := b.measure(ctx, c, clientPuts, 64, 1, puts(plain, writeKeys)); err != nil {
		return err
	}
	return b.measure(ctx, c, clientPutsWithIDs, 64, 1, puts(withIDs, writeKeys))
}

// throughClient is a cluster whose puts and gets go through package client.
type throughClient struct {
	*kithCluster
	withIDs bool
}

func (t throughClient) put(ctx context.Context, member int, key string, value []byte) error {
	var opts []client.Option
	if t.withIDs {
		opts = append(opts, client.RequestID(rand.Text()))
	}
	_, err := t.peers[member].Client.Put(ctx, key, value, opts...)
	return err
}

func (t throughClient) get(ctx context.Context, member int, key string) ([]byte, error) {
	object, err := t.peers[member].Client.Get(ctx, key)
	return object.Value, err
}
