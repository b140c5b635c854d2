package kith

import (
	"context"

	"example.com/kith/api/server"
	"example.com/kith/replication"
)

func (n *Node) startReplication(context.Context) (err error) {
	n.replication, err = replication.Start(replication.Config{
		Network: n.network, Store: n.store, Monitor: n.monitor, Directory: n.directory, Logger: n.cfg.Logger,
		Operations: n.cfg.Operations,
	})
	if err != nil {
		return err
	}
	n.onClose(n.replication.Close)
	n.network.SetLedger(n.replication.Ledger())
	n.serve(server.Objects(n.replication))
	n.serve(server.Batches(n.replication))
	n.serve(server.Transfers(n.replication))
	n.serve(server.Groups(n.replication))
	return nil
}
