package topics

import (
	"context"
	"errors"
	"math/rand/v2"
	"slices"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"

	"example.com/kith/api"
	"example.com/kith/internal/run"
	"example.com/kith/internal/wire"
	"example.com/kith/replication"
	"example.com/kith/replication/topics/multicast"
	pb "example.com/kith/replication/topics/topicpb"
)

// probeTime leaves out the candidates that are far away, or frozen.
const probeTime = time.Second

var errMoved = errors.New("the tree has changed")

// run keeps the relay fed: by a parent, or by the log if this peer is the root
// or cannot reach it. It returns the root that it joined last, if any.
func (r *relay) run() (joined peer.ID) {
	for r.ctx.Err() == nil {
		began := time.Now()
		root, err := r.repair()
		if err == nil && root != r.peers.self {
			joined, err = root, r.followTree(root)
		} else if err == nil {
			err = r.followLog()
		}
		r.logger.Debug("a topic relay has lost its source", "group", r.log.group, "error", err)
		r.mu.Lock()
		r.path = nil
		if errors.Is(err, api.ErrNotFound) || errors.Is(err, api.ErrCondition) {
			r.end(err)
		}
		r.endIfUnused()
		r.mu.Unlock()
		run.Sleep(r.ctx, retryEvery-time.Since(began))
	}
	return joined
}

// repair reads what the relay has missed from the log, and returns the root.
func (r *relay) repair() (root peer.ID, err error) {
	head, err := r.log.head(r.ctx)
	if err != nil {
		return "", err
	}
	if head < r.position {
		return "", r.log.errRestored()
	}
	if err := r.catchUp(head); err != nil {
		return "", err
	}
	return r.peers.root(r.ctx, r.log.group)
}

// catchUp fills the window from the log. Only run's goroutine moves the position,
// so it reads that without the lock.
func (r *relay) catchUp(head uint64) error {
	for r.position < head {
		entries, err := r.log.read(r.ctx, r.position)
		if err != nil {
			return err
		}
		if len(entries) == 0 || before(entries[0]) != r.position {
			// Some have expired. Each subscriber that needs them finds that out itself.
			r.mu.Lock()
			r.window = (window{position: head})
			if len(entries) > 0 {
				r.position = before(entries[0])
			}
			r.mu.Unlock()
		}
		r.advance(entries, head)
	}
	r.advance(nil, head)
	return nil
}

func (r *relay) setPath(path []peer.ID) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.path = append(path, r.peers.self)
}

// followLog makes this peer a root. If it should not be one, it returns after a while.
func (r *relay) followLog() error {
	r.setPath(nil)
	began, seen := time.Now(), uint64(0)
	return r.log.groups.Follow(r.ctx, r.log.key(headName), func(changed []replication.Object, _ bool) error {
		if err := r.log.checkCurrent(); err != nil {
			return err
		}
		for _, object := range changed {
			head, err := headOf(object, nil)
			if err != nil || head.Position < seen {
				return errMoved
			}
			seen = head.Position
		}
		if err := r.catchUp(seen); err != nil {
			return err
		}
		if root, _ := r.peers.root(r.ctx, r.log.group); root != r.peers.self && time.Since(began) > silenceTimeout {
			return errMoved
		}
		return nil
	})
}

// followTree finds a parent, and pulls from it for as long as it serves.
func (r *relay) followTree(root peer.ID) error {
	parent, err := r.chooseParent(root)
	if err != nil {
		return r.followLog()
	}
	var top peer.ID
	for pulse := uint64(0); ; {
		pull := &pb.Request_Pull{Pull: &pb.Pull{After: r.position, Pulse: pulse, Incarnation: r.log.incarnation}}
		res, err := r.peers.pull(r.ctx, parent, &pb.Request{Group: r.log.group, Body: pull})
		if err != nil {
			return err
		}
		// Two orphans may have adopted each other. A new root has to be told of this peer.
		path := wire.IDs[peer.ID](res.Path)
		if len(path) == 0 || slices.Contains(path, r.peers.self) || top != "" && path[0] != top {
			return errMoved
		}
		top, pulse = path[0], res.Pulse
		r.setPath(path)
		if was := r.position; r.advance(res.Entries, res.Head) == was && res.Head > was {
			if err := r.catchUp(res.Head); err != nil {
				return err
			}
		}
	}
}

func (r *relay) chooseParent(root peer.ID) (peer.ID, error) {
	res, err := r.peers.call(r.ctx, root, callTimeout, &pb.Request{Group: r.log.group, Body: &pb.Request_Join{}})
	if err != nil {
		return "", err
	}
	var members []multicast.Member
	for _, id := range wire.IDs[peer.ID](res.Members) {
		if m, alive := r.peers.describe(id); alive {
			members = append(members, m)
		}
	}
	self, _ := r.peers.describe(r.peers.self)
	candidates := r.tree.Candidates(self, members, rand.New(rand.NewPCG(rand.Uint64(), 0)))
	offers := make([]multicast.Offer, len(candidates))
	run.Each(candidates, func(i int, id multicast.ID) { offers[i] = r.probe(peer.ID(id)) })
	if parent, ok := r.tree.Choose(self.ID, offers); ok {
		return peer.ID(parent), nil
	}
	return root, nil
}

// probe returns an empty offer if it fails. It times a second request, because
// the first may have had to dial.
func (r *relay) probe(id peer.ID) (offer multicast.Offer) {
	ctx, cancel := context.WithTimeout(r.ctx, probeTime)
	defer cancel()
	for range 2 {
		sent := time.Now()
		res, err := r.peers.call(ctx, id, probeTime, &pb.Request{Group: r.log.group, Body: &pb.Request_Probe{}})
		if err != nil {
			break
		}
		offer = multicast.Offer{Path: wire.IDs[multicast.ID](res.Path), Children: int(res.Children), RTT: time.Since(sent)}
	}
	return offer
}
