package admission

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"
	"github.com/libp2p/go-libp2p/core/protocol"
	"github.com/multiformats/go-multistream"

	"example.com/kith/api"
	"example.com/kith/internal/run"
	"example.com/kith/overlay/admission/trust"
	"example.com/kith/overlay/link"
	pb "example.com/kith/overlay/overlaypb"
	"example.com/kith/overlay/rpc"
)

// leaveProtocol carries the end of the sender's certificate. The reply says that it is on disk.
const leaveProtocol protocol.ID = "/kith/leave/1"

// leaveTimeout is how long a member has to answer a peer that leaves.
const leaveTimeout = 4 * time.Second

var errLastAdmin = api.Errorf(api.ErrCondition, "this peer has not left, because no other admin is running, and a network without one "+
	"can never again invite, revoke or make a backup. Start another admin, or add one with `peer invite --role admin`; or leave anyway with --force")

// Leaver takes this peer out of its network.
type Leaver struct {
	self   *Identity
	links  *link.Table
	book   *link.Book
	dialer *link.Dialer
	news   *rpc.Channel
	admin  *Admin
}

// NewLeaver returns a Leaver, which uses admin if this peer is one.
func NewLeaver(cfg Config, admin *Admin) *Leaver {
	return &Leaver{self: cfg.Self, links: cfg.Links, book: cfg.Book, dialer: cfg.Dialer, news: cfg.News, admin: admin}
}

// CheckLeave returns the error with which Leave would refuse now, unless forced.
func (lv *Leaver) CheckLeave(ctx context.Context) error {
	if !lv.self.IsAdmin() {
		return lv.awaitAnyMember(ctx)
	}
	running, err := lv.runningAdmins(ctx)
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
func (lv *Leaver) Leave(ctx context.Context, force bool) (recorded bool, err error) {
	if lv.self.IsAdmin() {
		recorded, err = true, lv.leaveAsAdmin(ctx, force)
	} else {
		recorded, err = lv.leaveAsMember(ctx, force)
	}
	if err != nil {
		return false, err
	}
	return recorded, lv.self.resign()
}

// leaveAsAdmin goes through the ledger, which puts it in order with admissions,
// with revocations, and with another admin that leaves at the same moment.
func (lv *Leaver) leaveAsAdmin(ctx context.Context, force bool) (err error) {
	var running []peer.ID
	if !force {
		running, err = lv.runningAdmins(ctx)
	}
	var revocations []*pb.SignedRecord
	if err == nil {
		revocations, err = lv.admin.updateRegistry(ctx, "leave", func(r *trust.Registry) error {
			if !force && !slices.ContainsFunc(running, r.StillAdmin) {
				return errLastAdmin
			}
			return r.Leave(lv.knownMembers())
		})
	}
	if earlier, ok := errors.AsType[*trust.LeftError](err); ok {
		revocations = earlier.Revocations
	} else if err != nil {
		return err
	}
	news := &pb.News{Revocations: revocations}
	_ = lv.tellOfLeaving(ctx, news) // failing that, the next admin to read the ledger spreads it
	lv.news.SendMessage(news, lv.links.IDs()...)
	lv.self.authority.Accept(revocations)
	return nil
}

func (lv *Leaver) leaveAsMember(ctx context.Context, force bool) (recorded bool, err error) {
	if !force {
		if err := lv.awaitAnyMember(ctx); err != nil {
			return false, err
		}
	}
	departure, err := lv.self.Signer().Depart()
	if err != nil {
		return false, err
	}
	news := &pb.News{Departures: []*pb.SignedRecord{departure}}
	err = lv.tellOfLeaving(ctx, news)
	// A member whose reply was lost may have said so since, in a refusal.
	recorded = err == nil || lv.self.authority.Left(lv.self.id)
	tooOld := errors.Is(err, multistream.ErrNotSupported[protocol.ID]{})
	if !recorded && !force && !tooOld && len(lv.book.IDs()) > 0 {
		return false, api.Errorf(api.ErrUnknown, "no member has confirmed that this peer leaves: %v", err)
	}
	lv.self.authority.AcceptDepartures(news.Departures)
	return recorded, nil
}

// awaitAnyMember waits for somebody to tell, if anybody is left.
func (lv *Leaver) awaitAnyMember(ctx context.Context) error {
	for len(lv.links.Best()) == 0 && len(lv.book.IDs()) > 0 {
		if !run.Sleep(ctx, 50*time.Millisecond) {
			return api.Errorf(api.ErrUnavailable, "this peer has not left, because it reaches no member that it could tell; "+
				"check `peer doctor`, or leave with --force and revoke it on an admin")
		}
	}
	return nil
}

// runningAdmins lists the other admins that answer now. One that is only on
// record may be lost, and nothing makes up for the last admin.
func (lv *Leaver) runningAdmins(ctx context.Context) ([]peer.ID, error) {
	var admins []peer.ID
	_, err := lv.admin.updateRegistry(ctx, "leave", func(r *trust.Registry) (err error) {
		admins, err = r.Admins()
		return err
	})
	if errors.Is(err, api.ErrUnavailable) || errors.Is(err, api.ErrUnknown) {
		return nil, api.Errorf(api.ErrUnavailable, "nothing has changed, because an admin needs a quorum of the main group for that: %v", err)
	}
	if err != nil {
		return nil, err
	}
	admins = slices.DeleteFunc(append(admins, knownAdmins(lv.self, lv.links, lv.book)...), func(id peer.ID) bool { return id == lv.self.id })
	slices.Sort(admins)
	admins = slices.Compact(admins)

	ctx, cancel := context.WithTimeout(ctx, leaveTimeout)
	defer cancel()
	answered := make([]bool, len(admins))
	run.Each(admins, func(i int, id peer.ID) { answered[i] = lv.answersAsAdmin(ctx, id) })
	var running []peer.ID
	for i, id := range admins {
		if answered[i] {
			running = append(running, id)
		}
	}
	return running, nil
}

func (lv *Leaver) answersAsAdmin(ctx context.Context, id peer.ID) bool {
	l, err := lv.dialer.Connect(ctx, id)
	if err != nil || !lv.self.CountsAsAdmin(id, l.Admin) {
		return false
	}
	_, _, err = rpc.Probe(ctx, l.Conn, leaveTimeout)
	return err == nil
}

// knownMembers lists those whom this admin may have admitted, as far as it can
// tell without the ledger.
func (lv *Leaver) knownMembers() (members []trust.Member) {
	for _, l := range lv.links.Best() {
		members = append(members, trust.IssuedBy(lv.self.id, l.Chain)...)
	}
	for _, id := range lv.book.IDs() {
		if c, ok := lv.book.Get(id); ok && !lv.links.Connected(id) {
			members = append(members, trust.Member{ID: id, Admin: c.Admin})
		}
	}
	return members
}

// tellOfLeaving tells every connected member, and fails if none has stored the news.
func (lv *Leaver) tellOfLeaving(ctx context.Context, news *pb.News) error {
	ctx, cancel := context.WithTimeout(ctx, leaveTimeout)
	defer cancel()
	links := lv.links.Best()
	errs := make([]error, len(links))
	run.Each(links, func(i int, l *link.Link) {
		errs[i] = rpc.Exchange(ctx, l.Conn, leaveProtocol, news, new(pb.News), rpc.SmallMessage)
	})
	switch {
	case len(links) == 0:
		return errors.New("none is connected")
	case slices.Contains(errs, nil):
		return nil
	}
	return errors.Join(errs...)
}
