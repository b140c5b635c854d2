// Package kith embeds a peer of a Kith network in a Go program.
//
// Init founds a network, once. Start runs a peer, and its Client is the Go API:
// the same one that package client offers for a peer in another process. A
// process may run many nodes, each with its own data directory and ports.
package kith

import (
	"context"
	"errors"
	"slices"
	"sync"
	"sync/atomic"

	"example.com/kith/api/client"
	"example.com/kith/discovery"
	"example.com/kith/internal/platform"
	"example.com/kith/internal/run"
	"example.com/kith/internal/store"
	"example.com/kith/monitor"
	"example.com/kith/overlay"
	"example.com/kith/overlay/admission"
	"example.com/kith/overlay/fleet"
	"example.com/kith/overlay/guest"
	"example.com/kith/plugins"
	"example.com/kith/plugins/local"
	"example.com/kith/replication"
	"example.com/kith/replication/causal"
	"example.com/kith/server"
	"example.com/kith/server/etcd"
	"example.com/kith/server/tokens"
	"example.com/kith/server/web"
	"example.com/kith/tasks"
)

// Node is a running peer.
type Node struct {
	cfg      Config
	platform platform.Platform

	store       *store.Store
	network     *overlay.Network
	monitor     *monitor.Monitor
	fleet       *fleet.Fleet
	directory   *discovery.Directory
	replication *replication.Service
	extensions  *local.Host
	causal      *causal.Service
	library     *plugins.Library
	tasks       *tasks.Service
	standing    *tasks.Standing
	api         *server.Server
	tokens      *tokens.Verifier
	tcpAPI      *tokens.Listener // nil without Config.API
	etcd        *etcd.Server     // nil without Config.Etcd
	client      *client.Client
	meter       *web.Meter // nil without Config.HTTP

	guests *guest.Host    // on a member
	guest  *guest.Network // on a guest, which has none of the parts above but api and client

	checkMembership func() error

	dialer    discovery.Dialer
	publisher publisher
	self      discovery.Caller
	dialled   *run.Group // carries the connections of Dial

	responders fleet.Responders // any part may add to them

	services []server.Service // what the parts add to the control API
	closers  []func() error
	reloads  reloads

	failure   atomic.Pointer[error]
	leaving   atomic.Bool // it ends its own certificate, or has
	done      chan struct{}
	markDone  func()
	closeOnce sync.Once
	closeErr  error
}

// Start runs the peer in cfg.DataDir, which Init prepared, or which ran before,
// or for which cfg has a Token. It returns once the peer is admitted: at once,
// unless it has a token to spend. ctx bounds the start only.
func Start(ctx context.Context, cfg Config) (*Node, error) {
	cfg, err := cfg.withDefaults()
	if err != nil {
		return nil, err
	}
	n := &Node{cfg: cfg, platform: platform.From(ctx), done: make(chan struct{})}
	n.markDone = sync.OnceFunc(func() { close(n.done) })
	build := parts
	if admission.IsGuest(cfg.DataDir, cfg.Token) {
		build = guestParts
	}
	for _, start := range build {
		if err := start(n, ctx); err != nil {
			return nil, errors.Join(err, n.Close())
		}
	}
	n.api.Ready()
	return n, nil
}

// Client returns the node's API. Its calls stay within this process.
func (n *Node) Client() *client.Client { return n.client }

// Done is closed when the node has left its network, cannot go on (see Err), or
// has been closed. In the first two cases it must still be closed.
func (n *Node) Done() <-chan struct{} { return n.done }

// Err says why the node is Done against its will: it was revoked, it runs on a
// copy of the directory of a peer that has left, or one of its parts has stopped
// for good. Otherwise it is nil.
func (n *Node) Err() error {
	if n.leaving.Load() {
		return nil
	}
	if err := n.checkMembership(); err != nil {
		return err
	}
	if cause := n.failure.Load(); cause != nil {
		// Without its kind: that would be the exit code of a failed request.
		return errors.New((*cause).Error())
	}
	return nil
}

// Close stops the node. It stays a member, and can be started again.
func (n *Node) Close() error {
	n.closeOnce.Do(func() {
		for _, closePart := range slices.Backward(n.closers) {
			n.closeErr = errors.Join(n.closeErr, closePart())
		}
		n.markDone()
	})
	return n.closeErr
}

func (n *Node) onClose(closePart func() error) { n.closers = append(n.closers, closePart) }

func (n *Node) onStop(stop func()) {
	n.onClose(func() error {
		stop()
		return nil
	})
}

func (n *Node) serve(service server.Service) { n.services = append(n.services, service) }

// fail ends the node because a part has stopped for good. A peer that ran on
// without it would look well, and its supervisor would not restart it.
func (n *Node) fail(cause error) {
	if n.failure.CompareAndSwap(nil, &cause) {
		n.cfg.Logger.Error("the peer cannot go on", "error", cause)
	}
	n.markDone()
}

// checkIdentity stops what must not go on if the peer runs twice, or is no longer a member.
func (n *Node) checkIdentity() {
	if copies, ok := n.network.Duplicated(); ok {
		n.replication.Replicas.StopVoting(copies)
	}
	if n.Err() != nil {
		n.markDone()
	}
}

func (n *Node) ready() error {
	select {
	case <-n.done:
		return errors.New("the peer is no longer a member")
	default:
	}
	if !n.api.IsReady() {
		return errors.New("the peer has not joined its network yet")
	}
	return nil
}

// leave takes the node out of its network. Its replicas go first, as only a
// member can hand them over.
func (n *Node) leave(ctx context.Context, force bool) (recorded bool, err error) {
	if !force {
		if err := n.network.CheckLeave(ctx); err != nil {
			return false, err
		}
	}
	if err := n.causal.HandOver(ctx); err != nil {
		return false, err
	}
	if err := n.replication.Departure.HandOver(ctx); err != nil {
		return false, err
	}
	n.leaving.Store(true)
	recorded, err = n.network.Leave(ctx, force)
	if err != nil {
		n.leaving.Store(false)
		n.replication.Departure.Stay()
		n.checkIdentity() // the members may have taken it at its word
		return false, err
	}
	defer n.markDone()
	n.cfg.Logger.Info("left the network")
	return recorded, n.monitor.Leave(ctx)
}
