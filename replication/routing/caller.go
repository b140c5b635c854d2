package routing

import (
	"context"
	"errors"
	"math/rand/v2"
	"slices"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"

	"example.com/kith/api"
	"example.com/kith/consensus/commit"
	"example.com/kith/consensus/commit/commitpb"
	"example.com/kith/internal/run"
	"example.com/kith/internal/wire"
	"example.com/kith/overlay"
	"example.com/kith/overlay/rpc"
	"example.com/kith/replication/internal/peers"
	"example.com/kith/replication/replica"
	pb "example.com/kith/replication/replica/replicapb"
)

const (
	// ConfirmTimeout is how long a question about a group waits for a quorum, or a member.
	ConfirmTimeout = 2 * time.Second
	// ExchangeTimeout is how long an exchange of configs waits for a silent peer.
	ExchangeTimeout = 3 * time.Second
	// maxWitnesses bounds the peers asked beside a group's members.
	maxWitnesses = 32
	// maxCallTime bounds what a request may ask for.
	maxCallTime = 24 * time.Hour
	// longRTT is a round trip on the slowest of links.
	longRTT = time.Second
)

// Caller carries requests about a group between peers. Each reply also brings what
// its sender knows of the group, which keeps the routes fresh.
type Caller struct {
	Peers    *peers.View
	Routes   *Table
	Liveness *Liveness
	Replicas *replica.Set
	Disputes Disputes
	Workers  *run.Group

	service *rpc.Service
}

// Disputes holds the splits of groups that this peer has heard of.
type Disputes interface {
	Note(group string, d *pb.Dispute)
	// About returns the dispute in which the config's incarnation is a side, or nil.
	About(group string, config *commitpb.Config) *pb.Dispute
}

// Handler answers another peer's request. It may fail with a replica.Refusal.
type Handler func(ctx context.Context, from peer.ID, req *pb.Request) (*pb.Response, error)

// Listen has serve answer requests. It comes before any Call.
func (c *Caller) Listen(network *overlay.Network, serve Handler) {
	c.service = network.Service("objects", commit.MaxEnvelopeBytes, rpc.Handle(func(ctx context.Context, from peer.ID, req *pb.Request) (*pb.Response, error) {
		return c.answer(ctx, from, req, serve)
	}))
}

// timeToAnswer is how long a request may take: a little less than is left until its
// deadline, so that the caller hears whether a write may have been applied.
func timeToAnswer(ctx context.Context, rtt time.Duration) time.Duration {
	deadline, _ := ctx.Deadline()
	left := max(time.Until(deadline), 0)
	return min(left-min(left/4, 200*time.Millisecond+rtt), maxCallTime)
}

// Micros returns a duration that another peer has sent, within bounds.
func Micros(n int64) time.Duration {
	return time.Duration(min(max(n, 0), maxCallTime.Microseconds())) * time.Microsecond
}

// Call sends the body of a request to a peer, which may be this one. The request has
// the deadline of ctx, which needs one.
func (c *Caller) Call(ctx context.Context, to peer.ID, group string, req *pb.Request) (*pb.Response, error) {
	known := c.Routes.Config(group)
	timeout := timeToAnswer(ctx, longRTT)
	if timeout < time.Millisecond {
		return nil, rpc.ErrNotSent
	}
	res, err := rpc.Call[pb.Response](ctx, c.service, to, &pb.Request{
		Group: group, Incarnation: known.GetIncarnation(), Epoch: known.GetEpoch(), Body: req.Body, Insist: req.Insist,
		TimeoutMicros: timeout.Microseconds(), // only peers of the first release read it
	})
	if err != nil {
		return nil, err
	}
	c.Disputes.Note(group, res.Dispute)
	c.Liveness.NoteHindrance(group, to, res.Hindrance)
	c.Replicas.Learn(group, res.Config, wire.IDs[peer.ID](res.Lost))
	c.Routes.noteSequencer(group, peer.ID(res.Sequencer))
	if res.Refusal != pb.Refusal_REFUSAL_UNSPECIFIED {
		return nil, replica.Refusal(res.Refusal)
	}
	return res, nil
}

