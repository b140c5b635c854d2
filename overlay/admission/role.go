package admission

import (
	"context"
	"slices"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"

	"example.com/kith/api"
	"example.com/kith/overlay/admission/trust"
	pb "example.com/kith/overlay/overlaypb"
	"example.com/kith/overlay/rpc"
)

// tellTimeout is how long a member has to hear of its new role.
const tellTimeout = 4 * time.Second

// Roles promotes and demotes members.
type Roles struct {
	self   *Identity
	admin  *Admin
	leaver *Leaver
	tell   *rpc.Service
}

// NewRoles begins to hear of changes to this peer's role.
func NewRoles(cfg Config, admin *Admin, leaver *Leaver) *Roles {
	hear := func(_ context.Context, _ peer.ID, news *pb.News) (*pb.News, error) {
		admin.revocations.acceptRevocations(news.Revocations)
		return nil, nil
	}
	return &Roles{self: cfg.Self, admin: admin, leaver: leaver, tell: cfg.Endpoint.Service("overlay.role", MaxNews, rpc.Handle(hear))}
}

// RoleChange is what Promote or Demote did.
type RoleChange struct {
	// Changed is false if the member had the role already.
	Changed bool
	// Told says that the member has its new certificate. If not, it gets that from the next member it meets.
	Told bool
	// Cancelled lists the open invitations that a demoted admin had issued.
	Cancelled []string
}

// Promote makes a member an admin. It needs an admin and a quorum. The member must
// be running, so that nobody counts on an admin that is lost, or too old to become one.
func (r *Roles) Promote(ctx context.Context, id peer.ID) (RoleChange, error) {
	if r.self.IsAdmin() {
		if err := r.tellMember(ctx, id); err != nil {
			return RoleChange{}, api.Errorf(api.ErrUnavailable, "only a running peer can be promoted, of a version that has `peer promote`: %v", err)
		}
	}
	return r.change(ctx, "promote", trust.Member{ID: id, Admin: true}, func(*trust.Registry) error { return nil })
}

// Demote makes an admin a member. It needs an admin and a quorum. An admin can
// demote itself only while another is running.
func (r *Roles) Demote(ctx context.Context, id peer.ID) (_ RoleChange, err error) {
	var others []peer.ID
	if id == r.self.id && r.self.IsAdmin() {
		if others, err = r.leaver.runningAdmins(ctx); err != nil {
			return RoleChange{}, err
		}
	}
	return r.change(ctx, "demote", trust.Member{ID: id}, func(registry *trust.Registry) error {
		if id == r.self.id && !slices.ContainsFunc(others, registry.StillAdmin) {
			return api.Errorf(api.ErrCondition, "the last admin cannot be demoted, and no other is running; start one, or make one with `peer promote`")
		}
		return nil
	})
}

func (r *Roles) change(ctx context.Context, verb string, m trust.Member, check func(*trust.Registry) error) (out RoleChange, err error) {
	var reached []trust.Member
	for _, l := range r.leaver.links.Best() {
		reached = append(reached, trust.IssuedBy(m.ID, l.Chain)...)
	}
	err = r.admin.administer(ctx, verb, func(registry *trust.Registry) error {
		admin, err := registry.IsAdmin(m.ID)
		if err != nil || admin == m.Admin && !r.shownOtherwise(m) {
			return err
		}
		if err := check(registry); err != nil {
			return err
		}
		out.Changed = true
		out.Cancelled, err = registry.SetRole(m, reached)
		return err
	})
	if err != nil {
		return RoleChange{}, err
	}
	out.Told = r.tellMember(ctx, m.ID) == nil
	return out, nil
}

// shownOtherwise reports whether a member's certificate has another role, which a
// ledger from a backup may not know of.
func (r *Roles) shownOtherwise(m trust.Member) bool {
	c, known := r.leaver.book.Get(m.ID)
	return known && r.self.authority.IsAdmin(m.ID, c.Admin) != m.Admin
}

func (r *Roles) tellMember(ctx context.Context, id peer.ID) error {
	ctx, cancel := context.WithTimeout(ctx, tellTimeout)
	defer cancel()
	_, err := rpc.Call[pb.News](ctx, r.tell, id, &pb.News{Revocations: r.self.authority.Revocations()})
	return err
}
