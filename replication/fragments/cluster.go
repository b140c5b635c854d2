package fragments

import (
	"bytes"
	"context"
	"errors"
	"log/slog"
	"path/filepath"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"

	"example.com/kith/api"
	"example.com/kith/consensus/commit"
	"example.com/kith/consensus/commit/commitpb"
	"example.com/kith/discovery"
	"example.com/kith/internal/run"
	"example.com/kith/internal/store"
	"example.com/kith/monitor"
	"example.com/kith/overlay"
	"example.com/kith/overlay/rpc"
	pb "example.com/kith/replication/fragments/fragmentpb"
	"example.com/kith/replication/groups"
	"example.com/kith/replication/internal/peers"
	"example.com/kith/replication/objects"
	"example.com/kith/replication/replica"
	"example.com/kith/replication/routing"
)

// Dir is where in a data directory the fragments of large objects lie.
const Dir = "fragments"

// Network is the Cluster of a real peer.
type Network struct {
	Peers     *peers.View
	Store     *store.Store
	Directory *discovery.Directory
	Replicas  *replica.Set
	Liveness  *routing.Liveness
	Registry  *groups.Registry
	Inspector *groups.Inspector
	Client    *objects.Client

	service *rpc.Service
}

// Open opens the fragments, which lie beside the store, and serves them to other peers.
func (n *Network) Open(network *overlay.Network, log *slog.Logger) (*Service, error) {
	held, err := Open(filepath.Join(filepath.Dir(n.Store.Dir()), Dir), string(n.Peers.Self), n, log)
	if err != nil {
		return nil, err
	}
	registered := make(chan struct{})
	n.service = network.Service("fragments", MaxMessage, func(ctx context.Context, _ peer.ID, req []byte) ([]byte, error) {
		<-registered
		return held.Handle(ctx, req)
	})
	close(registered)
	return held, nil
}

// LayoutOf returns the layout of a group under a config.
func LayoutOf(config *commitpb.Config) Layout {
	return Layout{Base: config.GetCurrent().GetBase(), Peers: peers.Strings(replica.Members(config)), Quorums: commit.Quorums(config.GetCurrent())}
}

// holderLostAfter is how long a holder may be dead before others stand in. It
// is longer than a restart, which would otherwise copy everything that it holds.
const holderLostAfter = 30 * time.Second

// Call implements Cluster.
func (n *Network) Call(ctx context.Context, to string, req []byte) ([]byte, error) {
	return n.service.Call(ctx, peer.ID(to), req)
}

// Health implements Cluster.
func (n *Network) Health(id string) Health {
	switch m, known := n.Peers.Member(peer.ID(id)); {
	case n.Peers.Alive(peer.ID(id)):
		return Up
	case !known, m.State == monitor.Left, m.State == monitor.Dead && time.Since(m.Since) > holderLostAfter:
		return Lost
	}
	return Down
}

// Layout implements Cluster.
func (n *Network) Layout(ctx context.Context, group string) (Layout, error) {
	route, _, err := n.Inspector.Confirm(ctx, group)
	for errors.Is(err, api.ErrUnavailable) && run.Sleep(ctx, routing.RetryEvery) {
		route, _, err = n.Inspector.Confirm(ctx, group)
	}
	if errors.Is(err, api.ErrNotFound) {
		// A restored main group may merely not know of it.
		if registration, _ := n.Registry.Get(ctx, group); !registration.GetDeleted() {
			err = n.Liveness.ErrNoQuorum(group)
		}
	}
	return LayoutOf(route.Config), err
}

// States reads an upload's record before its object. The record goes when the
// manifest comes, and never returns, so the two reads need not be one snapshot.
func (n *Network) States(ctx context.Context, group string, uploads []*pb.Upload) ([]State, error) {
	states, errs := make([]State, len(uploads)), make([]error, len(uploads))
	read := n.Client.Reader(ctx)
	run.Each(uploads, func(i int, upload *pb.Upload) {
		entry, err := read(group, uploadKey(upload))
		if err == nil && entry.Version == 0 {
			states[i] = Unnamed
			entry, err = read(group, objectKey(upload))
			if bytes.Equal(entry.GetManifest().GetUpload(), upload.Id) {
				states[i] = Named
			}
		}
		errs[i] = err
	})
	return states, errors.Join(errs...)
}

func fragmentsAnnouncement(group string) string { return "fragments/" + group }

// Announce implements Cluster.
func (n *Network) Announce(group string, holds bool) {
	if holds {
		n.Directory.Announce(fragmentsAnnouncement(group))
	} else {
		n.Directory.Withdraw(fragmentsAnnouncement(group))
	}
}

// Holders implements Cluster.
func (n *Network) Holders(ctx context.Context, group string) []string {
	found, _ := n.Directory.Holders(ctx, fragmentsAnnouncement(group)) // then there are none to be found
	return peers.Strings(found)
}

// HasRoom implements Cluster.
func (n *Network) HasRoom() bool { return n.Store.Space() == store.Roomy && !n.Replicas.Leaving() }
