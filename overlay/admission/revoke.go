package admission

import (
	"bytes"
	"errors"
	"io"
	"log/slog"
	"slices"

	"github.com/libp2p/go-libp2p/core/network"
	"github.com/libp2p/go-libp2p/core/peer"

	"example.com/kith/overlay/link"
	pb "example.com/kith/overlay/overlaypb"
	"example.com/kith/overlay/rpc"
)

// Revocations spreads the ends of certificates, whether by revocation or by a
// member's own departure, and cuts off the peers that held them.
type Revocations struct {
	self    *Identity
	log     *slog.Logger
	links   *link.Table
	news    *rpc.Channel
	guests  *Guests
	revoked func(peer.ID)
}

// NewRevocations begins to answer peers that leave. It calls revoked with each
// peer whose certificate has ended, which may be this one.
func NewRevocations(cfg Config, revoked func(peer.ID)) *Revocations {
	r := &Revocations{self: cfg.Self, log: cfg.Logger, links: cfg.Links, news: cfg.News, guests: cfg.Guests, revoked: revoked}
	cfg.Endpoint.Handle(leaveProtocol, r.answerLeave)
	return r
}

// Receive takes what a member's news has of them, and answers a digest that is not this peer's.
func (r *Revocations) Receive(from peer.ID, news *pb.News) {
	known := r.self.authority
	r.acceptRevocations(news.Revocations)
	if differs(news.RevocationsDigest, known.Digest()) || differs(news.RolesDigest, known.RolesDigest()) {
		r.news.SendMessage(&pb.News{Revocations: known.Revocations()}, from)
	}
	r.acceptDepartures(news.Departures)
	if differs(news.DeparturesDigest, known.DeparturesDigest()) {
		r.sendDepartures(known.Departures(), from)
	}
}

func differs(theirs, ours []byte) bool { return len(theirs) > 0 && !bytes.Equal(theirs, ours) }

// acceptRevocations applies those that are new and valid, and passes them on.
func (r *Revocations) acceptRevocations(revocations []*pb.SignedRecord) {
	roles := r.self.RolesDigest()
	r.enforceRevocations(r.self.authority.Accept(revocations))
	if !bytes.Equal(roles, r.self.RolesDigest()) {
		r.enforceRoles()
	}
}

// enforceRoles takes up this peer's new certificate, if it has one.
func (r *Revocations) enforceRoles() {
	if chain := r.self.Signer().Chain; len(chain) > 0 {
		was := r.self.IsAdmin()
		if err := r.self.admit(chain); err != nil {
			r.log.Error("cannot save a change of role; it will be learned again after a restart", "error", err)
		}
		if now := r.self.IsAdmin(); now != was {
			r.log.Info("this peer's role has changed", "admin", now)
		}
	}
	r.cutRevokedLinks()
	r.news.SendMessage(&pb.News{Revocations: r.self.authority.Revocations()}, r.links.IDs()...)
}

// acceptDepartures does the same for departures.
func (r *Revocations) acceptDepartures(departures []*pb.SignedRecord) {
	r.enforceDepartures(r.self.authority.AcceptDepartures(departures))
}

func (r *Revocations) enforceRevocations(expelled []peer.ID) {
	if len(expelled) == 0 {
		return
	}
	r.cutRevokedLinks()
	// The whole log goes out, so that nobody gets the revocation of an admin
	// without those that the admin made before.
	r.news.SendMessage(&pb.News{Revocations: r.self.authority.Revocations()}, r.links.IDs()...)
	r.noteRevoked(expelled)
}

func (r *Revocations) enforceDepartures(left []peer.ID) {
	if len(left) == 0 {
		return
	}
	r.cutRevokedLinks()
	r.sendDepartures(r.self.authority.DepartureOf(left...), r.links.IDs()...)
	r.noteRevoked(left)
}

func (r *Revocations) sendDepartures(departures []*pb.SignedRecord, to ...peer.ID) {
	const perMessage = 256 // with the longest chains, well within MaxNews
	for some := range slices.Chunk(departures, perMessage) {
		r.news.SendMessage(&pb.News{Departures: some}, to...)
	}
}

// noteRevoked stores and announces the end of these peers' certificates.
func (r *Revocations) noteRevoked(ids []peer.ID) {
	if r.self.IsMember() {
		if err := r.self.save(); err != nil {
			r.log.Error("cannot save a revocation; it will be learned again after a restart", "error", err)
		}
	}
	for _, id := range ids {
		if r.self.authority.Left(id) {
			r.log.Info("peer left", "peer", id)
		} else {
			r.log.Info("peer revoked", "peer", id)
		}
		r.links.Close(r.guests.Conns(id)...)
		r.revoked(id)
	}
}

func (r *Revocations) cutRevokedLinks() {
	for _, id := range r.links.IDs() {
		for _, l := range r.links.To(id) {
			r.cutIfRevoked(l)
		}
	}
}

func (r *Revocations) cutIfRevoked(l *link.Link) bool {
	_, err := r.self.authority.Verify(l.Chain)
	if err != nil {
		r.links.Remove(l.Conn, err)
		r.links.Close(l.Conn)
	}
	return err != nil
}

// answerLeave cuts the sender off only when it has read the reply.
func (r *Revocations) answerLeave(s network.Stream) error {
	var news pb.News
	if err := rpc.ReadRequest(s, &news, MaxNews, leaveTimeout); err != nil {
		return err
	}
	roles := r.self.RolesDigest()
	expelled, left := r.self.authority.Accept(news.Revocations), r.self.authority.AcceptDepartures(news.Departures)
	if !bytes.Equal(roles, r.self.RolesDigest()) {
		defer r.enforceRoles()
	}
	defer r.enforceDepartures(left)
	defer r.enforceRevocations(expelled)
	if !r.self.IsRevoked(s.Conn().RemotePeer()) {
		return errors.New("the news does not end the sender's certificate")
	}
	if err := r.self.save(); err != nil {
		return err
	}
	if err := rpc.WriteReply(s, new(pb.News)); err != nil {
		return err
	}
	_, err := io.Copy(io.Discard, s)
	return err
}
