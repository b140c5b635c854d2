package fragments

import (
	"context"
	"errors"
	"maps"
	"os"
	"slices"
	"time"

	"example.com/kith/api"
	"example.com/kith/internal/run"
	pb "example.com/kith/replication/fragments/fragmentpb"
)

const (
	// upkeepEvery is the pause between passes, for each batch of uploads held.
	upkeepEvery = 3 * time.Second
	// collectAfter is how long fragments outlive their manifest and last reader.
	collectAfter = 20 * time.Second
	// recheckAfter is when to look for lost copies although nothing has changed.
	recheckAfter = 10 * time.Minute
	askTimeout   = 10 * time.Second
	// batchSize is how many fragments, or uploads, are asked about at once.
	batchSize = 32
)

// Run repairs and collects this peer's fragments until ctx ends. A peer that
// holds none sends nothing.
func (s *Service) Run(ctx context.Context) {
	for count := 0; run.Sleep(ctx, upkeepEvery*time.Duration(1+count/batchSize)); {
		count = 0
		for group, uploads := range s.byGroup() {
			count += len(uploads)
			if err := s.upkeepPass(ctx, group, false); err != nil {
				s.log.Debug("fragments are not all in place yet", "group", group, "err", err)
			}
		}
	}
}

// Settle returns once every fragment of a group that this peer holds is on a
// write quorum of the current members. An empty group means all of them.
func (s *Service) Settle(ctx context.Context, group string) error {
	for _, name := range slices.Sorted(maps.Keys(s.byGroup())) {
		for group == "" || group == name {
			err := s.upkeepPass(ctx, name, true)
			if err == nil {
				break
			}
			if !run.Sleep(ctx, retryAfter) {
				return api.Errorf(api.ErrUnavailable, "the large objects of group %q are still being copied (%v)", name, err)
			}
		}
	}
	return nil
}

// SettleAt has each of the peers that is up Settle a group.
func (s *Service) SettleAt(ctx context.Context, group string, peers []string) error {
	failures := make([]error, len(peers))
	run.Each(peers, func(i int, peer string) {
		for range run.Tries(ctx, retryAfter, retryAfter) {
			failures[i] = nil
			if peer == s.self || s.cluster.Health(peer) == Up {
				_, failures[i] = s.call(ctx, peer, &pb.Request{Upload: &pb.Upload{Group: group}, Action: &pb.Request_Settle{Settle: true}})
			}
			if failures[i] == nil {
				return
			}
		}
	})
	return errors.Join(failures...)
}

func (s *Service) byGroup() map[string][]*pb.Upload {
	s.mu.Lock()
	defer s.mu.Unlock()
	groups := map[string][]*pb.Upload{}
	for _, h := range s.uploads {
		groups[h.upload.Group] = append(groups[h.upload.Group], h.upload)
	}
	return groups
}

// upkeepPass makes one pass over a group's uploads. In a hurry it does not wait for
// members that are down, nor for uploads to finish.
func (s *Service) upkeepPass(ctx context.Context, group string, hurry bool) (failure error) {
	if s.passes.Acquire(ctx, 1) != nil {
		return context.Cause(ctx)
	}
	defer s.passes.Release(1)
	// The uploads are listed before the group is asked: each was Pending before
	// its first fragment was stored, so one that is Unnamed now will stay so.
	for uploads := range slices.Chunk(s.byGroup()[group], batchSize) {
		asked := time.Now()
		layout, states, err := s.ask(ctx, group, uploads)
		if err != nil {
			return err
		}
		for i, upload := range uploads {
			s.noteState(upload, states[i])
			if states[i] == Unnamed {
				s.collect(upload, asked.Add(-collectAfter))
			} else if states[i] == Named || hurry {
				if err := s.repair(ctx, layout, upload, hurry); err != nil {
					failure = err
				}
			}
		}
	}
	return failure
}

// noteState counts an upload as used until it is first found unnamed. The
// group may have been out of reach for long, and just now been started anew,
// which is when a superseded replica needs the fragments for its backup.
func (s *Service) noteState(upload *pb.Upload, state State) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if h := s.uploads[string(upload.Id)]; h != nil && (state != Unnamed || !h.unnamed) {
		h.used, h.unnamed = time.Now(), state == Unnamed
	}
}

func (s *Service) ask(ctx context.Context, group string, uploads []*pb.Upload) (Layout, []State, error) {
	ctx, cancel := context.WithTimeout(ctx, askTimeout)
	defer cancel()
	layout, err := s.cluster.Layout(ctx, group)
	if errors.Is(err, api.ErrNotFound) {
		return layout, slices.Repeat([]State{Unnamed}, len(uploads)), nil
	} else if err != nil {
		return layout, nil, err
	}
	states, err := s.cluster.States(ctx, group, uploads)
	return layout, states, err
}

// collect removes an upload's fragments unless they have been used since a time.
func (s *Service) collect(upload *pb.Upload, since time.Time) {
	trash, err := s.forget(upload, since)
	if err = errors.Join(err, os.RemoveAll(trash)); err != nil {
		s.log.Warn("cannot remove fragments that are no longer needed", "dir", s.disk.dir(upload.Id), "err", err)
	}
}

func (s *Service) forget(upload *pb.Upload, since time.Time) (trash string, err error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if h := s.uploads[string(upload.Id)]; h == nil || h.pins > 0 || h.used.After(since) {
		return "", nil
	}
	if trash, err = s.disk.discard(upload.Id); err != nil {
		return trash, err
	}
	delete(s.uploads, string(upload.Id))
	for _, h := range s.uploads {
		if h.upload.Group == upload.Group {
			return trash, nil
		}
	}
	s.cluster.Announce(upload.Group, false)
	return trash, nil
}
