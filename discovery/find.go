package discovery

import (
	"cmp"
	"context"
	"errors"
	"maps"
	"math/rand/v2"
	"slices"
	"strings"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"

	"example.com/kith/api"
	"example.com/kith/discovery/locate/locatepb"
	"example.com/kith/internal/expr"
	"example.com/kith/internal/run"
	"example.com/kith/monitor"
	"example.com/kith/overlay/rpc"
)

const (
	defaultLimit, maxLimit = 20, 100_000
	// Find asks the nearest firstRing peers, then twice as many, up to maxRing at a time.
	firstRing, maxRing = 8, 128
	// How long one peer has to answer, beside its round trips.
	pullWait, suspectPullWait = 3 * time.Second, 300 * time.Millisecond
	maxReply                  = 4 << 20
)

// findCall is one call of Find.
type findCall struct {
	*peers
	text    string
	filter  *expr.Filter
	limit   int
	matches map[peer.ID][]Match
	unheard []string
}

// Find returns up to limit live resources that match a CEL expression, best
// first, and the names of the peers that it asked in vain. It begins with what
// dissemination has brought, and asks ever further peers while it has too few.
func (d *Directory) Find(ctx context.Context, expression string, limit int) (matches []Match, unheard []string, err error) {
	if limit < 0 || limit > maxLimit {
		return nil, nil, api.Errorf(api.ErrInvalid, "the limit is %d; give 1 to %d", limit, maxLimit)
	}
	f := &findCall{peers: d.peers, text: expression, limit: cmp.Or(limit, defaultLimit), matches: map[peer.ID][]Match{}}
	if f.filter, err = expr.Compile(expression); err != nil {
		return nil, nil, err
	}
	leads, err := f.searchKnown(ctx)
	if err == nil && f.short() {
		err = f.pull(ctx, leads)
	}
	if err != nil {
		return nil, nil, err
	}
	matches = slices.Concat(slices.Collect(maps.Values(f.matches))...)
	rank(matches, rand.Float64)
	slices.Sort(f.unheard)
	return matches[:min(len(matches), f.limit)], f.unheard, nil
}

func (f *findCall) short() bool {
	count := 0
	for _, matches := range f.matches {
		count += len(matches)
	}
	return count < f.limit
}

// searchKnown searches the local repository, and returns the peers behind which its
// summaries suggest more.
func (f *findCall) searchKnown(ctx context.Context) (leads []peer.ID, err error) {
	known, further := f.monitor.Nearby(f.filter.Required())
	for _, s := range known {
		if ctx.Err() != nil {
			return nil, errTooSlow
		}
		if s.Holder.State != monitor.Alive {
			continue // it counts only if it answers
		}
		port, protocol := TakePort(s.Attrs)
		m := f.match(Resource{Name: s.Name, Peer: s.Holder.ID, PeerName: s.Holder.Name, Attrs: s.Attrs, Port: port, Protocol: protocol}, s.Holder)
		if s.Holder.ID != f.self {
			m.Age = max(0, time.Since(s.Updated))
		}
		subject := subjectOf(s.Holder, m.RTT)
		subject.Name, subject.Attrs = s.Name, s.Attrs
		if ok, err := f.filter.Match(subject); err != nil {
			return nil, err
		} else if ok {
			f.matches[m.Peer] = append(f.matches[m.Peer], m)
		}
	}
	for _, direction := range further {
		leads = append(leads, direction.Via.ID)
	}
	return leads, nil
}

var errTooSlow = api.Errorf(api.ErrUnavailable, "the time ran out while the expression was being evaluated; simplify it, or allow more time")

func subjectOf(m monitor.Member, rtt time.Duration) expr.Subject {
	return expr.Subject{PeerName: m.Name, PeerID: m.ID.String(), Labels: m.Labels, ARP: expr.ARP(m.ARP), RTT: rtt}
}

// pull asks other peers in widening rings. An answer replaces what the
// repository said of that peer.
func (f *findCall) pull(ctx context.Context, leads []peer.ID) error {
	f.awaitInformed(ctx)
	peers := slices.DeleteFunc(f.live(), func(m monitor.Member) bool { return m.ID == f.self })
	rand.Shuffle(len(peers), func(i, j int) { peers[i], peers[j] = peers[j], peers[i] })
	distance := func(m monitor.Member) time.Duration {
		if slices.Contains(leads, m.ID) {
			return 0
		}
		return cmp.Or(m.RTT, time.Hour)
	}
	slices.SortStableFunc(peers, func(a, b monitor.Member) int { return cmp.Compare(distance(a), distance(b)) })
	for size := firstRing; len(peers) > 0 && f.short(); size = min(2*size, maxRing) {
		ring := peers[:min(size, len(peers))]
		peers = peers[len(ring):]
		replies := make([]*reply, len(ring))
		run.Each(ring, func(i int, m monitor.Member) { replies[i] = f.ask(ctx, m) })
		for i, r := range replies {
			if err := f.take(ring[i], r); err != nil {
				return err
			}
		}
	}
	return nil
}

type reply struct {
	*locatepb.Matches
	rtt time.Duration
	err error
}

func (f *findCall) take(from monitor.Member, r *reply) error {
	switch {
	case errors.Is(r.err, api.ErrInvalid):
		return r.err
	case r.err == nil:
		from.State, from.RTT = monitor.Alive, max(r.rtt, 0)
		f.matches[from.ID] = nil
		for _, at := range r.GetLocations() {
			f.matches[from.ID] = append(f.matches[from.ID], f.match(resourceAt(at), from))
		}
	case errors.Is(r.err, rpc.ErrNotSent) && !errors.Is(r.err, context.DeadlineExceeded):
		delete(f.matches, from.ID) // nobody could reach them
	}
	if r.err != nil || r.GetCut() {
		f.unheard = append(f.unheard, from.Name)
	}
	return nil
}

func timeToAnswer(m monitor.Member) time.Duration {
	if m.State != monitor.Alive {
		return suspectPullWait + 4*m.RTT
	}
	return pullWait + 4*m.RTT
}

func (f *findCall) ask(ctx context.Context, m monitor.Member) *reply {
	ctx, cancel := context.WithTimeout(ctx, timeToAnswer(m))
	defer cancel()
	r := &reply{rtt: f.rttTo(m)}
	query := func(q *locatepb.Query) (err error) {
		r.Matches, err = f.query(ctx, m.ID, q)
		return err
	}
	// The first call may include a dial, so the second is timed.
	if r.rtt < 0 && strings.Contains(f.text, "rtt_ms") && query(&locatepb.Query{}) == nil {
		if began := time.Now(); query(&locatepb.Query{}) == nil {
			r.rtt = time.Since(began)
		}
	}
	if r.err = query(&locatepb.Query{Expression: f.text, Limit: uint32(f.limit), RttNs: int64(r.rtt)}); r.err != nil {
		f.monitor.Check(m.ID)
	}
	return r
}
