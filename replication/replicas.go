package replication

import (
	"context"

	"github.com/libp2p/go-libp2p/core/peer"

	"example.com/kith/replication/objects"
)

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
	if _, err := s.locate(ctx, group); err != nil {
		return "", err
	}
	return s.candidates(group, purpose)[0], nil
}
