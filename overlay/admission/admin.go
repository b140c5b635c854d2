package admission

import (
	"context"
	"errors"
	"log/slog"
	"slices"
	"sync/atomic"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"
	"golang.org/x/sync/errgroup"

	"example.com/kith/api"
	"example.com/kith/internal/access"
	"example.com/kith/internal/ledger"
	"example.com/kith/internal/platform"
	"example.com/kith/overlay/admission/trust"
	"example.com/kith/overlay/link"
	pb "example.com/kith/overlay/overlaypb"
)

// Admin changes the ledger of invitations, admissions and revocations. On a peer
// that is no admin, it refuses.
type Admin struct {
	self        *Identity
	log         *slog.Logger
	clock       platform.Clock
	book        *link.Book
	dialer      *link.Dialer
	revocations *Revocations
	contacts    func() []link.Contact
	ledger      atomic.Pointer[ledger.Ledger]
}

// NewAdmin returns an Admin, which needs SetLedger. contacts returns those from
// which a token's list of members is made: this peer's first, then the best.
func NewAdmin(cfg Config, revocations *Revocations, contacts func() []link.Contact) *Admin {
	return &Admin{
		self: cfg.Self, log: cfg.Logger, clock: cfg.Clock, book: cfg.Book, dialer: cfg.Dialer,
		revocations: revocations, contacts: contacts,
	}
}

// SetLedger says where an admin keeps invitations and the roster.
func (a *Admin) SetLedger(l ledger.Ledger) { a.ledger.Store(&l) }

// Revocation is what Revoke did beside expelling a peer.
type Revocation struct {
	// Kept lists the members and guests whom the peer admitted. They stay.
	Kept []peer.ID
	// Cancelled lists the open invitations that the peer had issued or used.
	Cancelled []string
}

// Revoke expels a peer for good. It needs an admin, and a quorum of the ledger.
func (a *Admin) Revoke(ctx context.Context, id peer.ID) (Revocation, error) {
	if id == a.self.id && a.self.IsAdmin() {
		return Revocation{}, api.Errorf(api.ErrInvalid, "a peer cannot revoke itself; use `peer leave`, or revoke it on another admin")
	}
	var out trust.Outcome
	err := a.administer(ctx, "revoke", func(r *trust.Registry) (err error) {
		out, err = r.Revoke(id)
		return err
	})
	out.Kept = slices.DeleteFunc(out.Kept, a.self.IsRevoked) // the ledger does not know who has left
	return Revocation(out), err
}

// EnrolMembers enters every member that this admin can reach in the roster of
// whoever admitted it. A ledger that has gone back in time lacks the latest
// admissions, and revoking their admin would cut those members off.
func (a *Admin) EnrolMembers(ctx context.Context) error {
	// In a large network nearly all must be dialled, so each has its own time.
	const dialTime, parallelDials, chainsPerCommit = 3 * time.Second, 64, 200
	allDials := time.Minute
	if deadline, ok := ctx.Deadline(); ok {
		allDials = min(allDials, max(dialTime, time.Until(deadline)/2)) // the rest is for the commit
	}
	dialling, cancel := context.WithTimeout(ctx, allDials)
	defer cancel()
	known := a.book.IDs()
	chains := make([]trust.Chain, len(known))
	var dials errgroup.Group
	dials.SetLimit(parallelDials)
	for i, id := range known {
		dials.Go(func() error {
			one, cancel := context.WithTimeout(dialling, dialTime)
			defer cancel()
			if l, err := a.dialer.Connect(one, id); err == nil {
				chains[i] = l.Chain
			}
			return nil
		})
	}
	_ = dials.Wait()
	for part := range slices.Chunk(append(chains, a.self.Signer().Chain), chainsPerCommit) {
		if err := a.administer(ctx, "enrol members", func(r *trust.Registry) error { return r.EnrolChains(part) }); err != nil {
			return err
		}
	}
	return nil
}

