package groups

import (
	"cmp"
	"context"

	"github.com/libp2p/go-libp2p/core/peer"

	"example.com/kith/api"
	kithv1 "example.com/kith/api/kith/v1"
	"example.com/kith/consensus/commit/commitpb"
	"example.com/kith/internal/wire"
	"example.com/kith/replication/replica"
	"example.com/kith/replication/routing"
)

// A weak group is a causal or slow one. Its replicas commit only its settings
// and members; package causal keeps its objects.

// Traits is what never changes about a group, and who holds it now.
type Traits struct {
	// Consistency is empty for a group that is not known.
	Consistency api.Consistency
	// Founded tells a weak group from others that had or will have its name: the
	// later has the higher number. For a strict group it is its incarnation.
	Founded uint32
	Members []peer.ID
	// Only, unless empty, has the only peers that may hold its data.
	Only []peer.ID
}

func traitsOf(config *commitpb.Config) Traits {
	if config == nil {
		return Traits{}
	}
	return Traits{replica.ConsistencyOf(config), cmp.Or(config.Kind.GetFounded(), config.Incarnation), replica.Members(config), wire.IDs[peer.ID](config.GetCurrent().GetOnly())}
}

// Catalog tells the Traits of groups. It needs no quorum of them.
type Catalog struct {
	Routes   *routing.Table
	Locator  *routing.Locator
	Registry *Registry
}

// KnownTraits returns what this peer has last heard of a group, without asking.
func (c *Catalog) KnownTraits(group string) Traits { return traitsOf(c.Routes.Config(group)) }

// FindTraits is KnownTraits that searches for a group that it has not heard of.
// It needs one replica, and no quorum.
func (c *Catalog) FindTraits(ctx context.Context, group string) (Traits, error) {
	config, err := c.Locator.Locate(ctx, group)
	return traitsOf(config), err
}

// Deleted reports whether the group that was founded then is certainly gone. It
// brings KnownTraits up to date, as far as it can.
func (c *Catalog) Deleted(ctx context.Context, group string, founded uint32) bool {
	if registration, _ := c.Registry.Get(ctx, group); registration.GetDeleted() && registration.Incarnation >= founded {
		c.Routes.Forget(group, registration.Incarnation)
		return true
	}
	c.Locator.AskHolders(ctx, group, replica.Members(c.Routes.Config(group)))
	return c.KnownTraits(group).Founded > founded
}

// kindFor returns what a group that is founded in the epoch keeps in its config.
func kindFor(settings *kithv1.GroupSettings, epoch uint32) *commitpb.Kind {
	if consistency := api.Consistency(settings.GetConsistency()); !consistency.Weak() && consistency != api.Ordered {
		return nil
	}
	return &commitpb.Kind{Consistency: settings.Consistency, Founded: epoch}
}

// checkConsistency refuses a consistency that is unknown, or not the given one.
func checkConsistency(settings *kithv1.GroupSettings, fixed api.Consistency) error {
	switch asked := api.Consistency(settings.GetConsistency()); {
	case asked == "":
	case asked != api.Strict && asked != api.Ordered && !asked.Weak():
		return api.Errorf(api.ErrInvalid, "%.80q is not a consistency; choose strict, ordered, causal or slow", asked)
	case fixed != "" && asked != fixed:
		return api.Errorf(api.ErrInvalid, "the group is %s, and that cannot change; create another group, and copy the objects", fixed)
	}
	return nil
}

// RefuseWeak refuses what, if the group is known to be weak.
func (c *Catalog) RefuseWeak(group, what string) error {
	if traits := c.KnownTraits(group); traits.Consistency.Weak() {
		return replica.ErrWeak(group, traits.Consistency, what)
	}
	return nil
}
