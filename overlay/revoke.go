package overlay

import (
	"context"

	"github.com/libp2p/go-libp2p/core/peer"

	"example.com/kith/api"
	pb "example.com/kith/internal/pb/overlaypb"
	"example.com/kith/overlay/internal/trust"
)

// Revocation is what Revoke did beside expelling a peer.
type Revocation struct {
	// Kept lists the members whom the peer admitted. They stay.
	Kept []peer.ID
	// Cancelled lists the open invitations that the peer had issued or used.
	Cancelled []string
}

// Revoke expels a peer for good. It needs an admin, and a quorum of the ledger.
func (n *Network) Revoke(ctx context.Context, id peer.ID) (Revocation, error) {
	if id == n.ID() && n.self.isAdmin() {
		return Revocation{}, api.Errorf(api.ErrInvalid, "a peer cannot revoke itself; use `peer leave`, or revoke it on another admin")
	}
	var out trust.Outcome
	err := n.administer(ctx, "revoke", func(r *trust.Registry) (err error) {
		out, err = r.Revoke(id)
		return err
	})
	return Revocation(out), err
}

// acceptRevocations applies those that are new and valid, and passes them on.
func (n *Network) acceptRevocations(revocations []*pb.Decree) {
	expelled := n.self.authority.Accept(revocations)
	if len(expelled) == 0 {
		return
	}
	for _, id := range n.links.ids() {
		for _, l := range n.links.to(id) {
			n.cutIfRevoked(l)
		}
	}
	// The whole log goes out, so that nobody gets the revocation of an admin
	// without those that the admin made before.
	n.sendNews(&pb.News{Revocations: n.self.authority.Revocations()}, n.links.ids()...)
	if n.self.isMember() {
		if err := n.self.save(); err != nil {
			n.log.Error("cannot save a revocation; it will be learned again after a restart", "error", err)
		}
	}
	for _, id := range expelled {
		n.log.Info("peer revoked", "peer", id)
		n.Forget(id)
		n.events.emit(Event{Kind: Revoked, Peer: id})
	}
}

func (n *Network) cutIfRevoked(l *link) bool {
	_, err := n.self.authority.Verify(l.chain)
	if err != nil {
		n.unlink(l.conn, err)
		n.spawnClose(l.conn)
	}
	return err != nil
}
