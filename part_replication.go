package kith

import (
	"context"
	"slices"

	"github.com/libp2p/go-libp2p/core/peer"

	kithv1 "example.com/kith/api/kith/v1"
	"example.com/kith/internal/doctor"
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

// judgeLocally returns what is wrong with this peer's machine and with its groups.
func (n *Node) judgeLocally() []*kithv1.Finding {
	return append(n.judgeMachine(), doctor.Splits(n.replication.Splits())...)
}

// surveyGroups returns what is wrong with the groups, and those that cannot write without a peer.
func (n *Node) surveyGroups(ctx context.Context, id peer.ID) (needing []string, findings []*kithv1.Finding) {
	var groups []*kithv1.Group
	for _, h := range n.replication.Survey(ctx) {
		groups = append(groups, h.Group)
		if slices.Contains(h.Needed, id) {
			needing = append(needing, h.Name)
		}
	}
	return needing, doctor.Groups(groups)
}
