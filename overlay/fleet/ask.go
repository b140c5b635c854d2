package fleet

import (
	"cmp"
	"context"
	"slices"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/emptypb"

	"example.com/kith/api"
	"example.com/kith/consensus/wave"
	"example.com/kith/internal/expr"
	"example.com/kith/internal/run"
	pb "example.com/kith/overlay/fleet/fleetpb"
)

// maxWaveTime bounds a wave, and the responders that it starts.
const maxWaveTime = time.Hour

// Request is a query or an event, and whom it is for.
type Request struct {
	Name string
	Data []byte
	// Where is an expression that chooses members. Blank means all.
	Where string
	// OnlyAlive leaves out the members known to be dead, which are otherwise missing.
	OnlyAlive bool
	// Fanout is the most peers to which each one passes the request, or 0 for the default.
	Fanout int
}

// Reply is one member's answer to a query.
type Reply struct {
	Peer     peer.ID
	PeerName string
	Data     []byte
	// Failure is the text of the responder's error.
	Failure string
	Elapsed time.Duration
}

// Outcome says how far a request got.
type Outcome struct {
	Reached int
	// WithoutResponder is how many of those reached could not answer the query.
	WithoutResponder int
	Missing          []Missing
}

// Missing is a member that was addressed, and was not heard from.
type Missing struct {
	Peer     peer.ID
	PeerName string
	// Reason is dead, unreachable or timeout.
	Reason string
}

// sentRequest is a request that this peer has sent. The Fleet's lock guards it.
type sentRequest struct {
	number  uint64
	began   time.Time
	changed chan struct{}
	isQuery bool

	// known are the members known at the start, and addressed those of them that it is for.
	known, addressed wave.Set
	// gone are the members that are no longer waited for.
	gone        wave.Set
	result      *wave.Result
	replied     map[wave.ID]bool // true unless the member was not addressed after all
	unread      []Reply
	noResponder int
}

func (q *sentRequest) giveUp(id wave.ID) {
	q.gone = q.gone.Plus(wave.Set{id})
	run.Wake(q.changed)
}

func (q *sentRequest) waveEnded(result wave.Result) {
	q.result = &result
	run.Wake(q.changed)
}

func (q *sentRequest) done() bool {
	return q.result != nil && !(q.isQuery && slices.ContainsFunc(q.result.Visited.Minus(q.gone), func(id wave.ID) bool {
		_, replied := q.replied[id]
		return !replied
	}))
}

// Query asks the members, and calls each with the replies as they come. When ctx
// ends, those that have not replied are missing.
func (f *Fleet) Query(ctx context.Context, req Request, each func(Reply) error) (Outcome, error) {
	if err := api.CheckPayload("query", req.Name, req.Data); err != nil {
		return Outcome{}, err
	}
	return f.ask(ctx, req, each)
}

// Broadcast gives an event to the members' watchers, at most once each.
func (f *Fleet) Broadcast(ctx context.Context, req Request) (Outcome, error) {
	if err := api.CheckPayload("event", req.Name, req.Data); err != nil {
		return Outcome{}, err
	}
	return f.ask(ctx, req, nil)
}

func (f *Fleet) ask(ctx context.Context, req Request, each func(Reply) error) (Outcome, error) {
	ctx, cancel := context.WithTimeout(ctx, maxWaveTime)
	defer cancel()
	q := &sentRequest{began: time.Now(), changed: make(chan struct{}, 1), isQuery: each != nil, replied: map[wave.ID]bool{}}
	if err := f.launch(ctx, q, req); err != nil {
		return Outcome{}, err
	}
	defer f.do(func(time.Duration) {
		delete(f.requests, q.number)
		f.waves.Abandon(q.number)
	})
	for {
		select {
		case <-q.changed:
		case <-ctx.Done():
			f.do(func(time.Duration) { f.waves.Abandon(q.number) })
		case <-f.ctx.Done():
		}
		var unread []Reply
		var outcome *Outcome
		f.do(func(time.Duration) {
			unread, q.unread = q.unread, nil
			if q.done() || q.result != nil && ctx.Err() != nil {
				outcome = f.outcome(q)
			}
		})
		for _, reply := range unread {
			if err := each(reply); err != nil {
				return Outcome{}, err
			}
		}
		if outcome != nil {
			return *outcome, nil
		}
		if f.ctx.Err() != nil {
			return Outcome{}, api.Errorf(api.ErrUnknown, "the peer shut down before the members had answered")
		}
	}
}

