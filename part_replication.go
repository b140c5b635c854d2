package kith

import (
	"context"

	kithv1 "example.com/kith/api/kith/v1"
	"example.com/kith/api/server"
	"example.com/kith/internal/doctor"
	"example.com/kith/replication"
	"example.com/kith/replication/causal"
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
	n.causal, err = causal.Start(causal.Config{Network: n.network, Monitor: n.monitor, Store: n.store, Logger: n.cfg.Logger}, n.replication)
	if err != nil {
		return err
	}
	n.onClose(n.causal.Close)
	front := n.causal.Front()
	n.serve(server.Objects(front))
	n.serve(server.Batches(front))
	n.serve(server.Transfers(front))
	n.serve(server.Groups(front))
	return nil
}

// judgeLocally returns what is wrong with this peer's machine and with its groups.
func (n *Node) judgeLocally() []*kithv1.Finding {
	return append(n.judgeMachine(), doctor.Splits(n.replication.Splits())...)
}
