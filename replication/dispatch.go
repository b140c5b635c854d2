package replication

import (
	"context"
	"errors"
	"strings"

	"github.com/libp2p/go-libp2p/core/peer"

	"example.com/kith/consensus/commit"
	"example.com/kith/replication/backup"
	"example.com/kith/replication/compute"
	"example.com/kith/replication/groups"
	"example.com/kith/replication/internal/peers"
	"example.com/kith/replication/objects"
	"example.com/kith/replication/objects/objectpb"
	"example.com/kith/replication/replica"
	pb "example.com/kith/replication/replica/replicapb"
	"example.com/kith/replication/routing"
)

// dispatcher hands another peer's request to the part that answers it.
type dispatcher struct {
	peers     *peers.View
	replicas  *replica.Set
	router    *routing.Router
	inspector *groups.Inspector
	arbiter   *groups.Arbiter
	exporter  *backup.Exporter
	runner    *compute.Runner
}

func (d *dispatcher) serve(ctx context.Context, from peer.ID, req *pb.Request) (*pb.Response, error) {
	switch body := req.Body.(type) {
	case *pb.Request_Locate:
		d.replicas.LearnFromFounder(req.Group, body.Locate.GetKnown())
		if body.Locate.GetConfirm() {
			if _, _, err := d.inspector.Confirm(ctx, req.Group); err != nil {
				return nil, replica.ErrNoQuorum
			}
		}
		return &pb.Response{Level: commit.Level}, nil
	case *pb.Request_Enlist:
		return d.replicas.Enlist(ctx, req.Group, body.Enlist)
	case *pb.Request_Thread:
		return d.runner.Run(ctx, body.Thread)
	case *pb.Request_Cancel:
		d.runner.Cancel(req.Group, body.Cancel)
		return &pb.Response{}, nil
	}
	r := d.replicas.Get(req.Group)
	if r == nil || !isMeantFor(r, req) {
		return nil, replica.ErrNoReplica
	}
	res := &pb.Response{}
	var err error
	switch body := req.Body.(type) {
	case *pb.Request_Challenge:
		res.Unwritten, err = d.arbiter.Challenge(ctx, r, body.Challenge)
	case *pb.Request_UnwrittenSince:
		res.Unwritten, err = d.arbiter.IsUnwrittenSince(ctx, r, body.UnwrittenSince)
	case *pb.Request_Prevail:
		err = d.arbiter.Prevail(ctx, r, from)
	case *pb.Request_Run:
		if !req.Insist && d.router.PassesOn(r, body.Run) {
			return nil, replica.ErrNotSequencer
		}
		if err = d.authorise(from, body.Run); err == nil {
			res, err = d.router.Serve(ctx, from, r, body.Run)
		}
	case *pb.Request_Peek:
		res.Result, err = r.ReadLocal(body.Peek)
	case *pb.Request_Seal:
		if err = d.peers.RequireAdmin(from, "delete or restore a group"); err == nil {
			err = r.Seal(ctx, routing.Micros(body.Seal.GetMicros()))
		}
	case *pb.Request_Recheck:
		r.Recheck()
	case *pb.Request_Changes:
		res.Changed, err = r.Changes(ctx, body.Changes)
	case *pb.Request_Backup:
		res.Chunk, err = d.exporter.NextChunk(ctx, r, body.Backup)
	case *pb.Request_Hold:
		res.Held, err = d.exporter.Hold(ctx, r, body.Hold)
	default:
		err = errors.New("the peer does not know this request; upgrade it")
	}
	return res, err
}

// isMeantFor keeps a caller that uses one incarnation from reading or writing
// another, which a peer that both name as a member may hold.
func isMeantFor(r *replica.Replica, req *pb.Request) bool {
	switch req.Body.(type) {
	case *pb.Request_Challenge, *pb.Request_UnwrittenSince, *pb.Request_Prevail, *pb.Request_Recheck:
		return true
	}
	return req.Incarnation == 0 || req.Incarnation == r.Status().Config.Incarnation
}

// authorise lets only admins change a group's system records.
func (d *dispatcher) authorise(from peer.ID, cmd *objectpb.Command) error {
	for _, part := range []*objectpb.Part{cmd.GetCommit().GetPart(), cmd.GetHold().GetPart()} {
		for _, change := range part.GetChanges() {
			if strings.HasPrefix(string(change.Key), objects.SystemPrefix) {
				return d.peers.RequireAdmin(from, "change the network's own records")
			}
		}
	}
	return nil
}
