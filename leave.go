package kith

import "context"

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
	if err := n.replication.HandOver(ctx); err != nil {
		return false, err
	}
	n.leaving.Store(true)
	recorded, err = n.network.Leave(ctx, force)
	if err != nil {
		n.leaving.Store(false)
		n.replication.Stay()
		n.checkIdentity() // the members may have taken it at its word
		return false, err
	}
	defer n.markDone()
	n.cfg.Logger.Info("left the network")
	return recorded, n.monitor.Leave(ctx)
}
