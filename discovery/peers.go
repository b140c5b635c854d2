package discovery

import (
	"cmp"
	"context"
	"errors"
	"math/rand/v2"
	"slices"
	"strings"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"

	"example.com/kith/api"
	"example.com/kith/discovery/locate"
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

func (p *peers) query(ctx context.Context, to peer.ID, q *locatepb.Query) (*locatepb.Matches, error) {
	return rpc.Call[locatepb.Matches](ctx, p.service, to, &locatepb.Request{Body: &locatepb.Request_Query{Query: q}})
}

// shortID is how much of an ID `peer members` shows.
const shortID = 16

// named returns the member that a name or an ID stands for. Unlike Monitor.Resolve
// it takes no part of a name, which might lead to another machine. It does take
// what ssh makes of one: lower case, and a domain.
func (p *peers) named(ctx context.Context, text string) (monitor.Member, error) {
	p.awaitInformed(ctx)
	bare := barePeer(text)
	members := slices.DeleteFunc(p.monitor.Members(), func(m monitor.Member) bool { return m.State == monitor.Left })
	for _, matches := range []func(monitor.Member) bool{
		func(m monitor.Member) bool { return m.Name == text && isPeerName(text) },
		func(m monitor.Member) bool {
			return len(bare) >= shortID && strings.HasPrefix(locate.Fold(m.ID.String()), locate.Fold(bare))
		},
		func(m monitor.Member) bool { return locate.Fold(m.Name) == locate.Fold(bare) && isPeerName(bare) },
	} {
		found := slices.DeleteFunc(slices.Clone(members), func(m monitor.Member) bool { return !matches(m) })
		if len(found) > 1 {
			return monitor.Member{}, api.Errorf(api.ErrInvalid, "%.64q names %d peers, such as %s and %s; give the peer ID", text, len(found), found[0].ID, found[1].ID)
		} else if len(found) == 1 {
			return found[0], nil
		}
	}
	return monitor.Member{}, errNoPeer(text)
}

func errNoPeer(text string) error {
	return api.Errorf(api.ErrNotFound, "no peer is named %.64q; `peer members` lists them", text)
}

// barePeer takes .kith or .peer.kith from a peer's name.
func barePeer(text string) string {
	bare, inZone := cutDomain(text, zone)
	if inZone {
		bare, _ = cutDomain(bare, "peer")
	}
	return bare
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
func (p *peers) ranked(resources []Resource) []Match {
	matches := make([]Match, len(resources))
	for i, r := range resources {
		holder, _ := p.monitor.Member(r.Peer)
		matches[i] = p.match(r, holder)
	}
	rank(matches, rand.Float64)
	return matches
}
