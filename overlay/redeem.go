package overlay

import (
	"context"
	"errors"
	"math/rand/v2"
	"time"

	"github.com/libp2p/go-libp2p/core/network"
	"github.com/libp2p/go-libp2p/core/peer"
	"google.golang.org/protobuf/proto"

	"example.com/kith/api"
	"example.com/kith/overlay/internal/trust"
	"example.com/kith/overlay/link"
	pb "example.com/kith/overlay/overlaypb"
	"example.com/kith/overlay/rpc"
)

const (
	// redeemTime is what one admin gets before the next is asked.
	redeemTime = 10 * time.Second
	// maxJoins bounds the ledger transactions that strangers can cause at once.
	maxJoins = 2
)

// answerJoin serves a newcomer, on any member.
func (n *Network) answerJoin(s network.Stream) error {
	var request pb.JoinRequest
	if err := rpc.ReadRequest(s, &request, rpc.SmallMessage, joinTime); err != nil {
		return err
	}
	reply := &pb.JoinReply{Version: ownVersion()}
	chain, err := n.sponsor(s.Conn(), &request)
	if err == nil {
		reply.Chain, reply.Revocations = chain, n.self.authority.Revocations()
	}
	reply.Failure = rpc.EncodeFailure(err)
	return rpc.WriteReply(s, reply)
}

func (n *Network) sponsor(c network.Conn, request *pb.JoinRequest) (trust.Chain, error) {
	if err := checkVersion(request.Version); err != nil {
		return nil, err
	}
	// Not a refusal: the newcomer should go on to its other addresses.
	if peer.ID(request.Network) != n.self.network || !n.self.isMember() {
		return nil, api.Errorf(api.ErrUnavailable, "%s is not a member of the token's network", n.ID())
	}
	subject, err := n.self.authority.CheckClaim(request.Claim)
	if err != nil {
		return nil, err
	}
	if subject != c.RemotePeer() {
		return nil, api.Errorf(api.ErrDenied, "the claim is another peer's")
	}
	n.links.Extend(c, joinTime)
	ctx, cancel := context.WithTimeout(n.ctx, joinTime-time.Second)
	defer cancel()
	select {
	case n.joins <- struct{}{}:
		defer func() { <-n.joins }()
	case <-time.After(redeemTime):
		return nil, api.Errorf(api.ErrUnavailable, "too many peers are joining at once")
	case <-ctx.Done():
		return nil, rpc.ErrClosed
	}
	if c.IsClosed() {
		return nil, link.ErrHungUp
	}
	return n.forward(ctx, request.Claim)
}

// forward takes a claim to one admin after another, until one decides it.
func (n *Network) forward(ctx context.Context, claim *pb.Claim) (trust.Chain, error) {
	request, err := proto.Marshal(claim)
	if err != nil {
		return nil, err
	}
	err = errors.New("none is known")
	for _, admin := range n.admins() {
		attempt, cancel := context.WithTimeout(ctx, redeemTime)
		var encoded []byte
		encoded, err = n.redeem.Call(attempt, admin, request)
		cancel()
		if err == nil {
			var reply pb.JoinReply
			err := proto.Unmarshal(encoded, &reply)
			return reply.Chain, err
		}
		if errors.Is(err, api.ErrDenied) {
			return nil, err
		}
	}
	return nil, api.Errorf(api.ErrUnavailable, "joining needs a running admin and a quorum of the main group: %w", err)
}

// admins lists whom to ask: this peer, then connected admins, then the others.
func (n *Network) admins() []peer.ID {
	var first, later []peer.ID
	if n.self.isAdmin() {
		first = append(first, n.ID())
	}
	known := n.Known()
	rand.Shuffle(len(known), func(i, j int) { known[i], known[j] = known[j], known[i] })
	for _, id := range known {
		if n.IsAdmin(id) {
			first = append(first, id)
		} else if c, _ := n.book.Get(id); c.Admin || id == n.self.issuer() {
			later = append(later, id)
		}
	}
	return append(first, later...)
}

// answerRedeem decides a claim, on an admin.
func (n *Network) answerRedeem(ctx context.Context, _ peer.ID, request []byte) ([]byte, error) {
	var claim pb.Claim
	if err := proto.Unmarshal(request, &claim); err != nil {
		return nil, api.Errorf(api.ErrInvalid, "malformed claim: %w", err)
	}
	if !n.self.isAdmin() {
		return nil, api.Errorf(api.ErrUnavailable, "%s is not an admin", n.ID())
	}
	var reply pb.JoinReply
	err := n.administer(ctx, "admit", func(r *trust.Registry) (err error) {
		reply.Chain, err = r.Redeem(&claim)
		return err
	})
	if err != nil {
		return nil, err
	}
	n.log.Info("admitted a peer", "peer", peer.ID(claim.Subject), "invitation", trust.InvitationID(claim.Key))
	return proto.Marshal(&reply)
}