// launch chooses among the known members, and starts the wave. It avoids the
// others, so one that is down and was not asked for does not matter.
func (f *Fleet) launch(ctx context.Context, q *sentRequest, req Request) error {
	filter, err := expr.Compile(req.Where)
	if err != nil {
		return err
	}
	if err := f.awaitMembership(ctx); err != nil {
		return err
	}
	var known, addressed, dead []wave.ID
	for _, m := range f.cfg.Membership.Members() {
		matches, err := filter.Match(f.subject(m))
		if err != nil {
			return err
		}
		id := wave.ID(m.ID)
		known = append(known, id)
		if !matches || m.Left || m.Dead && req.OnlyAlive {
			continue
		}
		addressed = append(addressed, id)
		if m.Dead {
			dead = append(dead, id)
		}
	}
	q.known, q.addressed, q.gone = wave.NewSet(known...), wave.NewSet(addressed...), wave.NewSet(dead...)

	call := &pb.Call{Name: req.Name, Data: req.Data, Where: req.Where, SenderName: f.cfg.Name}
	payload := &pb.Payload{Body: &pb.Payload_Event{Event: call}}
	if q.isQuery {
		payload.Body = &pb.Payload_Query{Query: call}
	}
	deadline, _ := ctx.Deadline()
	spec := wave.Spec{
		Kind: wave.PIF2, Fanout: wave.Fanout(cmp.Or(req.Fanout, defaultFanout)), Timeout: time.Until(deadline),
		Except: q.known.Minus(q.addressed.Minus(q.gone)),
	}
	if spec.Payload, err = proto.Marshal(payload); err != nil {
		return api.Errorf(api.ErrInvalid, "the expression is not UTF-8")
	}
	if ctx.Err() != nil {
		return api.Errorf(api.ErrUnavailable, "there was no time left to send anything; allow more")
	}
	f.do(func(now time.Duration) {
		// A member that has turned up since the choice must be left to choose for itself.
		f.knows = q.addressed.Minus(q.gone)
		q.number = f.waves.Start(now, spec)
		f.knows, f.requests[q.number] = nil, q
		if q.addressed.Has(f.self) {
			f.visited(now, wave.Visit{Name: wave.Name{Initiator: f.self, Number: q.number}, Payload: spec.Payload, Left: spec.Timeout})
		} else {
			q.replied[f.self] = false
		}
	})
	if q.number == 0 {
		return errClosed
	}
	return nil
}

func (f *Fleet) subject(m Member) expr.Subject {
	if m.RTT == 0 && wave.ID(m.ID) != f.self {
		m.RTT = -1
	}
	return expr.Subject{Name: m.Name, PeerName: m.Name, PeerID: m.ID.String(), Labels: m.Labels, ARP: m.ARP, RTT: m.RTT}
}

func (f *Fleet) receiveReply(_ context.Context, from peer.ID, reply *pb.Reply) (*emptypb.Empty, error) {
	f.mu.Lock()
	defer f.mu.Unlock()
	q := f.requests[reply.Number]
	if q == nil || !q.isQuery {
		return nil, nil
	}
	if _, repeated := q.replied[wave.ID(from)]; repeated {
		return nil, nil
	}
	q.replied[wave.ID(from)] = !reply.Excluded
	switch {
	case reply.Excluded:
	case reply.NoResponder:
		q.noResponder++
	default:
		q.unread = append(q.unread, Reply{from, reply.PeerName, reply.Data, reply.Error, time.Since(q.began)})
	}
	run.Wake(q.changed)
	return nil, nil
}

// outcome needs the wave's result. A query has reached those that replied, and
// an event those that the echoes name.
func (f *Fleet) outcome(q *sentRequest) *Outcome {
	out := &Outcome{WithoutResponder: q.noResponder}
	for _, counts := range q.replied {
		if counts {
			out.Reached++
		}
	}
	for _, id := range q.addressed.Plus(q.result.Known.Minus(q.known)) {
		if _, replied := q.replied[id]; replied {
			continue
		}
		missing := Missing{peer.ID(id), f.nameOf(id), "timeout"}
		switch {
		case !q.isQuery && q.result.Visited.Has(id):
			out.Reached++
			continue
		case q.gone.Has(id):
			missing.Reason = "dead"
		case q.result.Unreachable.Has(id):
			missing.Reason = "unreachable"
		}
		out.Missing = append(out.Missing, missing)
	}
	slices.SortStableFunc(out.Missing, func(a, b Missing) int { return cmp.Compare(a.PeerName, b.PeerName) })
	return out
}
