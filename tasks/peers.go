package tasks

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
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

// missing is departed, or for a peer that the monitor has not heard of.
func (p *peers) missing(id peer.ID) bool {
	m, known := p.monitor.Member(id)
	return !known || m.State >= monitor.Dead
}

// hasLeft reports whether a peer is gone for good.
func (p *peers) hasLeft(id peer.ID) bool {
	m, known := p.monitor.Member(id)
	return known && m.State == monitor.Left
}

// matching returns the live peers that list a command, or all for an operation, match an
// expression, and have the items that it needs. It fails with api.ErrNotFound if there are
// none. It leaves out those that are draining, and so may return none.
func (p *peers) matching(ctx context.Context, key poolKey) (ids []peer.ID, err error) {
	filter, err := expr.Compile(key.where)
	if err != nil {
		return nil, err
	}
	holders, err := p.holders(ctx, key)
	if err != nil {
		return nil, err
	}
	var lacks []string
	someDrain, someOld := false, false
	for _, m := range p.monitor.Members() {
		attrs, holds := holders[m.ID]
		if m.State >= monitor.Dead || key.command != "" && !holds {
			continue
		}
		switch matches, err := filter.Match(p.subject(m)); {
		case err != nil:
			return nil, err
		case !matches:
		case key.upgraded && attrs[upgradedAttr] == "":
			someOld = true
		case attrs[lacksAttr] != "":
			lacks = append(lacks, fmt.Sprintf("%.64s %.100s", m.Name, attrs[lacksAttr]))
		case attrs[drainingAttr] != "":
			someDrain = true
		default:
			ids = append(ids, m.ID)
		}
	}
	switch {
	case len(ids) > 0 || someDrain:
		return ids, nil
	case len(lacks) > 0:
		return nil, api.Errorf(api.ErrNotFound, "the task %q fits no live peer: %s; see `needs` and `task_resources`", key.command, firstFew(lacks))
	case someOld:
		return nil, api.Errorf(api.ErrNotFound, "the peers that list the task %q are too old for --input, --output and --retries; upgrade one", key.command)
	}
	return nil, api.Errorf(api.ErrNotFound, "no live peer that can run the task matches %s; `peer members` shows their labels", key.where)
}

// holders returns the attributes of each offer of a command, or nothing for an operation.
func (p *peers) holders(ctx context.Context, key poolKey) (map[peer.ID]map[string]string, error) {
	if key.command == "" {
		return nil, nil
	}
	ctx, cancel := context.WithTimeout(ctx, lookupTime)
	defer cancel()
	holders, err := p.directory.HoldersFor(ctx, offerName(key.command), key.submitter)
	if errors.Is(err, api.ErrNotFound) {
		return nil, api.Errorf(api.ErrNotFound, "no live peer lists the task %q under `tasks:` in its configuration; `peer query kith.tasks` shows what they list, and an operation needs --object", key.command)
	} else if err == nil && len(holders) == 0 {
		return nil, errNotAllowed(key.command, key.submitter)
	}
	return holders, err
}

func (p *peers) subject(m monitor.Member) expr.Subject {
	subject := expr.Subject{Name: m.Name, PeerName: m.Name, PeerID: m.ID.String(), Labels: m.Labels, ARP: expr.ARP(m.ARP), RTT: m.RTT}
	if m.RTT == 0 && m.ID != p.self {
		subject.RTT = -1
	}
	return subject
}

// firstFew lists some of what there may be hundreds of.
func firstFew(all []string) string {
	const few = 4
	slices.Sort(all)
	if len(all) > few {
		all = append(all[:few:few], fmt.Sprintf("and %d more", len(all)-few))
	}
	return strings.Join(all, ", ")
}
