package fragments

import (
	"context"
	"errors"
	"log/slog"
	"maps"
	"slices"
	"time"

	"golang.org/x/sync/semaphore"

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

// repairer copies this peer's fragments to where they belong, and removes those that are not needed.
type repairer struct {
	*transport
	inventory *inventory
	log       *slog.Logger
	passes    *semaphore.Weighted // admits one at a time
}

func (r *repairer) run(ctx context.Context) {
	for count := 0; run.Sleep(ctx, upkeepEvery*time.Duration(1+count/batchSize)); {
		count = 0
		for group, uploads := range r.inventory.byGroup() {
			count += len(uploads)
			if err := r.maintain(ctx, group, false); err != nil {
				r.log.Debug("fragments are not all in place yet", "group", group, "err", err)
			}
		}
	}
}

func (r *repairer) settle(ctx context.Context, group string) error {
	for _, name := range slices.Sorted(maps.Keys(r.inventory.byGroup())) {
		for group == "" || group == name {
			err := r.maintain(ctx, name, true)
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

// maintain makes one pass over a group's uploads. With hurry it does not wait for
// members that are down, nor for uploads to finish.
func (r *repairer) maintain(ctx context.Context, group string, hurry bool) (failure error) {
	if r.passes.Acquire(ctx, 1) != nil {
		return context.Cause(ctx)
	}
	defer r.passes.Release(1)
	// The uploads are listed before the group is asked: each was Pending before
	// its first fragment was stored, so one that is Unnamed now will stay so.
	for uploads := range slices.Chunk(r.inventory.byGroup()[group], batchSize) {
		asked := time.Now()
		layout, states, err := r.ask(ctx, group, uploads)
		if err != nil {
			return err
		}
		for i, upload := range uploads {
			r.inventory.noteState(upload, states[i])
			if states[i] == Unnamed {
				r.inventory.collect(upload, asked.Add(-collectAfter))
			} else if states[i] == Named || hurry {
				if err := r.repair(ctx, layout, upload, hurry); err != nil {
					failure = err
				}
			}
		}
	}
	return failure
}

func (r *repairer) ask(ctx context.Context, group string, uploads []*pb.Upload) (Layout, []State, error) {
	ctx, cancel := context.WithTimeout(ctx, askTimeout)
	defer cancel()
	layout, err := r.cluster.Layout(ctx, group)
	if errors.Is(err, api.ErrNotFound) {
		return layout, slices.Repeat([]State{Unnamed}, len(uploads)), nil
	} else if err != nil {
		return layout, nil, err
	}
	states, err := r.cluster.States(ctx, group, uploads)
	return layout, states, err
}
