package kith

import (
	"context"

	"example.com/kith/replication"
	"example.com/kith/replication/causal"
	"example.com/kith/replication/topics"
	"example.com/kith/server"
	"example.com/kith/tasks"
)

func (n *Node) startReplication(context.Context) (err error) {
	n.replication, err = replication.Start(replication.Config{
		Network: n.network, Store: n.store, Monitor: n.monitor, Directory: n.directory, Logger: n.cfg.Logger,
		Operations: n.cfg.Operations, Reseeders: []func(*replication.Seeds) error{topics.Reseed, tasks.Reseed}, Fail: n.fail,
		Seed: n.platform.Seed,
	})
	if err != nil {
		return err
	}
	n.onClose(n.replication.Close)
	n.network.SetLedger(n.replication.Ledger())
	n.causal, err = causal.Start(causal.Config{Network: n.network, Monitor: n.monitor, Store: n.store, Logger: n.cfg.Logger}, n.replication)
	if err != nil {
		return err
	}
	n.onClose(n.causal.Close)
	n.serve(server.Objects(n.replication.Objects(), n.causal))
	n.serve(server.Groups(n.replication, n.causal))
	return nil
}
