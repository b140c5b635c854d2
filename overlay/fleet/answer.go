package fleet

import (
	"context"
	"errors"
	"fmt"
	"runtime/debug"
	"strings"

	"github.com/libp2p/go-libp2p/core/peer"
	"google.golang.org/protobuf/types/known/emptypb"

	"example.com/kith/api"
	"example.com/kith/consensus/wave"
	"example.com/kith/internal/expr"
	pb "example.com/kith/overlay/fleet/fleetpb"
	"example.com/kith/overlay/rpc"
)

const (
	// maxResponding bounds the responders that run at once. Past it a query is
	// told that the peer is busy, and past maxAnswering it is dropped.
	maxResponding = 256
	maxAnswering  = 1024
	maxErrorBytes = 4 << 10
)

// addressed reports whether a call is meant for this peer. The sender has
// decided that already, unless it did not know of this peer.
func (f *Fleet) addressed(visit wave.Visit, call *pb.Call) bool {
	if !visit.Unforeseen {
		return true
	}
	filter, err := expr.Compile(call.GetWhere())
	if err != nil {
		return false
	}
	self, _ := f.cfg.Membership.Member(peer.ID(f.self))
	subject := f.subject(self)
	subject.RTT = -1
	matches, _ := filter.Match(subject) // too costly is no match
	return matches
}

// answer runs a responder, away from the lock that its caller holds.
func (f *Fleet) answer(visit wave.Visit, call *pb.Call) {
	if f.answering == maxAnswering {
		return
	}
	f.answering++
	busy, asker := f.answering > maxResponding, peer.ID(visit.Name.Initiator)
	f.workers.Go(func() {
		defer func() {
			f.mu.Lock()
			defer f.mu.Unlock()
			f.answering--
		}()
		ctx, cancel := context.WithTimeout(f.ctx, visit.Left)
		defer cancel()
		reply := &pb.Reply{Number: visit.Name.Number, PeerName: f.cfg.Name}
		var err error
		switch respond := f.cfg.Responders.find(call.GetName()); {
		case !f.addressed(visit, call):
			reply.Excluded = true
		case respond == nil:
			reply.NoResponder = true
		case busy:
			err = fmt.Errorf("the peer is busy with %d other queries", maxResponding)
		default:
			reply.Data, err = f.callResponder(ctx, respond, Query{call.GetName(), call.GetData(), asker.String()})
		}
		if err != nil {
			text := "failed"
			if err.Error() != "" {
				text = err.Error()
			}
			reply.Data, reply.Error = nil, strings.ToValidUTF8(text[:min(len(text), maxErrorBytes)], "?")
		}
		_, _ = rpc.Call[emptypb.Empty](ctx, f.replies, asker, reply) // if it is lost, the asker names this peer as missing
	})
}

func (f *Fleet) callResponder(ctx context.Context, respond Responder, q Query) (data []byte, err error) {
	defer func() {
		if cause := recover(); cause != nil {
			f.cfg.Logger.Error("a responder crashed", "query", q.Name, "cause", cause, "stack", string(debug.Stack()))
			err = errors.New("the responder crashed; see that peer's log")
		}
	}()
	data, err = respond(ctx, q)
	if err == nil && len(data) > api.MaxReplyBytes {
		err = fmt.Errorf("the reply has %d bytes; the limit is 1 MiB", len(data))
	}
	return data, err
}
