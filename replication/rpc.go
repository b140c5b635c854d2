package replication

import (
	"context"
	"errors"
	"strings"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"
	"google.golang.org/protobuf/proto"

	"example.com/kith/api"
	"example.com/kith/consensus/commit"
	"example.com/kith/consensus/commit/commitpb"
	"example.com/kith/internal/run"
	"example.com/kith/internal/wire"
	"example.com/kith/overlay"
	"example.com/kith/replication/objects"
	"example.com/kith/replication/objects/objectpb"
	pb "example.com/kith/replication/replica/replicapb"
)

// call sends a request to a peer, which may be this one. ctx needs a deadline.
func (s *Service) call(ctx context.Context, to peer.ID, group string, req *pb.Request) (*pb.Response, error) {
	known := s.routes.config(group)
	deadline, _ := ctx.Deadline()
	left := time.Until(deadline)
	if left -= min(left/4, 200*time.Millisecond+s.rtt(to)); left < time.Millisecond {
		return nil, overlay.ErrNotSent
	}
	raw, err := s.rpc.Call(ctx, to, wire.Encode(&pb.Request{
		Group: group, Incarnation: known.GetIncarnation(), Epoch: known.GetEpoch(), TimeoutMicros: left.Microseconds(), Body: req.Body,
	}))
	if err != nil {
		return nil, err
	}
	res := &pb.Response{}
	if err := proto.Unmarshal(raw, res); err != nil {
		return nil, errors.Join(overlay.ErrNoReply, err)
	}
	s.disputes.note(group, res.Dispute)
	s.hindrances.note(group, to, res.Hindrance)
	if res.Config != nil {
		s.learn(group, res.Config, wire.IDs[peer.ID](res.Lost))
	} else if len(res.Lost) > 0 {
		s.routes.learn(group, known, wire.IDs[peer.ID](res.Lost))
	}
	if res.Refusal != pb.Refusal_REFUSAL_UNSPECIFIED {
		return nil, refusal(res.Refusal)
	}
	return res, nil
}

func (s *Service) rtt(id peer.ID) time.Duration {
	member, _ := s.Monitor.Member(id)
	return member.RTT
}

// maxCallTime bounds what a request may ask for.
const maxCallTime = 24 * time.Hour

func micros(n int64) time.Duration {
	return time.Duration(min(max(n, 0), maxCallTime.Microseconds())) * time.Microsecond
}

func (s *Service) onRequest(ctx context.Context, from peer.ID, raw []byte) ([]byte, error) {
	req := &pb.Request{}
	if err := proto.Unmarshal(raw, req); err != nil {
		return nil, api.Errorf(api.ErrInvalid, "malformed request: %v", err)
	}
	if err := api.CheckName("group", req.Group); err != nil {
		return nil, err
	}
	ctx, cancel := context.WithTimeout(ctx, micros(req.TimeoutMicros))
	defer cancel()
	res, err := s.serve(ctx, from, req)
	if refused, ok := errors.AsType[refusal](err); ok {
		res = &pb.Response{Refusal: pb.Refusal(refused)}
	} else if err != nil {
		return nil, err
	}
	route := s.routes.get(req.Group)
	if route.config.GetIncarnation() >= req.Incarnation {
		res.Lost = wire.Bytes(route.lost)
	}
	if commit.Newer(route.config, &commitpb.Config{Incarnation: req.Incarnation, Epoch: req.Epoch}) {
		res.Config = route.config
	}
	if hasPeer(route.config.GetCurrent(), s.self) {
		res.Hindrance = s.hindrance(req.Group, s.self)
	}
	res.Dispute = s.disputes.about(req.Group, route.config)
	return wire.Encode(res), nil
}

func (s *Service) serve(ctx context.Context, from peer.ID, req *pb.Request) (*pb.Response, error) {
	switch body := req.Body.(type) {
	case *pb.Request_Locate:
		s.learnFromFounder(req.Group, body.Locate.GetKnown())
		if body.Locate.GetConfirm() {
			if _, _, err := s.confirm(ctx, req.Group); err != nil {
				return nil, noQuorum
			}
		}
		return &pb.Response{}, nil
	case *pb.Request_Enlist:
		return s.onEnlist(ctx, req.Group, body.Enlist)
	case *pb.Request_Thread:
		return s.onThread(ctx, body.Thread)
	case *pb.Request_Cancel:
		s.threads.cancel(req.Group, body.Cancel)
		return &pb.Response{}, nil
	}
	r := s.held(req.Group)
	if r == nil || !r.isMeantBy(req) {
		return nil, noReplica
	}
	res := &pb.Response{}
	var err error
	switch body := req.Body.(type) {
	case *pb.Request_Challenge:
		res.Unwritten, err = r.onChallenge(ctx, body.Challenge)
	case *pb.Request_UnwrittenSince:
		res.Unwritten, err = r.isUnwrittenSince(ctx, body.UnwrittenSince)
	case *pb.Request_Prevail:
		err = r.onPrevail(ctx, from)
	case *pb.Request_Run:
		if err = s.authorise(from, body.Run); err == nil {
			res.Result, err = r.execute(ctx, body.Run)
		}
	case *pb.Request_Peek:
		res.Result, err = r.onPeek(body.Peek)
	case *pb.Request_Seal:
		if err = s.requireAdmin(from, "delete or restore a group"); err == nil {
			err = r.seal.set(ctx, micros(body.Seal.GetMicros()))
		}
	case *pb.Request_Recheck:
		run.Wake(r.recheck)
	case *pb.Request_Changes:
		res.Changed, err = r.onChanges(ctx, body.Changes)
	case *pb.Request_Backup:
		res.Chunk, err = s.onBackup(ctx, from, r, body.Backup)
	default:
		err = errors.New("the peer does not know this request; upgrade it")
	}
	return res, err
}

// isMeantBy keeps a caller that uses one incarnation from reading or writing
// another, which a peer that both name as a member may hold.
func (r *replica) isMeantBy(req *pb.Request) bool {
	switch req.Body.(type) {
	case *pb.Request_Challenge, *pb.Request_UnwrittenSince, *pb.Request_Prevail, *pb.Request_Recheck:
		return true
	}
	return req.Incarnation == 0 || req.Incarnation == r.status().Config.Incarnation
}

// authorise lets only admins change a group's system records.
func (s *Service) authorise(from peer.ID, cmd *objectpb.Command) error {
	for _, part := range []*objectpb.Part{cmd.GetCommit().GetPart(), cmd.GetHold().GetPart()} {
		for _, change := range part.GetChanges() {
			if strings.HasPrefix(string(change.Key), objects.SystemPrefix) {
				return s.requireAdmin(from, "change the network's own records")
			}
		}
	}
	return nil
}

func (r *replica) onPeek(cmd *objectpb.Command) (result *objectpb.Result, err error) {
	if status := r.status(); !status.CaughtUp && !status.Readable {
		return nil, noQuorum
	}
	read := &objectpb.Command{Action: &objectpb.Command_Read{Read: cmd.GetRead()}}
	if err := r.peek(func(v *commit.View) { result = r.s.client.Operations.Apply(v, read, time.Now()) }); err != nil {
		return nil, err
	}
	return result, nil
}
