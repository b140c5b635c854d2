package admission

import (
	"context"
	"errors"
	"math/rand/v2"
	"time"

	"github.com/libp2p/go-libp2p/core/network"
	"github.com/libp2p/go-libp2p/core/peer"
	"golang.org/x/sync/semaphore"
	"google.golang.org/protobuf/proto"

	"example.com/kith/api"
	"example.com/kith/overlay/admission/trust"
	"example.com/kith/overlay/link"
	pb "example.com/kith/overlay/overlaypb"
	"example.com/kith/overlay/rpc"
)

const (
	// redeemTimeout is what one admin gets before the next is asked.
	redeemTimeout = 10 * time.Second
	// maxJoins bounds the ledger transactions that strangers can cause at once.
	maxJoins = 2
)

// sponsor takes a newcomer's request to join, on any member, and has an admin decide it.
type sponsor struct {
	ctx    context.Context
	self   *Identity
	links  *link.Table
	book   *link.Book
	redeem *rpc.Service
	// redeemGuest is a service of its own, so that an admin that knows no guests is passed over.
	redeemGuest *rpc.Service
	slots       *semaphore.Weighted
}

// ServeJoins begins to answer newcomers, and to bring admin the claims that other members forward.
func ServeJoins(cfg Config, admin *Admin) {
	cfg.Endpoint.Handle(JoinProtocol, newSponsor(cfg, admin).answerJoin)
}

func newSponsor(cfg Config, admin *Admin) *sponsor {
	return &sponsor{
		ctx: cfg.Workers.Context(), self: cfg.Self, links: cfg.Links, book: cfg.Book,
		redeem: cfg.Endpoint.Service("overlay.redeem", MaxNews, rpc.Handle(admin.redeem)), slots: semaphore.NewWeighted(maxJoins),
		redeemGuest: cfg.Endpoint.Service("overlay.redeem-guest", MaxNews, rpc.Handle(admin.redeemGuest)),
	}
}

func (s *sponsor) answerJoin(stream network.Stream) error {
	var request pb.JoinRequest
	if err := rpc.ReadRequest(stream, &request, rpc.SmallMessage, joinTimeout); err != nil {
		return err
	}
	reply := &pb.JoinReply{Version: ownVersion()}
	chain, err := s.certify(stream.Conn(), &request)
	if err == nil {
		reply.Chain, reply.Revocations = chain, s.self.authority.Revocations()
	}
	reply.Failure = rpc.EncodeFailure(err)
	return rpc.WriteReply(stream, reply)
}

func (s *sponsor) certify(c network.Conn, request *pb.JoinRequest) (trust.Chain, error) {
	if err := checkVersion(request.Version); err != nil {
		return nil, err
	}
	// Not a refusal: the newcomer should go on to its other addresses.
	if peer.ID(request.Network) != s.self.network || !s.self.IsMember() {
		return nil, api.Errorf(api.ErrUnavailable, "%s is not a member of the token's network", s.self.id)
	}
	subject, err := s.self.authority.CheckClaim(request.Claim)
	if err != nil {
		return nil, err
	}
	if subject != c.RemotePeer() {
		return nil, api.Errorf(api.ErrDenied, "the claim is another peer's")
	}
	s.links.Extend(c, joinTimeout)
	ctx, cancel := context.WithTimeout(s.ctx, joinTimeout-time.Second)
	defer cancel()
	queued, stop := context.WithTimeout(ctx, redeemTimeout)
	defer stop()
	if s.slots.Acquire(queued, 1) != nil {
		if ctx.Err() != nil {
			return nil, rpc.ErrClosed
		}
		return nil, api.Errorf(api.ErrUnavailable, "too many peers are joining at once")
	}
	defer s.slots.Release(1)
	if c.IsClosed() {
		return nil, link.ErrHungUp
	}
	if request.GuestName != "" {
		return s.forward(ctx, s.redeemGuest, request)
	}
	return s.forward(ctx, s.redeem, request.Claim)
}

// forward takes a claim to one admin after another, until one decides it.
func (s *sponsor) forward(ctx context.Context, service *rpc.Service, claim proto.Message) (trust.Chain, error) {
	err := errors.New("none is known")
	for _, admin := range knownAdmins(s.self, s.links, s.book) {
		attempt, cancel := context.WithTimeout(ctx, redeemTimeout)
		var reply *pb.JoinReply
		reply, err = rpc.Call[pb.JoinReply](attempt, service, admin, claim)
		cancel()
		if err == nil || errors.Is(err, api.ErrDenied) {
			return reply.GetChain(), err
		}
	}
	return nil, api.Errorf(api.ErrUnavailable, "joining needs a running admin and a quorum of the main group: %w", err)
}

// knownAdmins lists whom to ask: this peer, then connected admins, then the others.
func knownAdmins(self *Identity, links *link.Table, book *link.Book) []peer.ID {
	var first, later []peer.ID
	if self.IsAdmin() {
		first = append(first, self.id)
	}
	known := book.IDs()
	rand.Shuffle(len(known), func(i, j int) { known[i], known[j] = known[j], known[i] })
	for _, id := range known {
		if l, ok := links.Get(id); ok && self.CountsAsAdmin(id, l.Admin) {
			first = append(first, id)
		} else if c, _ := book.Get(id); self.CountsAsAdmin(id, c.Admin || id == self.issuer()) {
			later = append(later, id)
		}
	}
	return append(first, later...)
}
