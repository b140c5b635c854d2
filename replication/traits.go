package replication

import (
	"context"

	"github.com/libp2p/go-libp2p/core/peer"

	"example.com/kith/consensus/commit"
	"example.com/kith/replication/groups"
	"example.com/kith/replication/objects"
)

// Traits is what never changes about a group, and who holds it now.
type Traits = groups.Traits

// KnownTraits returns what this peer has last heard of a group, without asking.
func (s *Service) KnownTraits(group string) Traits { return s.Catalog.KnownTraits(group) }

// NextIncarnation returns a channel that is closed when this peer next hears that some
// group has been restored, recovered or made anew.
func (s *Service) NextIncarnation() <-chan struct{} { return s.Router.Routes.NewIncarnation.Next() }

// FirstVersion returns the lowest version that a group's present incarnation writes,
// as far as this peer has heard.
func (s *Service) FirstVersion(group string) uint64 {
	return commit.FirstVersion(s.KnownTraits(group).Founded)
}

// FindTraits is KnownTraits that searches for a group that it has not heard of.
// It needs one replica, and no quorum.
func (s *Service) FindTraits(ctx context.Context, group string) (Traits, error) {
	group, err := objects.GroupName(group)
	if err != nil {
		return Traits{}, err
	}
	ctx, cancel := bounded(ctx)
	defer cancel()
	return s.Catalog.FindTraits(ctx, group)
}

// Deleted reports whether the group that was founded then is certainly gone. It
// brings KnownTraits up to date, as far as it can.
func (s *Service) Deleted(ctx context.Context, group string, founded uint32) bool {
	ctx, cancel := bounded(ctx)
	defer cancel()
	return s.Catalog.Deleted(ctx, group, founded)
}

// Preferred returns the live replica of a group that serves some purpose. Peers
// agree on it as far as they agree on who is alive, so it may save work but must
// not be relied on for safety.
func (s *Service) Preferred(ctx context.Context, group, purpose string) (peer.ID, error) {
	group, err := objects.GroupName(group)
	if err != nil {
		return "", err
	}
	ctx, cancel := bounded(ctx)
	defer cancel()
	if _, err := s.Router.Locator.Locate(ctx, group); err != nil {
		return "", err
	}
	return s.Router.Liveness.Candidates(group, purpose)[0], nil
}
