package ordered

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"
	"google.golang.org/protobuf/proto"

	"example.com/kith/api"
	"example.com/kith/consensus/commit"
	"example.com/kith/internal/run"
	"example.com/kith/internal/wire"
	"example.com/kith/replication/objects"
	"example.com/kith/replication/objects/objectpb"
	pb "example.com/kith/replication/ordered/orderedpb"
	"example.com/kith/replication/replica"
	"example.com/kith/replication/replica/replicapb"
	"example.com/kith/replication/routing"
)

// Mode says what a Program may do, and so where it runs.
type Mode = objectpb.Program_Mode

const (
	// Read sees the latest keys. It may scan many.
	Read = objectpb.Program_MODE_READ
	// StaleRead is Read on one replica's copy, and needs no quorum.
	StaleRead = objectpb.Program_MODE_STALE_READ
	// Lookup also sees leases. It holds up the replica, so it must be brief.
	Lookup = objectpb.Program_MODE_LOOKUP
	// Write is a Lookup that may change keys and leases. It applies at most once.
	Write = objectpb.Program_MODE_WRITE
	// Free is a Write that frees space, and so gets through on a disk that is low.
	Free = objectpb.Program_MODE_FREE
)

const (
	// cutOffAfter is how long a watcher goes without an answer before it fails.
	cutOffAfter = 10 * time.Second
	// avoidFor keeps a watcher from waiting for a stuck replica again before every page.
	avoidFor = 30 * time.Second
	// answerTimeout is how long one replica has, before the next is tried.
	answerTimeout = 2 * replica.IdleWait
	// A slow link carries promptPageBytes in that time. A larger page has largePageTimeout.
	promptPageBytes  = 256 << 10
	largePageTimeout = 30 * time.Second
)

// Service makes requests of ordered groups, from any member.
type Service struct {
	Client *objects.Client
	Router *routing.Router
	// Budget, if set, runs the reads that may be large, so that those of many callers take turns.
	Budget func(context.Context, func(context.Context) (*objectpb.Result, error)) (*objectpb.Result, error)
}

func (s *Service) read(ctx context.Context, group string, cmd *objectpb.Command) (*objectpb.Result, error) {
	once := func(ctx context.Context) (*objectpb.Result, error) { return s.Client.Once(ctx, group, cmd) }
	if s.Budget == nil {
		return once(ctx)
	}
	return s.Budget(ctx, once)
}

// query runs one of this package's own programs.
func (s *Service) query(ctx context.Context, group, program string, req, into proto.Message) error {
	result, err := s.read(ctx, group, ProgramCommand(program, Read, wire.Encode(req)))
	reply, err := objects.OnlyResult(result.GetReply(), err)
	return cmp.Or(err, proto.Unmarshal(reply.GetValue(), into))
}

// ProgramCommand returns the command that runs a Program.
func ProgramCommand(name string, mode Mode, request []byte) *objectpb.Command {
	return &objectpb.Command{Action: &objectpb.Command_Program{Program: &objectpb.Program{Name: name, Mode: mode, Request: request}}}
}

// Run runs a Program at a replica, and returns its reply, or an error with the kind and
// text of its own. It needs a deadline.
func (s *Service) Run(ctx context.Context, group, program string, mode Mode, request []byte) ([]byte, error) {
	result, err := s.Client.Once(ctx, group, ProgramCommand(program, mode, request))
	reply, err := objects.OnlyResult(result.GetReply(), err)
	return reply.GetValue(), err
}

// History returns a page of a key's events before a revision, the latest first. It needs a deadline.
func (s *Service) History(ctx context.Context, group, key string, before int64) (*pb.History, error) {
	page := &pb.History{}
	return page, s.query(ctx, group, historyProgram, &pb.HistoryRequest{Key: []byte(key), Before: before}, page)
}

