package replica

import (
	"context"
	"math"
	"time"

	"google.golang.org/protobuf/proto"

	"example.com/kith/api"
	"example.com/kith/consensus/commit"
	"example.com/kith/consensus/commit/commitpb"
	"example.com/kith/internal/durable"
	"example.com/kith/internal/errno"
	"example.com/kith/internal/run"
	pb "example.com/kith/replication/replica/replicapb"
)

// RaiseLevel brings the group to the highest level that this release knows. No
// older release can hold a replica of it afterwards.
func (r *Replica) RaiseLevel(ctx context.Context) error {
	status := r.Status()
	switch {
	case status.Config.Current.Level >= commit.Level:
		return nil
	case status.KnownLevel < commit.Level || !status.Settled:
		return api.Errorf(api.ErrUnavailable, "every replica of the group %q has to be up, and to run this release", r.Group)
	}
	next := proto.CloneOf(status.Config.Current)
	next.Level = commit.Level
	done := make(chan error, 1)
	return r.Submit(ctx, commit.Reconfiguration(next.Base, next, func(err error) { done <- err }), done)
}

// raiseFormat keeps a release that does not know the group's level from opening
// the store, before anything of that level is in it. It outwaits a full disk.
func (r *Replica) raiseFormat() error {
	for level := r.Status().Config.Current.Level; r.storedLevel < level; {
		err := r.env.Store.RaiseFormat(1 + level)
		if err == nil {
			r.storedLevel = level
		} else if !durable.IsFull(err) && !errno.IsOutOfDescriptors(err) || !run.Sleep(r.ctx, 100*time.Millisecond) {
			return err
		}
	}
	return nil
}

// frameOf wraps an envelope. One that needs a level gets a header that a replica
// of the first release refuses, so that its peer passes requests on to the others.
func frameOf(group string, env *commitpb.Envelope) *pb.Frame {
	frame := &pb.Frame{Group: group, Envelope: env}
	if env.Level > 0 {
		frame.Epoch, env.Epoch = env.Epoch, math.MaxUint32
	}
	return frame
}
