package fragments

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"time"

	"example.com/kith/consensus/quorum"
	pb "example.com/kith/replication/fragments/fragmentpb"
)

// repair puts an upload's fragments where they belong, unless they were there
// when last checked and nothing has changed since.
func (s *Service) repair(ctx context.Context, layout Layout, upload *pb.Upload, hurry bool) error {
	usable := s.membersAt(layout, Down)
	if hurry {
		usable = s.membersAt(layout, Up)
	}
	situation := fmt.Sprint(layout.Base, usable)
	if !s.beginRepair(upload, situation) {
		return nil
	}
	listed := time.Now()
	hashes, err := s.disk.hashes(upload.Id)
	if err == nil && len(hashes) == 0 {
		s.collect(upload, listed)
	}
	// Holders that go in different orders rarely send the same fragment twice.
	rand.Shuffle(len(hashes), func(i, j int) { hashes[i], hashes[j] = hashes[j], hashes[i] })
	tidy := true
	for batch := range slices.Chunk(hashes, batchSize) {
		if err = errors.Join(err, ctx.Err()); err != nil {
			break
		}
		var surplus [][]byte
		surplus, err = s.spread(ctx, layout, usable, upload, batch)
		tidy = s.shed(ctx, layout, upload, surplus) && tidy
	}
	s.endRepair(upload, situation, err == nil && tidy)
	return err
}

// repairing marks an upload during a repair. A fragment that arrives meanwhile
// clears the mark, so that the repair does not count for it.
const repairing = "repairing"

func (s *Service) beginRepair(upload *pb.Upload, situation string) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	h := s.uploads[string(upload.Id)]
	if h == nil || h.settled == situation && time.Since(h.settledAt) < recheckAfter {
		return false
	}
	h.settled = repairing
	return true
}

func (s *Service) endRepair(upload *pb.Upload, situation string, done bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if h := s.uploads[string(upload.Id)]; h != nil && h.settled == repairing && done {
		h.settled, h.settledAt = situation, time.Now()
	}
}

// whoHas returns, for each fragment, the members that say that they have it.
func (s *Service) whoHas(ctx context.Context, layout Layout, members quorum.Set, upload *pb.Upload, survey *pb.Survey) (have []quorum.Set, answered quorum.Set) {
	replies, answered, _ := s.callAll(ctx, layout, members, &pb.Request{Upload: upload, Action: &pb.Request_Survey{Survey: survey}})
	have = make([]quorum.Set, len(survey.Hashes))
	for member, reply := range replies {
		for i := range min(len(reply), len(have)) {
			if reply[i] == 1 {
				have[i] = have[i].With(member)
			}
		}
	}
	return have, answered
}

var errUnplaced = errors.New("a replica that should hold them does not answer")

// spread gives fragments to the usable members that should have them. It returns
// those that do not belong here, and whose owners have them.
func (s *Service) spread(ctx context.Context, layout Layout, usable quorum.Set, upload *pb.Upload, hashes [][]byte) (surplus [][]byte, failure error) {
	have, answered := s.whoHas(ctx, layout, usable, upload, &pb.Survey{Hashes: hashes})
	for i, hash := range hashes {
		holders, possible := layout.targets(hash, usable)
		if missing := holders & answered &^ have[i]; missing != 0 {
			data, err := s.load(upload, hash)
			if errors.Is(err, errMissing) {
				continue
			} else if err != nil {
				return surplus, err
			}
			stored, err := s.storeAt(ctx, layout, missing, upload, data)
			have[i] |= stored
			if err != nil {
				failure = err
			}
		}
		if failure == nil && (!possible || holders&^have[i] != 0) {
			failure = errUnplaced
		}
		if owners := layout.owners(hash); !owners.Has(slices.Index(layout.Peers, s.self)) && owners&^have[i] == 0 {
			surplus = append(surplus, hash)
		}
	}
	return surplus, failure
}

// shed drops fragments for which all their owners vouch, and reports whether
// that was all of them.
func (s *Service) shed(ctx context.Context, layout Layout, upload *pb.Upload, hashes [][]byte) (all bool) {
	var allOwners quorum.Set
	for _, hash := range hashes {
		allOwners |= layout.owners(hash)
	}
	have, _ := s.whoHas(ctx, layout, allOwners, upload, &pb.Survey{Hashes: hashes, DropAt: layout.Base})
	dropped := 0
	s.atBase(upload.Group, layout.Base, func() {
		for i, hash := range hashes {
			if layout.owners(hash)&^have[i] == 0 && s.disk.drop(upload.Id, hash) == nil {
				dropped++
			}
		}
	})
	return dropped == len(hashes)
}
