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
	"example.com/kith/internal/store"
	"example.com/kith/monitor"
	"example.com/kith/overlay"
	"example.com/kith/overlay/fleet"
	"example.com/kith/plugins"
	"example.com/kith/plugins/local"
	"example.com/kith/replication"
	"example.com/kith/replication/causal"
	"example.com/kith/server"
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
	api         *server.Server
	client      *client.Client
	meter       *web.Meter // nil without Config.HTTP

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

// parts build a node, in this order. Each registers how it closes with onClose,
// and its part of the control API with serve.
var parts = []func(*Node, context.Context) error{
	(*Node).withholdSecrets,
	(*Node).watchDescriptors,
	(*Node).inspectStore,
	(*Node).openStore,
	(*Node).openOverlay,
	(*Node).startMonitor,
	(*Node).startFleet,
	(*Node).startDiscovery,
	(*Node).startReplication,
	(*Node).startPlugins,
	(*Node).startLocalPlugins,
	(*Node).startTopics,
	(*Node).startTasks,
	(*Node).startLocks,
	(*Node).startAccess,
	(*Node).startAPI,
	(*Node).startWeb,
	(*Node).join,
}

// Start runs the peer in cfg.DataDir, which Init prepared, or which ran before,
// or for which cfg has a Token. It returns once the peer is a member: at once,
// unless it has a token to spend. ctx bounds the start only.
func Start(ctx context.Context, cfg Config) (*Node, error) {
	cfg, err := cfg.withDefaults()
	if err != nil {
		return nil, err
	}
	n := &Node{cfg: cfg, platform: platform.From(ctx), done: make(chan struct{})}
	n.markDone = sync.OnceFunc(func() { close(n.done) })
	for _, start := range parts {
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

// fail ends the node because a part has stopped for good. A peer that ran on
// without it would look well, and its supervisor would not restart it.
func (n *Node) fail(cause error) {
	if n.failure.CompareAndSwap(nil, &cause) {
		n.cfg.Logger.Error("the peer cannot go on", "error", cause)
	}
	n.markDone()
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
