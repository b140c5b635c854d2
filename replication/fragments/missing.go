package fragments

import (
	"context"
	"time"

	"example.com/kith/api"
	pb "example.com/kith/replication/fragments/fragmentpb"
)

// verifyFor bounds the time spent on checking this peer's own copies of one value.
const verifyFor = 5 * time.Second

// Lost reports whether a fragment of a manifest is on no peer that can be
// reached. It fails unless a read quorum of the layout has answered, since only
// that is sure to hold every fragment that the group still has.
func (s *Service) Lost(ctx context.Context, layout Layout, upload *pb.Upload, hashes [][]byte) (bool, error) {
	// Loading removes a damaged copy, which would otherwise count until it is read.
	for i, began := 0, time.Now(); i < len(hashes) && time.Since(began) < verifyFor; i++ {
		_, _ = s.inventory.load(upload, hashes[i])
	}
	missing, answered := s.transport.missingAt(ctx, layout.Peers, upload, hashes)
	if len(missing) == 0 {
		return false, nil
	}
	// A former member drops its copy only once the members have theirs, so they are asked again last.
	missing, _ = s.transport.missingAt(ctx, s.transport.cluster.Holders(ctx, upload.Group), upload, missing)
	missing, again := s.transport.missingAt(ctx, layout.Peers, upload, missing)
	if len(missing) > 0 && (ctx.Err() != nil || !layout.Quorums.IsRead(answered&again)) {
		return false, errNoPart(upload)
	}
	return len(missing) > 0, nil
}

func errNoPart(upload *pb.Upload) error {
	return api.Errorf(api.ErrUnavailable, "no peer that can be reached has a part of %q; bring back the replicas of group %q that are down, and try again. "+
		"If they are gone for good, the object is lost: put it again, or delete it", upload.Name, upload.Group)
}
