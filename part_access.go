package kith

import (
	"context"
	"errors"

	"example.com/kith/overlay"
	"example.com/kith/server"
)

// startAccess serves revocation and diagnosis, and acts on what the network
// says of this peer's own identity.
func (n *Node) startAccess(context.Context) error {
	n.serve(server.Access(n.network, n.monitor, n.replication))
	n.serve(server.Links(n.network, n.monitor, n.replication, n.store))
	n.onStop(n.network.Watch(func(e overlay.Event) {
		if e.Kind == overlay.Revoked || e.Kind == overlay.Duplicated {
			n.checkIdentity()
		}
	}))
	n.checkIdentity() // members may have dialled while the earlier parts started
	return nil
}

// checkIdentity stops what must not go on if the peer runs twice, or is no longer a member.
func (n *Node) checkIdentity() {
	if twins, ok := n.network.Duplicated(); ok {
		n.replication.StopVoting(twins)
	}
	if n.Err() != nil {
		n.markDone()
	}
}

// Err says why the node is Done against its will: it was revoked, it runs on a
// copy of the directory of a peer that has left, or one of its parts has stopped
// for good. Otherwise it is nil.
func (n *Node) Err() error {
	if n.leaving.Load() {
		return nil
	}
	if err := n.network.Standing(); err != nil {
		return err
	}
	if cause := n.failure.Load(); cause != nil {
		// Without its kind: that would be the exit code of a failed request.
		return errors.New((*cause).Error())
	}
	return nil
}