// redeem decides a claim that a Sponsor has brought.
func (a *Admin) redeem(ctx context.Context, _ peer.ID, claim *pb.Claim) (*pb.JoinReply, error) {
	if !a.self.IsAdmin() {
		return nil, api.Errorf(api.ErrUnavailable, "%s is not an admin", a.self.id)
	}
	var reply pb.JoinReply
	err := a.administer(ctx, "admit", func(r *trust.Registry) (err error) {
		reply.Chain, err = r.Redeem(claim)
		return err
	})
	if err != nil {
		return nil, err
	}
	a.log.Info("admitted a peer", "peer", peer.ID(claim.Subject), "invitation", trust.InvitationID(claim.Key))
	return &reply, nil
}

// redeemGuest is redeem for a guest.
func (a *Admin) redeemGuest(ctx context.Context, _ peer.ID, request *pb.JoinRequest) (*pb.JoinReply, error) {
	if !a.self.IsAdmin() {
		return nil, api.Errorf(api.ErrUnavailable, "%s is not an admin", a.self.id)
	}
	var reply pb.JoinReply
	err := a.administer(ctx, "admit", func(r *trust.Registry) (err error) {
		reply.Chain, err = r.RedeemGuest(request.Claim, request.GuestName)
		return err
	})
	if err != nil {
		return nil, err
	}
	a.log.Info("admitted a guest", "name", request.GuestName, "peer", peer.ID(request.Claim.Subject), "invitation", trust.InvitationID(request.Claim.Key))
	return &reply, nil
}

// SetGrants replaces a guest's grants. It needs an admin, and a quorum of the ledger.
func (a *Admin) SetGrants(ctx context.Context, id peer.ID, grants access.Grants) (guest *pb.Guest, err error) {
	err = a.administer(ctx, "change a guest's access", func(r *trust.Registry) (err error) {
		guest, err = r.SetGrants(id, grants.Strings())
		return err
	})
	return guest, err
}

// administer runs one ledger transaction as an admin.
func (a *Admin) administer(ctx context.Context, verb string, change func(*trust.Registry) error) error {
	revocations, err := a.updateRegistry(ctx, verb, change)
	if left, ok := errors.AsType[*trust.LeftError](err); ok {
		revocations, err = left.Revocations, api.Errorf(api.ErrUnavailable, "%v", err)
	}
	if demoted, ok := errors.AsType[*trust.DemotedError](err); ok {
		revocations, err = demoted.Revocations, api.Errorf(api.ErrUnavailable, "%v", err)
	}
	// This also spreads a revocation whose author died just after committing it.
	a.revocations.acceptRevocations(revocations)
	return err
}

// updateRegistry is administer, but leaves the ledger's revocations to the caller.
func (a *Admin) updateRegistry(ctx context.Context, verb string, change func(*trust.Registry) error) ([]*pb.SignedRecord, error) {
	if !a.self.IsAdmin() {
		return nil, api.Errorf(api.ErrDenied, "only an admin may %s, and this peer is not one; run this on an admin (`peer access show` lists them)", verb)
	}
	l := a.ledger.Load()
	if l == nil {
		return nil, api.Errorf(api.ErrUnavailable, "this peer is still starting; try again")
	}
	// The last run may fail only because an earlier one has committed, which Update finds out.
	var revocations []*pb.SignedRecord
	err := (*l).Update(ctx, func(tx ledger.Tx) error {
		registry, err := trust.OpenRegistry(tx, a.self.Signer(), a.self.authority.Revocations(), a.clock.Now())
		if left, ok := errors.AsType[*trust.LeftError](err); ok {
			revocations = left.Revocations
		} else if demoted, ok := errors.AsType[*trust.DemotedError](err); ok {
			revocations = demoted.Revocations
		}
		if err != nil {
			return err
		}
		err = change(registry)
		revocations = registry.Revocations()
		return err
	})
	if err != nil {
		return nil, err
	}
	return revocations, nil
}