// Watch sends the pages that answer a request and those that follow, and an empty one every
// few seconds while a quorum confirms that there are none. It goes on through another
// replica when one fails. It returns nil after a page that says that events were compacted,
// or that the group was started anew, and api.ErrUnavailable when it is cut off or ctx ends.
func (s *Service) Watch(ctx context.Context, group string, req *pb.ChangesRequest, send func(*pb.Changes) error) error {
	req = proto.CloneOf(req)
	var failed []peer.ID
	var failedAt time.Time
	var lineage uint32
	for heard := time.Now(); ; req.Wait = true {
		limited, cancel := context.WithTimeout(ctx, min(answerTimeout, cutOffAfter-time.Since(heard)))
		page, at, err := s.ask(limited, group, req, failed)
		cancel()
		if err == nil && page.TooLarge { // it waits in case it comes to a replica that is behind
			limited, cancel = context.WithTimeout(ctx, largePageTimeout)
			err = s.query(limited, group, changesProgram, &pb.ChangesRequest{Range: req.Range, After: page.Through, Skip: page.Skip, Previous: req.Previous, Wait: true}, page)
			cancel()
		}
		switch {
		case ctx.Err() != nil:
			return api.Errorf(api.ErrUnavailable, "the watch has ended: the peer is shutting down, or the call's time is up")
		case errors.Is(err, api.ErrNotFound), errors.Is(err, api.ErrInvalid):
			return err
		case err != nil && time.Since(heard) >= cutOffAfter:
			return api.Errorf(api.ErrUnavailable, "the watch is cut off: %v", s.Router.Liveness.ErrNoQuorum(group))
		case err != nil:
			failed, failedAt = append(failed, at), time.Now()
			if len(failed) >= len(s.Router.Liveness.Candidates(group, "")) {
				failed = nil
			}
			s.Router.Locator.Search(group)
			run.Sleep(ctx, routing.RetryEvery)
			continue
		}
		// The side of a split that prevails may have lower revisions than the one that was watched.
		now := commit.Lineage(s.Router.Routes.Config(group))
		if lineage != 0 && lineage != now && page.Revision < req.After {
			page = &pb.Changes{Through: req.After, Revision: page.Revision, Compacted: page.Revision}
		}
		if err := send(page); err != nil || page.Compacted != 0 {
			return err
		}
		req.After, req.Skip, lineage, heard = page.Through, page.Skip, now, time.Now()
		if time.Since(failedAt) > avoidFor {
			failed = nil
		}
	}
}

// ask asks the nearest replica that has not failed.
func (s *Service) ask(ctx context.Context, group string, req *pb.ChangesRequest, failed []peer.ID) (page *pb.Changes, at peer.ID, err error) {
	if r := s.Router.Replicas.Get(group); r != nil && r.IsMember(r.Status()) && !r.IsSuperseded() {
		if local, is := r.Ordering().(*driver); is && local.hasIndex() && !slices.Contains(failed, local.sequencer.self) {
			page, err = local.Changes(ctx, req)
			return page, local.sequencer.self, err
		}
	}
	if _, err := s.Router.Locator.Locate(ctx, group); err != nil {
		return nil, "", err
	}
	candidates := s.Router.Liveness.Candidates(group, "")
	at = candidates[max(slices.IndexFunc(candidates, func(id peer.ID) bool { return !slices.Contains(failed, id) }), 0)]
	req = proto.CloneOf(req)
	req.MaxBytes = cmp.Or(req.MaxBytes, promptPageBytes)
	cmd := ProgramCommand(changesProgram, Read, wire.Encode(req))
	res, err := s.Router.Caller.Call(ctx, at, group, &replicapb.Request{Body: &replicapb.Request_Run{Run: cmd}})
	reply, err := objects.OnlyResult(res.GetResult().GetReply(), err)
	page = &pb.Changes{}
	return page, at, cmp.Or(err, proto.Unmarshal(reply.GetValue(), page))
}
