package overlay

import (
	"context"
	"slices"

	"github.com/libp2p/go-libp2p/core/peer"

	"example.com/kith/api"
	"example.com/kith/overlay/internal/trust"
	"example.com/kith/overlay/link"
	pb "example.com/kith/overlay/overlaypb"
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
	out.Kept = slices.DeleteFunc(out.Kept, n.IsRevoked) // the ledger does not know who has left
	return Revocation(out), err
}

// acceptRevocations applies those that are new and valid, and passes them on.
func (n *Network) acceptRevocations(revocations []*pb.Decree) {
	n.enforceRevocations(n.self.authority.Accept(revocations))
}

// acceptDepartures does the same for departures.
func (n *Network) acceptDepartures(departures []*pb.Decree) {
	n.enforceDepartures(n.self.authority.AcceptDepartures(departures))
}

func (n *Network) enforceRevocations(expelled []peer.ID) {
	if len(expelled) == 0 {
		return
	}
	n.cutRevokedLinks()
	// The whole log goes out, so that nobody gets the revocation of an admin
	// without those that the admin made before.
	n.sendNews(&pb.News{Revocations: n.self.authority.Revocations()}, n.links.IDs()...)
	n.noteRevoked(expelled)
}

func (n *Network) enforceDepartures(left []peer.ID) {
	if len(left) == 0 {
		return
	}
	n.cutRevokedLinks()
	n.sendDepartures(n.self.authority.DepartureOf(left...), n.links.IDs()...)
	n.noteRevoked(left)
}

func (n *Network) sendDepartures(departures []*pb.Decree, to ...peer.ID) {
	const perMessage = 256 // with the longest chains, well within maxNews
	for some := range slices.Chunk(departures, perMessage) {
		n.sendNews(&pb.News{Departures: some}, to...)
	}
}

// noteRevoked stores and announces the end of these peers' certificates.
func (n *Network) noteRevoked(ids []peer.ID) {
	if n.self.isMember() {
		if err := n.self.save(); err != nil {
			n.log.Error("cannot save a revocation; it will be learned again after a restart", "error", err)
		}
	}
	for _, id := range ids {
		if n.self.authority.Left(id) {
			n.log.Info("peer left", "peer", id)
		} else {
			n.log.Info("peer revoked", "peer", id)
		}
		n.Forget(id)
		n.events.emit(Event{Kind: Revoked, Peer: id})
	}
}

func (n *Network) cutRevokedLinks() {
	for _, id := range n.links.IDs() {
		for _, l := range n.links.To(id) {
			n.cutIfRevoked(l)
		}
	}
}

// Standing returns why this peer is no longer a member, or nil if it knows of no reason.
func (n *Network) Standing() error {
	switch {
	case n.self.authority.Left(n.ID()):
		return errLeft
	case n.IsRevoked(n.ID()):
		return errExpelled
	}
	return nil
}

func (n *Network) cutIfRevoked(l *link.Link) bool {
	_, err := n.self.authority.Verify(l.Chain)
	if err != nil {
		n.links.Remove(l.Conn, err)
		n.links.Close(l.Conn)
	}
	return err != nil
}
