package topics

import (
	"context"
	"log/slog"
	"math/rand/v2"
	"slices"
	"sync"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"

	"example.com/kith/internal/run"
	"example.com/kith/internal/wire"
	"example.com/kith/replication/topics/multicast"
	pb "example.com/kith/replication/topics/topicpb"
)

// relays holds this peer's relay for each group, and answers their children.
type relays struct {
	peers   *peers
	tree    multicast.Heuristic
	logger  *slog.Logger
	ctx     context.Context
	workers *run.Group

	mu      sync.Mutex // is taken before a relay's
	byGroup map[string]*relay
}

// with calls use with the log's relay, under its mutex. If there is none it starts one at head.
func (rs *relays) with(l log, head uint64, use func(*relay)) error {
	rs.mu.Lock()
	defer rs.mu.Unlock()
	if rs.ctx.Err() != nil {
		return errClosing
	}
	if err := l.checkCurrent(); err != nil {
		return err
	}
	old := rs.byGroup[l.group]
	if old != nil && old.log.incarnation != l.incarnation {
		old.ifLive(func(r *relay) { r.end(l.errRestored()) })
	}
	if old.ifLive(use) {
		return nil
	}
	r := &relay{
		peers: rs.peers, tree: rs.tree, logger: rs.logger, log: l, window: window{position: head}, head: head,
		pulse: rand.Uint64(), heard: time.Now(), children: map[peer.ID]time.Time{},
	}
	r.ctx, r.end = context.WithCancelCause(rs.ctx)
	if !r.ifLive(use) || !rs.workers.Go(func() { rs.serve(r) }) {
		return errClosing
	}
	rs.byGroup[l.group] = r
	return nil
}

func (rs *relays) serve(r *relay) {
	root := r.run()
	rs.mu.Lock()
	if rs.byGroup[r.log.group] == r {
		delete(rs.byGroup, r.log.group)
	}
	rs.mu.Unlock()
	if root != "" {
		_, _ = rs.peers.call(rs.ctx, root, callTimeout, &pb.Request{Group: r.log.group, Body: &pb.Request_Leave{}}) // or a probe finds out
	}
}

// find returns nil if the group has no relay.
func (rs *relays) find(group string) *relay {
	rs.mu.Lock()
	defer rs.mu.Unlock()
	return rs.byGroup[group]
}

func (rs *relays) onJoin(ctx context.Context, group string, from peer.ID) (*pb.Response, error) {
	l, head, err := openLog(ctx, rs.peers.groups, group)
	if err != nil {
		return nil, err
	}
	res := &pb.Response{}
	return res, rs.with(l, head, func(r *relay) {
		r.members = slices.DeleteFunc(r.members, rs.peers.isDead)
		if !slices.Contains(r.members, from) {
			r.members = append(r.members, from)
		}
		if len(r.children) == 0 { // keeps the relay until its first pull
			r.children[from] = time.Now()
		}
		res.Members = wire.Bytes(append([]peer.ID{rs.peers.self}, r.members...))
	})
}

func (rs *relays) onLeave(group string, from peer.ID) {
	rs.find(group).ifLive(func(r *relay) {
		r.members = slices.DeleteFunc(r.members, func(id peer.ID) bool { return id == from })
	})
}

func (rs *relays) onProbe(group string, from peer.ID) (res *pb.Response, err error) {
	rs.find(group).ifLive(func(r *relay) {
		if r.lags() {
			return
		}
		res = &pb.Response{Path: wire.Bytes(r.path)}
		for id, heard := range r.children {
			if id != from && time.Since(heard) < silenceTimeout {
				res.Children++
			}
		}
	})
	if res == nil {
		return nil, errNoRelay
	}
	return res, nil
}

// onPull answers once the relay has something new for the child.
func (rs *relays) onPull(ctx context.Context, group string, from peer.ID, pull *pb.Pull) (res *pb.Response, err error) {
	for r := rs.find(group); ; {
		var changed <-chan struct{}
		r.ifLive(func(r *relay) {
			if r.lags() || r.log.incarnation != pull.GetIncarnation() {
				return
			}
			r.children[from] = time.Now()
			if r.path == nil || pull.GetAfter() >= r.position && (pull.GetPulse() == r.pulse || time.Since(r.heard) > silenceTimeout) {
				changed = r.changed.Next()
			} else {
				res = &pb.Response{Entries: r.after(pull.GetAfter()), Head: r.position, Pulse: r.pulse, Path: wire.Bytes(r.path)}
			}
		})
		if res != nil {
			return res, nil
		}
		if changed == nil {
			return nil, errNoRelay
		}
		select {
		case <-changed:
		case <-r.ctx.Done():
			return nil, errNoRelay
		case <-ctx.Done():
			return nil, errNoRelay
		}
	}
}
