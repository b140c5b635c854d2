package client

import (
	"cmp"
	"context"
	"iter"
	"math"
	"time"

	"example.com/kith/api"
	kithv1 "example.com/kith/api/kith/v1"
	"example.com/kith/api/kith/v1/kithv1connect"
)

// Audience says which members a query or an event is for. Its zero value means all.
type Audience struct {
	// Where is a CEL expression, such as labels.zone == "eu".
	Where string
	// OnlyAlive leaves out the members known to be dead, which are otherwise missing.
	OnlyAlive bool
	// Fanout is the most peers to which each one passes the message. With 0 the peer chooses.
	Fanout int
}

// Coverage says how far a query or an event got.
type Coverage struct {
	// Complete means that nobody is missing.
	Complete bool          `json:"complete"`
	Reached  int           `json:"reached"`
	Missing  []MissingPeer `json:"missing"`
}

// MissingPeer is a member that was not heard from. It may have had the message even so.
type MissingPeer struct {
	PeerID   string `json:"peer_id"`
	PeerName string `json:"peer_name"`
	// Reason is dead, unreachable or timeout.
	Reason string `json:"reason"`
}

// Reply is one member's answer to a query.
type Reply struct {
	PeerID, PeerName string
	Data             []byte
	// Error is why the responder failed, if it did.
	Error string
	// Elapsed is from the start of the query.
	Elapsed time.Duration
}

// QueryResult is the end of a query.
type QueryResult struct {
	Coverage
	// WithoutResponder is how many of those reached do not answer queries of that name.
	WithoutResponder int `json:"without_responder"`
}

// ElectOptions adjusts Elect. Its zero value is a candidate.
type ElectOptions struct {
	// Observe follows the election without being a candidate.
	Observe bool
	// Algorithm is echo, which is the default, or extinction.
	Algorithm string
}

// Leadership is who leads, as the client's peer sees it.
type Leadership struct {
	// LeaderID and LeaderName are empty while there is no leader.
	LeaderID   string `json:"leader_id"`
	LeaderName string `json:"leader_name"`
	// Leading means that this caller leads. Of one peer's candidates, only the earliest does.
	Leading bool `json:"leading"`
}

func (c *Client) fleet() kithv1connect.FleetServiceClient {
	return kithv1connect.NewFleetServiceClient(c.rpc)
}

func (a Audience) message() (*kithv1.Audience, error) {
	if a.Fanout < 0 {
		return nil, api.Errorf(api.ErrInvalid, "the fanout is %d; it cannot be negative", a.Fanout)
	}
	return &kithv1.Audience{Where: a.Where, OnlyAlive: a.OnlyAlive, Fanout: uint32(min(a.Fanout, math.MaxInt32))}, nil
}

func toCoverage(o *kithv1.FleetOutcome) Coverage {
	return Coverage{len(o.GetMissing()) == 0, int(o.GetReached()), convertAll(o.GetMissing(), func(m *kithv1.MissingPeer) MissingPeer {
		return MissingPeer{m.GetPeerId(), m.GetPeerName(), m.GetReason()}
	})}
}

// Query asks the members, the client's peer included, and calls each with the
// replies as they come. args may have 16 KiB. It returns when all have replied,
// or just before ctx's deadline. A partial answer is no error: see Complete.
func (c *Client) Query(ctx context.Context, name string, args []byte, to Audience, each func(Reply)) (QueryResult, error) {
	audience, err := to.message()
	if err = cmp.Or(err, api.CheckPayload("query", name, args)); err != nil {
		return QueryResult{}, err
	}
	// A responder may act, so a query that breaks off is in doubt like a write.
	return write(ctx, func(ctx context.Context, req *kithv1.QueryRequest) (QueryResult, error) {
		ctx, cancel := context.WithCancel(ctx)
		defer cancel()
		stream, err := c.fleet().Query(ctx, req)
		if err != nil {
			return QueryResult{}, err
		}
		defer stream.Close()
		for {
			res, err := stream.Receive()
			if err != nil {
				return QueryResult{}, err
			}
			if o := res.GetOutcome(); o != nil {
				return QueryResult{toCoverage(o), int(o.GetWithoutResponder())}, nil
			}
			if r := res.GetReply(); r != nil && each != nil {
				each(Reply{r.GetPeerId(), r.GetPeerName(), nonNilBytes(r.GetData()), r.GetError(), r.GetElapsed().AsDuration()})
			}
		}
	}, &kithv1.QueryRequest{Name: name, Args: args, Audience: audience})
}

// Broadcast adds an event with up to 16 KiB to the members' Events, at most once
// each. Nothing is stored. Reaching only some is no error: see Complete.
func (c *Client) Broadcast(ctx context.Context, name string, payload []byte, to Audience) (Coverage, error) {
	audience, err := to.message()
	if err = cmp.Or(err, api.CheckPayload("event", name, payload)); err != nil {
		return Coverage{}, err
	}
	res, err := write(ctx, c.fleet().Broadcast, &kithv1.BroadcastRequest{Name: name, Payload: payload, Audience: audience})
	if err != nil {
		return Coverage{}, err
	}
	return toCoverage(res.GetOutcome()), nil
}

// Elect stands for election until ctx ends or the loop does, and then resigns. It
// yields the state at the start and at each change. If it loses its peer, it ends
// with api.ErrUnavailable.
//
// An election needs no quorum, so each part of a split network has a leader.
// Where two at once would do harm, use a lock.
func (c *Client) Elect(ctx context.Context, name string, opts ElectOptions) iter.Seq2[Leadership, error] {
	return func(yield func(Leadership, error) bool) {
		var last *Leadership
		req := &kithv1.ElectRequest{Name: name, Observe: opts.Observe, Algorithm: opts.Algorithm}
		err := receiveAll(ctx, c.fleet().Elect, req, func(res *kithv1.ElectResponse) bool {
			now := Leadership{res.GetLeaderId(), res.GetLeaderName(), res.GetLeading()}
			if last != nil && now == *last {
				return true
			}
			last = &now
			return yield(now, nil)
		})
		if err != nil && ctx.Err() == nil {
			yield(Leadership{}, err)
		}
	}
}
