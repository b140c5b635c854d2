package causal

import (
	"context"
	"slices"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"

	"example.com/kith/api"
	"example.com/kith/internal/run"
	"example.com/kith/monitor"
	"example.com/kith/overlay/rpc"
	pb "example.com/kith/replication/causal/causalpb"
	"example.com/kith/replication/objects"
)

const (
	// maxWireBytes holds a page, which may end with a value of the largest size.
	maxWireBytes = pageBytes + api.MaxValueBytes + 1<<20
	// A call ends after silenceTimeout in which no page moves. pageTimeout gives the
	// largest time on a slow link, which the pages of several holders share.
	silenceTimeout, pageTimeout = time.Minute, 30 * time.Minute
)

// peers reaches the other members.
type peers struct {
	self    peer.ID
	monitor *monitor.Monitor
	rpc     *rpc.Service
}

func (p *peers) state(id peer.ID) monitor.State {
	if m, known := p.monitor.Member(id); known {
		return m.State
	}
	return monitor.Dead
}

// call gives up when the monitor finds the peer dead.
func (p *peers) call(ctx context.Context, to peer.ID, req *pb.Request) (*pb.Page, error) {
	ctx, cancel := context.WithTimeout(ctx, pageTimeout)
	defer cancel()
	ctx, release := run.WithPatience(ctx, silenceTimeout, func() time.Time { return p.rpc.Received(to) })
	defer release()
	defer p.monitor.OnDeparture(to, cancel)()
	return rpc.Call[pb.Page](ctx, p.rpc, to, req)
}

// notify has the live ones of some peers look at a group again, and waits for them.
func (p *peers) notify(ctx context.Context, group *pb.Group, ids []peer.ID) {
	live := slices.DeleteFunc(slices.Clone(ids), func(id peer.ID) bool { return p.state(id) != monitor.Alive })
	run.Each(live, func(_ int, id peer.ID) { _, _ = p.call(ctx, id, &pb.Request{Group: group}) }) // or they find out by themselves
}

// author is this peer, as it signs writes.
func (p *peers) author() objects.Author {
	self, _ := p.monitor.Member(p.self) // the local peer is always known
	return objects.Author{ID: p.self.String(), Name: self.Name}
}
