package topics

import (
	"cmp"
	"context"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"

	"example.com/kith/internal/run"
	"example.com/kith/monitor"
	"example.com/kith/overlay/rpc"
	"example.com/kith/replication/topics/multicast"
	pb "example.com/kith/replication/topics/topicpb"
)

// peers finds and calls the other peers of a group's tree.
type peers struct {
	self    peer.ID
	service *rpc.Service
	monitor *monitor.Monitor
	groups  Groups
}

// root returns the replica that should append for a group, and head its tree.
func (p *peers) root(ctx context.Context, group string) (peer.ID, error) {
	return p.groups.Preferred(ctx, group, space)
}

// call gives up after limit, or when the monitor finds the peer dead.
func (p *peers) call(ctx context.Context, to peer.ID, limit time.Duration, req *pb.Request) (*pb.Response, error) {
	ctx, cancel := context.WithTimeout(ctx, limit)
	defer cancel()
	defer p.monitor.OnDeparture(to, cancel)()
	return rpc.Call[pb.Response](ctx, p.service, to, req)
}

// pull is call for a page, which gets the time that it needs on a slow link.
func (p *peers) pull(ctx context.Context, from peer.ID, req *pb.Request) (*pb.Response, error) {
	ctx, cancel := run.WithPatience(ctx, silenceTimeout, func() time.Time { return p.service.Received(from) })
	defer cancel()
	return p.call(ctx, from, pageTimeout, req)
}

func (p *peers) isDead(id peer.ID) bool {
	m, known := p.monitor.Member(id)
	return known && m.State >= monitor.Dead
}

func (p *peers) name(id peer.ID) string {
	m, _ := p.monitor.Member(id)
	return cmp.Or(m.Name, id.String())
}

func (p *peers) describe(id peer.ID) (member multicast.Member, alive bool) {
	m, _ := p.monitor.Member(id)
	return multicast.Member{ID: multicast.ID(id), Zone: m.Labels["zone"], RTT: m.RTT}, m.State == monitor.Alive
}
