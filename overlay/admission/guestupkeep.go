package admission

import (
	"context"
	"errors"

	"github.com/libp2p/go-libp2p/core/peer"

	"example.com/kith/api"
	"example.com/kith/internal/wire"
	"example.com/kith/overlay/admission/trust"
	"example.com/kith/overlay/link"
	pb "example.com/kith/overlay/overlaypb"
	"example.com/kith/overlay/rpc"
)

// GuestUpkeep makes the changes to guests' records that no operator asks for. Only
// an admin may write the ledger, so any other member asks one.
type GuestUpkeep struct {
	self    *Identity
	links   *link.Table
	book    *link.Book
	admin   *Admin
	service *rpc.Service
}

// NewGuestUpkeep begins to answer other members.
func NewGuestUpkeep(cfg Config, admin *Admin) *GuestUpkeep {
	u := &GuestUpkeep{self: cfg.Self, links: cfg.Links, book: cfg.Book, admin: admin}
	u.service = cfg.Endpoint.Service("overlay.guests", rpc.SmallMessage, rpc.Handle(u.answer))
	return u
}

// Renew notes that up to 200 ephemeral guests are still connected.
func (u *GuestUpkeep) Renew(ctx context.Context, ids []peer.ID) error {
	return u.ask(ctx, &pb.GuestUpkeep{Renew: wire.Bytes(ids)})
}

// Remove deletes the record of a guest that leaves.
func (u *GuestUpkeep) Remove(ctx context.Context, id peer.ID) error {
	return u.ask(ctx, &pb.GuestUpkeep{Leave: []byte(id)})
}

// Expire deletes the records that have not been renewed since they were read. It needs an admin.
func (u *GuestUpkeep) Expire(ctx context.Context, expired []*pb.Guest) error {
	return u.admin.administer(ctx, "expire guests", func(r *trust.Registry) (err error) {
		for i := 0; i < len(expired) && err == nil; i++ {
			err = r.Guests().Expire(expired[i])
		}
		return err
	})
}

func (u *GuestUpkeep) ask(ctx context.Context, request *pb.GuestUpkeep) error {
	err := errors.New("none is known")
	for _, admin := range knownAdmins(u.self, u.links, u.book) {
		attempt, cancel := context.WithTimeout(ctx, redeemTimeout)
		_, err = rpc.Call[pb.GuestUpkeep](attempt, u.service, admin, request)
		if cancel(); err == nil {
			return nil
		}
	}
	return api.Errorf(api.ErrUnavailable, "that needs a running admin and a quorum of the main group: %v", err)
}

func (u *GuestUpkeep) answer(ctx context.Context, _ peer.ID, request *pb.GuestUpkeep) (*pb.GuestUpkeep, error) {
	return nil, u.admin.administer(ctx, "change a guest's record", func(r *trust.Registry) (err error) {
		if len(request.Leave) > 0 {
			err = r.Guests().Remove(peer.ID(request.Leave), "leave")
		}
		for i := 0; i < len(request.Renew) && err == nil; i++ {
			err = r.Guests().Renew(peer.ID(request.Renew[i]))
		}
		return err
	})
}
