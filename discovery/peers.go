package discovery

import (
	"cmp"
	"context"
	"errors"
	"math/rand/v2"
	"slices"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"

	"example.com/kith/api"
	"example.com/kith/discovery/locate/locatepb"
	"example.com/kith/internal/run"
	"example.com/kith/monitor"
	"example.com/kith/overlay/rpc"
)

// peers describes and calls the other members.
type peers struct {
	self    peer.ID
	monitor *monitor.Monitor
	service *rpc.Service
}

func (p *peers) callToMove(ctx context.Context, to peer.ID, request *locatepb.Request) (*locatepb.Location, error) {
	at, err := rpc.Call[locatepb.Location](ctx, p.service, to, request)
	m, _ := p.monitor.Member(to)
	switch {
	case errors.Is(err, rpc.ErrNotSent):
		return nil, api.Errorf(api.ErrUnavailable, "cannot reach %s, so nothing has moved: %v", m.Name, err)
	case errors.Is(err, rpc.ErrNoReply):
		return nil, api.Errorf(api.ErrUnknown, "%s did not answer, so both peers may hold the resource", m.Name)
	}
	return at, err
}

// awaitInformed waits, just after a start, until the list of members is worth reading.
func (p *peers) awaitInformed(ctx context.Context) {
	for range run.Tries(ctx, stepInterval, stepInterval) {
		if _, informed := p.monitor.Group(0); informed {
			return
		}
	}
}

func (p *peers) live() []monitor.Member {
	return slices.DeleteFunc(p.monitor.Members(), func(m monitor.Member) bool { return m.State >= monitor.Dead })
}

func (p *peers) match(r Resource, holder monitor.Member) Match {
	return Match{Resource: r, Availability: holder.ARP.Availability, RTT: p.rttTo(holder), suspect: holder.State != monitor.Alive}
}

func (p *peers) rttTo(m monitor.Member) time.Duration {
	if m.ID == p.self {
		return 0
	}
	return cmp.Or(m.RTT, unknownRTT)
}

// ranked orders the holders that a lookup found.
func (p *peers) ranked(resources []Resource, cost func(Match) float64) []Match {
	matches := make([]Match, len(resources))
	for i, r := range resources {
		holder, _ := p.monitor.Member(r.Peer)
		matches[i] = p.match(r, holder)
	}
	rank(matches, cost, rand.Float64)
	return matches
}
