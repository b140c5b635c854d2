package backup

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"sync"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"

	"example.com/kith/api"
	kithv1 "example.com/kith/api/kith/v1"
	"example.com/kith/internal/run"
	"example.com/kith/replication/replica"
	pb "example.com/kith/replication/replica/replicapb"
	"example.com/kith/replication/routing"
)

// cutStart is how long a backup of all groups may take to get its snapshots.
const cutStart = 30 * time.Second

// part is one group of a backup of all.
type part struct {
	group       string
	consistency api.Consistency
	// at has the snapshot, unless the group is weak.
	at       peer.ID
	snapshot uint64
}

func (p part) isWeak() bool { return p.consistency.Weak() }

// BackupAll sends a file for each group that is not weak, and only the names of those that are.
// It sends nothing unless mayExport allows each of the latter.
//
// The snapshots are of one moment: no group is thawed until all are frozen, and each
// thaw proves that its group has stood still. A transaction across groups then counts
// as committed in all of them if its record says so in the snapshot of its primary.
func (f *Fetcher) BackupAll(ctx context.Context, mayExport func(group string) error, send func(*kithv1.BackupAllResponse) error) error {
	parts, err := f.cut(ctx)
	if err != nil {
		return err
	}
	var keeping sync.WaitGroup
	ctx, cancel := context.WithCancel(ctx)
	defer f.release(ctx, parts)
	defer keeping.Wait()
	defer cancel()
	keeping.Go(func() {
		for run.Sleep(ctx, Idle/4) {
			_, _ = f.holdAll(ctx, parts, pb.Hold_STEP_KEEP, nil) // a loss shows when that group's turn comes
		}
	})
	// The client stops reading while it exports a weak group, which an open snapshot would not outlast.
	strict := slices.DeleteFunc(slices.Clone(parts), part.isWeak)
	weak := slices.DeleteFunc(slices.Clone(parts), func(p part) bool { return !p.isWeak() })
	for _, p := range weak {
		if err := mayExport(p.group); err != nil {
			return err
		}
	}
	for _, p := range append(strict, weak...) {
		if err := send(&kithv1.BackupAllResponse{Group: p.group, Consistency: string(p.consistency)}); err != nil {
			return err
		}
		if p.isWeak() {
			continue
		}
		first, err := f.readBackup(ctx, p.at, p.group, &pb.Backup{Held: p.snapshot}, Idle)
		if err == nil {
			err = f.sendFile(ctx, p.at, p.group, first, func(res *kithv1.BackupResponse) error { return send(&kithv1.BackupAllResponse{File: res}) })
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// cut has a replica of each group hold a snapshot of the same moment.
func (f *Fetcher) cut(ctx context.Context) (parts []part, err error) {
	ctx, cancel := context.WithTimeout(ctx, cutStart)
	defer cancel()
	for turn := 0; ; turn++ {
		if parts, err = f.plan(ctx, turn); err != nil {
			return nil, err
		}
		if err = f.tryCut(ctx, parts); err == nil {
			return parts, nil
		}
		f.release(ctx, parts)
		if !run.Sleep(ctx, 10*routing.RetryEvery) {
			return nil, api.Errorf(api.ErrUnavailable, "the groups could not all be held still at once: %v", err)
		}
	}
}

// plan lists the groups, and chooses a replica of each.
func (f *Fetcher) plan(ctx context.Context, turn int) ([]part, error) {
	ctx, cancel := context.WithTimeout(ctx, backupStart)
	defer cancel()
	names, err := f.Registry.Names(ctx)
	parts, errs := make([]part, len(names)), make([]error, len(names))
	run.Each(names, func(i int, group string) {
		traits, err := f.Catalog.FindTraits(ctx, group)
		if parts[i] = (part{group: group, consistency: traits.Consistency}); err == nil && !traits.Consistency.Weak() {
			_, err = f.Inspector.Policy(ctx, group) // waits for a quorum, or says why there is none
			if candidates := f.Liveness.Candidates(group, ""); err == nil {
				parts[i].at = candidates[turn%len(candidates)]
			}
		}
		errs[i] = err
	})
	return parts, cmp.Or(err, cmp.Or(errs...))
}

func (f *Fetcher) tryCut(ctx context.Context, parts []part) error {
	frozen, err := f.holdAll(ctx, parts, pb.Hold_STEP_FREEZE, nil)
	var committed [][]byte
	for i, held := range frozen {
		parts[i].snapshot, committed = held.GetSnapshot(), append(committed, held.GetCommitted()...)
	}
	if err != nil {
		return err
	}
	if _, err := f.holdAll(ctx, parts, pb.Hold_STEP_THAW, committed); err != nil {
		return err
	}
	// A group that was created meanwhile can have had a part in a transaction.
	names, err := f.Registry.Names(ctx)
	if err == nil && !slices.EqualFunc(names, parts, func(name string, p part) bool { return name == p.group }) {
		err = errors.New("groups are being created or deleted")
	}
	return err
}

func (f *Fetcher) release(ctx context.Context, parts []part) {
	_, _ = f.holdAll(context.WithoutCancel(ctx), parts, pb.Hold_STEP_RELEASE, nil) // or they are dropped when idle
}

// holdAll takes a step with every snapshot at once.
func (f *Fetcher) holdAll(ctx context.Context, parts []part, step pb.Hold_Step, committed [][]byte) ([]*pb.Held, error) {
	ctx, cancel := context.WithTimeout(ctx, replica.FreezeFor)
	defer cancel()
	held, errs := make([]*pb.Held, len(parts)), make([]error, len(parts))
	run.Each(parts, func(i int, p part) {
		if p.isWeak() || p.snapshot == 0 && step != pb.Hold_STEP_FREEZE {
			return
		}
		hold := &pb.Hold{Step: step, Snapshot: p.snapshot, Committed: committed}
		res, err := f.Caller.Call(ctx, p.at, p.group, &pb.Request{Body: &pb.Request_Hold{Hold: hold}})
		if held[i] = res.GetHeld(); err != nil || held[i] == nil {
			errs[i] = api.Errorf(api.ErrUnavailable, "%q at %s: %v", p.group, f.Peers.Name(p.at), cmp.Or[error](err, replica.ErrNoReplica))
		}
	})
	return held, cmp.Or(errs...)
}