func (c *Caller) answer(ctx context.Context, from peer.ID, req *pb.Request, serve Handler) (*pb.Response, error) {
	if err := api.CheckName("group", req.Group); err != nil {
		return nil, err
	}
	ctx, cancel := context.WithTimeout(ctx, timeToAnswer(ctx, c.Peers.RTT(from)))
	defer cancel()
	res, err := serve(ctx, from, req)
	if refused, ok := errors.AsType[replica.Refusal](err); ok {
		res = &pb.Response{Refusal: pb.Refusal(refused)}
	} else if err != nil {
		return nil, err
	}
	route := c.Routes.Get(req.Group)
	if hasNews(route, req) {
		res.Config, res.Lost = route.Config, wire.Bytes(route.Lost)
	}
	if replica.HasPeer(route.Config.GetCurrent(), c.Peers.Self) {
		res.Hindrance = c.Replicas.Hindrance(req.Group)
	}
	if r := c.Replicas.Get(req.Group); r != nil && r.Ordering() != nil {
		res.Sequencer = []byte(r.Ordering().Sequencer())
	}
	res.Dispute = c.Disputes.About(req.Group, route.Config)
	return res, nil
}

// hasNews reports whether a route may tell the sender of a request anything. Lost
// members go only with their config: under a later one, they may have new replicas.
func hasNews(route Route, req *pb.Request) bool {
	asked := &commitpb.Config{Incarnation: req.Incarnation, Epoch: req.Epoch}
	return commit.Newer(route.Config, asked) || len(route.Lost) > 0 && route.Config.GetIncarnation() == req.Incarnation
}

// ExchangeConfigs tells the peers a group's config and learns theirs. It returns
// when each has answered, failed or run out of time.
func (c *Caller) ExchangeConfigs(ctx context.Context, group string, config *commitpb.Config, ids []peer.ID) {
	ctx, cancel := context.WithTimeout(ctx, ExchangeTimeout)
	defer cancel()
	run.Each(ids, func(_ int, id peer.ID) {
		_, _ = c.Call(ctx, id, group, &pb.Request{Body: &pb.Request_Locate{Locate: &pb.Locate{Known: config}}})
	})
}

// Witnesses returns the peers that would know if a group had been started anew.
func (c *Caller) Witnesses(config *commitpb.Config) []peer.ID {
	others := c.Peers.Addressable()
	rand.Shuffle(len(others), func(i, j int) { others[i], others[j] = others[j], others[i] })
	ids := slices.Concat(replica.Members(config), others[:min(len(others), maxWitnesses)])
	slices.Sort(ids)
	return slices.DeleteFunc(slices.Compact(ids), func(id peer.ID) bool { return id == c.Peers.Self })
}

// AskMembers has each live member of a group say whether it votes.
func (c *Caller) AskMembers(ctx context.Context, group string) {
	asking, cancel := context.WithTimeout(ctx, ConfirmTimeout)
	defer cancel()
	members := replica.Members(c.Routes.Config(group))
	run.Each(members, func(_ int, id peer.ID) {
		if id == c.Peers.Self || !c.Peers.Alive(id) {
			return
		}
		_, err := c.Call(asking, id, group, &pb.Request{Body: &pb.Request_Locate{Locate: &pb.Locate{}}})
		if err != nil && !errors.Is(ctx.Err(), context.Canceled) {
			c.Liveness.NoteHindrance(group, id, pb.Hindrance_HINDRANCE_SILENT)
		}
	})
}

// Seal seals the replicas that answer, until lift is called. Writers wait
// meanwhile, and then find the group gone, replaced, or as it was.
func (c *Caller) Seal(ctx context.Context, group string) (lift func()) {
	members := c.Peers.OnlyAlive(replica.Members(c.Routes.Config(group)))
	tell := func(ctx context.Context, d time.Duration) {
		ctx, cancel := context.WithTimeout(ctx, ConfirmTimeout)
		defer cancel()
		run.Each(members, func(_ int, id peer.ID) {
			_, _ = c.Call(ctx, id, group, &pb.Request{Body: &pb.Request_Seal{Seal: &pb.Seal{Micros: d.Microseconds()}}})
		})
	}
	tell(ctx, replica.SealFor)
	return func() { tell(c.Workers.Context(), 0) }
}
