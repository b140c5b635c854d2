package fragments

import (
	"context"
	"slices"
	"time"

	"example.com/kith/api"
	"example.com/kith/consensus/quorum"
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
		_, _ = s.load(upload, hashes[i])
	}
	missing, answered := s.missingAt(ctx, layout.Peers, upload, hashes)
	if len(missing) == 0 {
		return false, nil
	}
	// A former member drops its copy only once the members have theirs, so they are asked again last.
	missing, _ = s.missingAt(ctx, s.cluster.Holders(ctx, upload.Group), upload, missing)
	missing, again := s.missingAt(ctx, layout.Peers, upload, missing)
	if len(missing) > 0 && (ctx.Err() != nil || !layout.Quorums.IsRead(answered&again)) {
		return false, errNoPart(upload)
	}
	return len(missing) > 0, nil
}

// missingAt returns the fragments that none of the peers has, and those of the
// peers that answered every question.
func (s *Service) missingAt(ctx context.Context, peers []string, upload *pb.Upload, hashes [][]byte) (missing [][]byte, answered quorum.Set) {
	asked := Layout{Peers: peers[:min(len(peers), quorum.MaxMembers)]}
	answered = s.membersAt(asked, Up)
	for batch := range slices.Chunk(hashes, batchSize) {
		var have []quorum.Set
		have, answered = s.whoHas(ctx, asked, answered, upload, &pb.Survey{Hashes: batch})
		for i, hash := range batch {
			if have[i] == 0 {
				missing = append(missing, hash)
			}
		}
	}
	return missing, answered
}

func errNoPart(upload *pb.Upload) error {
	return api.Errorf(api.ErrUnavailable, "no peer that can be reached has a part of %q; bring back the replicas of group %q that are down, and try again. "+
		"If they are gone for good, the object is lost: put it again, or delete it", upload.Name, upload.Group)
}
