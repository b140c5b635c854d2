package overlay

import (
	"bufio"
	"context"
	"errors"
	"io"
	"slices"
	"sync"
	"time"

	"github.com/libp2p/go-libp2p/core/network"
	"github.com/libp2p/go-libp2p/core/peer"
	"github.com/libp2p/go-libp2p/core/protocol"
	"github.com/multiformats/go-multistream"
	"google.golang.org/protobuf/encoding/protodelim"

	"example.com/kith/api"
	"example.com/kith/internal/run"
	"example.com/kith/overlay/internal/trust"
	pb "example.com/kith/overlay/overlaypb"
	"example.com/kith/overlay/rpc"
)

// leaveProtocol carries the end of the sender's certificate. The reply says that it is on disk.
const leaveProtocol protocol.ID = "/kith/leave/1"

// leaveTime is how long a member has to answer a peer that leaves.
const leaveTime = 4 * time.Second

var errLastAdmin = api.Errorf(api.ErrCondition, "this peer has not left, because no other admin is running, and a network without one "+
	"can never again invite, revoke or make a backup. Start another admin, or add one with `peer invite --role admin`; or leave anyway with --force")

// CheckLeave returns the error with which Leave would refuse now, unless forced.
func (n *Network) CheckLeave(ctx context.Context) error {
	if !n.self.isAdmin() {
		return n.awaitAnyMember(ctx)
	}
	running, err := n.runningAdmins(ctx)
	if _, left := errors.AsType[*trust.LeftError](err); left {
		return nil
	}
	if err == nil && len(running) == 0 {
		return errLastAdmin
	}
	return err
}

// Leave ends this peer's certificate, so that neither its data directory nor a
// copy gets in again without a new token. recorded says that the network has
// stored that. Close the network next.
func (n *Network) Leave(ctx context.Context, force bool) (recorded bool, err error) {
	if n.self.isAdmin() {
		recorded, err = true, n.leaveAsAdmin(ctx, force)
	} else {
		recorded, err = n.leaveAsMember(ctx, force)
	}
	if err != nil {
		return false, err
	}
	return recorded, n.self.resign()
}

// leaveAsAdmin goes through the ledger, which puts it in order with admissions,
// with revocations, and with another admin that leaves at the same moment.
func (n *Network) leaveAsAdmin(ctx context.Context, force bool) (err error) {
	var running []peer.ID
	if !force {
		running, err = n.runningAdmins(ctx)
	}
	var revocations []*pb.Decree
	if err == nil {
		revocations, err = n.updateRegistry(ctx, "leave", func(r *trust.Registry) error {
			if !force && !slices.ContainsFunc(running, func(id peer.ID) bool { return !r.Revoked(id) }) {
				return errLastAdmin
			}
			return r.Leave(n.knownMembers())
		})
	}
	if earlier, ok := errors.AsType[*trust.LeftError](err); ok {
		revocations = earlier.Revocations
	} else if err != nil {
		return err
	}
	news := &pb.News{Revocations: revocations}
	_ = n.tellOfLeaving(ctx, news) // failing that, the next admin to read the ledger spreads it
	n.sendNews(news, n.links.IDs()...)
	n.self.authority.Accept(revocations)
	return nil
}

func (n *Network) leaveAsMember(ctx context.Context, force bool) (recorded bool, err error) {
	if !force {
		if err := n.awaitAnyMember(ctx); err != nil {
			return false, err
		}
	}
	departure, err := n.self.signer().Depart()
	if err != nil {
		return false, err
	}
	news := &pb.News{Departures: []*pb.Decree{departure}}
	err = n.tellOfLeaving(ctx, news)
	// A member whose reply was lost may have said so since, in a refusal.
	recorded = err == nil || n.self.authority.Left(n.ID())
	tooOld := errors.Is(err, multistream.ErrNotSupported[protocol.ID]{})
	if !recorded && !force && !tooOld && len(n.Known()) > 0 {
		return false, api.Errorf(api.ErrUnknown, "no member has confirmed that this peer leaves: %v", err)
	}
	n.self.authority.AcceptDepartures(news.Departures)
	return recorded, nil
}

