package replication

import (
	"cmp"
	"context"
	"slices"
	"strings"

	"github.com/libp2p/go-libp2p/core/peer"

	"example.com/kith/api"
	kithv1 "example.com/kith/api/kith/v1"
	"example.com/kith/consensus/commit/commitpb"
	"example.com/kith/replication/objects"
	"example.com/kith/replication/objects/objectpb"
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
}

func traitsOf(config *commitpb.Config) Traits {
	if config == nil {
		return Traits{}
	}
	weak := config.Weak
	return Traits{cmp.Or(api.Consistency(weak.GetConsistency()), api.Strict), cmp.Or(weak.GetFounded(), config.Incarnation), membersOf(config)}
}

// KnownTraits returns what this peer has last heard of a group, without asking.
func (s *Service) KnownTraits(group string) Traits { return traitsOf(s.routes.config(group)) }

// FindTraits is KnownTraits that searches for a group that it has not heard of.
// It needs one replica, and no quorum.
func (s *Service) FindTraits(ctx context.Context, group string) (Traits, error) {
	group, err := objects.GroupName(group)
	if err != nil {
		return Traits{}, err
	}
	ctx, cancel := bounded(ctx)
	defer cancel()
	config, err := s.locate(ctx, group)
	return traitsOf(config), err
}

// Deleted reports whether the group that was founded then is certainly gone. It
// brings KnownTraits up to date, as far as it can.
func (s *Service) Deleted(ctx context.Context, group string, founded uint32) bool {
	ctx, cancel := bounded(ctx)
	defer cancel()
	if registration, _ := s.registration(ctx, group); registration.GetDeleted() && registration.Incarnation >= founded {
		s.routes.forget(group, registration.Incarnation)
		return true
	}
	s.askHolders(ctx, group, membersOf(s.routes.config(group)))
	return s.KnownTraits(group).Founded > founded
}

// weakness returns what a group that is founded in the epoch keeps in its config.
func weakness(settings *kithv1.GroupSettings, epoch uint32) *commitpb.Weak {
	if !api.Consistency(settings.GetConsistency()).Weak() {
		return nil
	}
	return &commitpb.Weak{Consistency: settings.Consistency, Founded: epoch}
}

// checkConsistency refuses a consistency that is unknown, or not the given one.
func checkConsistency(settings *kithv1.GroupSettings, fixed api.Consistency) error {
	switch asked := api.Consistency(settings.GetConsistency()); {
	case asked == "":
	case asked != api.Strict && !asked.Weak():
		return api.Errorf(api.ErrInvalid, "%.80q is not a consistency; choose strict, causal or slow", asked)
	case fixed != "" && asked != fixed:
		return api.Errorf(api.ErrInvalid, "the group is %s, and that cannot change; create another group, and copy the objects", fixed)
	}
	return nil
}

// ErrWeak refuses something that a weak group cannot do.
func ErrWeak(group string, consistency api.Consistency, what string) error {
	return api.Errorf(api.ErrInvalid, "the group %q is %s: each peer reads and writes its own copy, so it cannot serve %s, for which a quorum must agree; use a strict group",
		group, consistency, what)
}

// refuseWeak refuses what, if the group is known to be weak.
func (s *Service) refuseWeak(group, what string) error {
	if traits := s.KnownTraits(group); traits.Consistency.Weak() {
		return ErrWeak(group, traits.Consistency, what)
	}
	return nil
}

// refuseIfWeak keeps everything but its own records out of a weak group's
// replica, by whatever way a command has come.
func (r *replica) refuseIfWeak(cmd *objectpb.Command) error {
	weak := r.status().Config.GetWeak()
	if weak == nil {
		return nil
	}
	keys := append(slices.Clone(cmd.GetRead().GetKeys()), cmd.GetList().GetStart())
	for _, part := range []*objectpb.Part{cmd.GetCommit().GetPart(), cmd.GetHold().GetPart()} {
		for _, change := range part.GetChanges() {
			keys = append(keys, change.Key)
		}
	}
	if cmd.GetRun() != nil || cmd.GetBegin() != nil || slices.ContainsFunc(keys, func(key []byte) bool {
		return strings.HasPrefix(string(key), objects.UserPrefix) || strings.HasPrefix(string(key), objects.SpacePrefix)
	}) {
		return ErrWeak(r.group, api.Consistency(weak.Consistency), "transactions, operations, locks or topics")
	}
	return nil
}
