package tasks

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"

	"example.com/kith/api"
	"example.com/kith/discovery"
	"example.com/kith/internal/expr"
	"example.com/kith/internal/run"
	"example.com/kith/monitor"
	"example.com/kith/overlay/rpc"
	pb "example.com/kith/tasks/taskpb"
)

// peers finds and calls workers.
type peers struct {
	self      peer.ID
	service   *rpc.Service
	monitor   *monitor.Monitor
	directory *discovery.Directory
}

func (p *peers) call(ctx context.Context, to peer.ID, limit time.Duration, req *pb.Request) (*pb.Response, error) {
	ctx, cancel := context.WithTimeout(ctx, limit)
	defer cancel()
	return rpc.Call[pb.Response](ctx, p.service, to, req)
}

// alert has runs look at their record now. One that is missed does so within recheckEvery.
func (p *peers) alert(ctx context.Context, runs []*pb.Run) {
	run.Each(runs, func(_ int, r *pb.Run) {
		_, _ = p.call(ctx, peer.ID(r.Worker), retryEvery, &pb.Request{Token: r.Token, Body: &pb.Request_Recheck{}})
	})
}

// departed reports whether a peer is known to be dead or to have left.
func (p *peers) departed(id peer.ID) bool {
	m, known := p.monitor.Member(id)
	return known && m.State >= monitor.Dead
}

// matching returns the live peers that list a command, or all for an operation, and
// match an expression. It fails with api.ErrNotFound if there are none.
func (p *peers) matching(ctx context.Context, key poolKey) (ids []peer.ID, err error) {
	filter, err := expr.Compile(key.where)
	if err != nil {
		return nil, err
	}
	var holders []peer.ID
	if key.command != "" {
		ctx, cancel := context.WithTimeout(ctx, lookupTime)
		defer cancel()
		holders, err = p.directory.HoldersFor(ctx, offerName(key.command), key.submitter)
		if errors.Is(err, api.ErrNotFound) {
			return nil, api.Errorf(api.ErrNotFound, "no live peer lists the task %q; add it under `tasks:` in a peer's configuration, or for an operation give --object", key.command)
		} else if err != nil {
			return nil, err
		} else if len(holders) == 0 {
			return nil, errNotAllowed(key.command, key.submitter)
		}
	}
	for _, m := range p.monitor.Members() {
		if m.State >= monitor.Dead || key.command != "" && !slices.Contains(holders, m.ID) {
			continue
		}
		subject := expr.Subject{Name: m.Name, PeerName: m.Name, PeerID: m.ID.String(), Labels: m.Labels, ARP: expr.ARP(m.ARP), RTT: m.RTT}
		if m.RTT == 0 && m.ID != p.self {
			subject.RTT = -1
		}
		if matches, err := filter.Match(subject); err != nil {
			return nil, err
		} else if matches {
			ids = append(ids, m.ID)
		}
	}
	if len(ids) == 0 {
		return nil, api.Errorf(api.ErrNotFound, "no live peer that can run the task matches %s; `peer members` shows their labels", key.where)
	}
	return ids, nil
}
