package kith

import "context"

// leave takes the node out of its network. Its replicas go first, as only a
// member can hand them over.
func (n *Node) leave(ctx context.Context) error {
	if err := n.causal.HandOver(ctx); err != nil {
		return err
	}
	if err := n.replication.HandOver(ctx); err != nil {
		return err
	}
	if err := n.monitor.Leave(ctx); err != nil {
		return err
	}
	if err := n.network.Leave(ctx); err != nil {
		return err
	}
	n.cfg.Logger.Info("left the network")
	n.markDone()
	return nil
}