// awaitAnyMember waits for somebody to tell, if anybody is left.
func (n *Network) awaitAnyMember(ctx context.Context) error {
	for len(n.links.Best()) == 0 && len(n.Known()) > 0 {
		if !run.Sleep(ctx, 50*time.Millisecond) {
			return api.Errorf(api.ErrUnavailable, "this peer has not left, because it reaches no member that it could tell; "+
				"check `peer doctor`, or leave with --force and revoke it on an admin")
		}
	}
	return nil
}

// runningAdmins lists the other admins that answer now. One that is only on
// record may be lost, and nothing makes up for the last admin.
func (n *Network) runningAdmins(ctx context.Context) ([]peer.ID, error) {
	var admins []peer.ID
	_, err := n.updateRegistry(ctx, "leave", func(r *trust.Registry) (err error) {
		admins, err = r.Admins()
		return err
	})
	if errors.Is(err, api.ErrUnavailable) || errors.Is(err, api.ErrUnknown) {
		return nil, api.Errorf(api.ErrUnavailable, "this peer has not left, because an admin needs a quorum of the main group for that: %v", err)
	}
	if err != nil {
		return nil, err
	}
	admins = slices.DeleteFunc(append(admins, n.admins()...), func(id peer.ID) bool { return id == n.ID() })
	slices.Sort(admins)
	admins = slices.Compact(admins)

	ctx, cancel := context.WithTimeout(ctx, leaveTime)
	defer cancel()
	var asking sync.WaitGroup
	answered := make([]bool, len(admins))
	for i, id := range admins {
		asking.Go(func() { answered[i] = n.answersAsAdmin(ctx, id) })
	}
	asking.Wait()
	var running []peer.ID
	for i, id := range admins {
		if answered[i] {
			running = append(running, id)
		}
	}
	return running, nil
}

func (n *Network) answersAsAdmin(ctx context.Context, id peer.ID) bool {
	l, err := n.dialer.Connect(ctx, id)
	if err != nil || !l.Admin {
		return false
	}
	_, _, err = rpc.Probe(ctx, l.Conn, leaveTime)
	return err == nil
}

// knownMembers lists those whom this admin may have admitted, as far as it can
// tell without the ledger.
func (n *Network) knownMembers() (members []trust.Member) {
	for _, l := range n.links.Best() {
		members = append(members, trust.IssuedBy(n.ID(), l.Chain)...)
	}
	for _, id := range n.Known() {
		if c, ok := n.book.Get(id); ok && !n.Connected(id) {
			members = append(members, trust.Member{ID: id, Admin: c.Admin})
		}
	}
	return members
}

// tellOfLeaving tells every connected member, and fails if none has stored the news.
func (n *Network) tellOfLeaving(ctx context.Context, news *pb.News) error {
	ctx, cancel := context.WithTimeout(ctx, leaveTime)
	defer cancel()
	var telling sync.WaitGroup
	links := n.links.Best()
	errs := make([]error, len(links))
	for i, l := range links {
		telling.Go(func() { errs[i] = rpc.Exchange(ctx, l.Conn, leaveProtocol, news, new(pb.News), rpc.SmallMessage) })
	}
	telling.Wait()
	switch {
	case len(links) == 0:
		return errors.New("none is connected")
	case slices.Contains(errs, nil):
		return nil
	}
	return errors.Join(errs...)
}

// answerLeave cuts the sender off only when it has read the reply.
func (n *Network) answerLeave(s network.Stream) error {
	var news pb.News
	if err := s.SetDeadline(time.Now().Add(leaveTime)); err != nil {
		return err
	}
	if err := (protodelim.UnmarshalOptions{MaxSize: maxNews}).UnmarshalFrom(bufio.NewReader(s), &news); err != nil {
		return err
	}
	expelled, left := n.self.authority.Accept(news.Revocations), n.self.authority.AcceptDepartures(news.Departures)
	defer n.enforceDepartures(left)
	defer n.enforceRevocations(expelled)
	if !n.IsRevoked(s.Conn().RemotePeer()) {
		return errors.New("the news does not end the sender's certificate")
	}
	if err := n.self.save(); err != nil {
		return err
	}
	if err := rpc.WriteReply(s, new(pb.News)); err != nil {
		return err
	}
	_, err := io.Copy(io.Discard, s)
	return err
}
