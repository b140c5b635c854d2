package discovery

import (
	"cmp"
	"context"
	"slices"
	"time"

	"google.golang.org/protobuf/proto"

	"example.com/kith/api"
	"example.com/kith/discovery/locate/locatepb"
	"example.com/kith/internal/expr"
)

// answerQuery matches this peer's resources for another.
func (reg *registry) answerQuery(ctx context.Context, q *locatepb.Query) (*locatepb.Matches, error) {
	matches, size := &locatepb.Matches{}, 0
	filter, err := expr.Compile(q.GetExpression())
	if err != nil || q.GetLimit() == 0 {
		return matches, err
	}
	candidates := reg.snapshot(q.GetAll() || q.GetPort() != 0)
	if q.GetPort() != 0 {
		if candidates, err = withPort(candidates, Target{Peer: reg.name, Port: int(q.GetPort()), UDP: q.GetUdp()}); err != nil {
			return nil, err
		}
	}
	self, _ := reg.peers.monitor.Member(reg.self)
	subject := subjectOf(self, time.Duration(q.GetRttNs()))
	for _, h := range candidates {
		if ctx.Err() != nil {
			return nil, errTooSlow
		}
		subject.Name, subject.Attrs = h.Name, h.Attrs
		if ok, err := filter.Match(subject); err != nil {
			return nil, err
		} else if !ok {
			continue
		}
		at := locationOf(h.Resource)
		if q.GetAll() {
			at.Holding = holdingOf(h)
		}
		size += proto.Size(at) + 8
		matches.Cut = size > maxReply-8
		if matches.Cut {
			break
		}
		matches.Locations = append(matches.Locations, at)
		if len(matches.Locations) == int(q.GetLimit()) {
			break
		}
	}
	return matches, nil
}

// withPort returns the names of the one service that a port stands for. One on
// loopback comes before those at other addresses, whether it is healthy or not.
func withPort(held []Held, t Target) ([]Held, error) {
	held = slices.DeleteFunc(held, func(h Held) bool { return h.Port != t.Port || h.Protocol != t.protocol() })
	slices.SortFunc(held, func(a, b Held) int { return cmp.Or(cmp.Compare(a.Address, b.Address), cmp.Compare(a.Name, b.Name)) })
	if len(held) == 0 {
		return nil, nil
	}
	first, last := held[0], held[len(held)-1]
	if first.Address != "" && first.Address != last.Address {
		return nil, api.Errorf(api.ErrCondition, "both %.64q and %.64q are published with %s; ask for one of them by name", first.Name, last.Name, t)
	}
	return slices.DeleteFunc(held, func(h Held) bool { return h.Address != first.Address || h.Problem != nil }), nil
}
