package fragments

import (
	"context"
	"errors"
	"maps"
	"os"
	"slices"
	"sync"
	"time"

	"example.com/kith/api"
	"example.com/kith/internal/run"
	pb "example.com/kith/replication/fragments/fragmentpb"
)

const (
	// tendEvery is the pause between passes, for each batch of uploads held.
	tendEvery = 3 * time.Second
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
func (k *Keeper) Run(ctx context.Context) {
	for count := 0; run.Sleep(ctx, tendEvery*time.Duration(1+count/batchSize)); {
		count = 0
		for group, uploads := range k.byGroup() {
			count += len(uploads)
			if err := k.tend(ctx, group, false); err != nil {
				k.log.Debug("fragments are not all in place yet", "group", group, "err", err)
			}
		}
	}
}

// Settle returns once every fragment of a group that this peer holds is on a
// write quorum of the current members. An empty group means all of them.
func (k *Keeper) Settle(ctx context.Context, group string) error {
	for _, name := range slices.Sorted(maps.Keys(k.byGroup())) {
		for group == "" || group == name {
			err := k.tend(ctx, name, true)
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
func (k *Keeper) SettleAt(ctx context.Context, group string, peers []string) error {
	failures := make([]error, len(peers))
	var calls sync.WaitGroup
	for i, peer := range peers {
		up := func() bool { return peer == k.self || k.cluster.Health(peer) == Up }
		calls.Go(func() {
			for ; up(); failures[i] = nil {
				_, failures[i] = k.call(ctx, peer, &pb.Request{Upload: &pb.Upload{Group: group}, Action: &pb.Request_Settle{Settle: true}})
				if failures[i] == nil || !run.Sleep(ctx, retryAfter) {
					return
				}
			}
		})
	}
	calls.Wait()
	return errors.Join(failures...)
}

func (k *Keeper) byGroup() map[string][]*pb.Upload {
	k.mu.Lock()
	defer k.mu.Unlock()
	groups := map[string][]*pb.Upload{}
	for _, h := range k.uploads {
		groups[h.upload.Group] = append(groups[h.upload.Group], h.upload)
	}
	return groups
}

// tend makes one pass over a group's uploads. In a hurry it does not wait for
// members that are down, nor for uploads to finish.
func (k *Keeper) tend(ctx context.Context, group string, hurry bool) (failure error) {
	if err := acquire(ctx, k.tending); err != nil {
		return err
	}
	defer func() { <-k.tending }()
	// The uploads are listed before the group is asked: each was Pending before
	// its first fragment was stored, so one that is Unnamed now will stay so.
	for uploads := range slices.Chunk(k.byGroup()[group], batchSize) {
		asked := time.Now()
		layout, standings, err := k.ask(ctx, group, uploads)
		if err != nil {
			return err
		}
		for i, upload := range uploads {
			k.noteStanding(upload, standings[i])
			if standings[i] == Unnamed {
				k.collect(upload, asked.Add(-collectAfter))
			} else if standings[i] == Named || hurry {
				if err := k.repair(ctx, layout, upload, hurry); err != nil {
					failure = err
				}
			}
		}
	}
	return failure
}

// noteStanding counts an upload as used until it is first found unnamed. The
// group may have been out of reach for long, and just now been started anew,
// which is when a superseded replica needs the fragments for its backup.
func (k *Keeper) noteStanding(upload *pb.Upload, standing Standing) {
	k.mu.Lock()
	defer k.mu.Unlock()
	if h := k.uploads[string(upload.Id)]; h != nil && (standing != Unnamed || !h.unnamed) {
		h.used, h.unnamed = time.Now(), standing == Unnamed
	}
}

func (k *Keeper) ask(ctx context.Context, group string, uploads []*pb.Upload) (Layout, []Standing, error) {
	ctx, cancel := context.WithTimeout(ctx, askTimeout)
	defer cancel()
	layout, err := k.cluster.Layout(ctx, group)
	if errors.Is(err, api.ErrNotFound) {
		return layout, slices.Repeat([]Standing{Unnamed}, len(uploads)), nil
	} else if err != nil {
		return layout, nil, err
	}
	standings, err := k.cluster.Standings(ctx, group, uploads)
	return layout, standings, err
}

// collect removes an upload's fragments unless they have been used since a time.
func (k *Keeper) collect(upload *pb.Upload, since time.Time) {
	trash, err := k.forget(upload, since)
	if err = errors.Join(err, os.RemoveAll(trash)); err != nil {
		k.log.Warn("cannot remove fragments that are no longer needed", "dir", k.shelf.dir(upload.Id), "err", err)
	}
}

func (k *Keeper) forget(upload *pb.Upload, since time.Time) (trash string, err error) {
	k.mu.Lock()
	defer k.mu.Unlock()
	if h := k.uploads[string(upload.Id)]; h == nil || h.pins > 0 || h.used.After(since) {
		return "", nil
	}
	if trash, err = k.shelf.discard(upload.Id); err != nil {
		return trash, err
	}
	delete(k.uploads, string(upload.Id))
	for _, h := range k.uploads {
		if h.upload.Group == upload.Group {
			return trash, nil
		}
	}
	k.cluster.Announce(upload.Group, false)
	return trash, nil
}
