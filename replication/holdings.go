package replication

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"google.golang.org/protobuf/proto"

	"example.com/kith/api"
	"example.com/kith/consensus/commit"
	"example.com/kith/consensus/commit/commitpb"
	"example.com/kith/internal/run"
	"example.com/kith/internal/store"
	"example.com/kith/internal/wire"
	pb "example.com/kith/replication/replica/replicapb"
)

// holdings are the replicas on this peer, at most one for each group.
type holdings struct {
	changing run.Mutex // held while a replica is created, replaced or dropped
	mu       sync.RWMutex
	replicas map[string]*replica

	loading atomic.Bool
	// leaving and silenced refuse new replicas.
	leaving, silenced atomic.Bool
}

// maxReplicas bounds the groups that one peer holds.
const maxReplicas = 256

func (h *holdings) held(group string) *replica {
	h.mu.RLock()
	defer h.mu.RUnlock()
	return h.replicas[group]
}

func (h *holdings) allHeld() []*replica {
	h.mu.RLock()
	defer h.mu.RUnlock()
	return slices.Collect(maps.Values(h.replicas))
}

func holdingOp(group string, id uint64) store.Op {
	return store.Op{Key: []byte(holdingPrefix + group), Value: wire.Encode(&pb.Holding{Replica: id})}
}

func (s *Service) loadHoldings() error {
	groups := map[uint64]string{}
	var unreadable error
	err := s.Store.Scan([]byte(holdingPrefix), nil, func(key, value []byte) bool {
		holding := &pb.Holding{}
		unreadable = proto.Unmarshal(value, holding)
		groups[holding.Replica] = string(key[len(holdingPrefix):])
		return unreadable == nil
	})
	var ids []uint64
	if err = errors.Join(err, unreadable); err == nil {
		err = judgeStore(s.Store, slices.Collect(maps.Keys(groups)))
	}
	if err == nil {
		ids, err = storedReplicaIDs(s.Store)
	}
	for _, id := range ids {
		if group, held := groups[id]; !held {
			s.discard(id)
		} else if err == nil {
			err = s.startReplica(group, id)
		}
	}
	if errors.Is(err, store.ErrDamaged) {
		return s.startOver(err)
	}
	return err
}

// install makes a key space this peer's replica of a group, in one write with
// the given ones, and drops the replica that it had. The caller holds changing.
func (s *Service) install(group string, id uint64, writes []commit.Write) error {
	if s.silenced.Load() {
		return api.Errorf(api.ErrUnavailable, "this peer has stopped voting; its log says why")
	}
	old := s.held(group)
	if old == nil && len(s.allHeld()) >= maxReplicas {
		return api.Errorf(api.ErrUnavailable, "this peer holds the limit of %d replicas", maxReplicas)
	}
	ops := append(storeOps(id, writes), holdingOp(group, id))
	if old != nil {
		ops = append(ops, old.supersededOp())
	}
	if err := s.Store.Write(ops...); err != nil {
		return err
	}
	if old != nil {
		s.unlist(old)
		s.discard(old.id)
	}
	return s.startReplica(group, id)
}

// drop gives up a replica and its data.
func (s *Service) drop(r *replica, reason string) error {
	s.changing.Lock()
	defer s.changing.Unlock()
	if s.held(r.group) != r {
		return nil
	}
	// The Holding goes first: once others hear that the replica is gone, no
	// restart may bring it back.
	ops := []store.Op{{Key: []byte(holdingPrefix + r.group), Delete: true}}
	if r.isSuperseded() {
		ops = append(ops, r.supersededOp())
	}
	if err := s.Store.Write(ops...); err != nil {
		return err
	}
	s.unlist(r)
	s.discard(r.id)
	s.Logger.Info("dropped a replica", "group", r.group, "reason", reason)
	return nil
}

func (s *Service) unlist(r *replica) {
	r.halt()
	s.onlyCopies.note(r.group, false)
	s.Directory.Withdraw(announcement(r.group))
	s.mu.Lock()
	defer s.mu.Unlock()
	delete(s.replicas, r.group)
}

// onEnlist gives this peer an empty replica that copies the group, and waits a
// while for it to catch up.
func (s *Service) onEnlist(ctx context.Context, group string, config *commitpb.Config) (*pb.Response, error) {
	r, err := s.enlist(group, config)
	if err != nil {
		return nil, err
	}
	now := time.Now()
	r.lastWanted.Store(&now)
	caughtUp := r.await(ctx, func(status commit.Status) bool { return status.CaughtUp })
	return &pb.Response{Enlisted: &pb.Enlisted{Replica: r.id, CaughtUp: caughtUp}}, nil
}

func (s *Service) enlist(group string, config *commitpb.Config) (*replica, error) {
	s.changing.Lock()
	defer s.changing.Unlock()
	r := s.held(group)
	switch {
	case !commit.ValidConfig(config) || commit.Newer(s.routes.config(group), config) && s.routes.config(group).Incarnation != config.Incarnation:
		return nil, api.Errorf(api.ErrInvalid, "the group's config is malformed or superseded")
	case s.leaving.Load():
		return nil, api.Errorf(api.ErrUnavailable, "the peer is leaving the network")
	case s.Store.Space() != store.Roomy:
		return nil, store.ErrFull
	case r == nil:
		id := newReplicaID()
		if err := s.install(group, id, commit.Enlist(config)); err != nil {
			return nil, err
		}
		return s.held(group), nil
	}
	status, running := r.ask(func(n *commit.Node) { n.Learn(config) })
	if !running {
		return nil, noReplica
	}
	if status.HoldsOut && !status.Retired {
		return nil, api.Errorf(api.ErrUnavailable, "it holds another incarnation of the group")
	}
	// A former member is about to drop its data, and then enlists under a new id.
	if status.Retired || status.Rival != nil || !status.Enlisted && !r.isMember(status) {
		return nil, busy
	}
	return r, nil
}

// StopVoting halts this peer's replicas until it is restarted. Their data stays.
func (s *Service) StopVoting(reason string) {
	if s.silenced.Swap(true) {
		return
	}
	s.Logger.Error("this peer's replicas have stopped voting", "reason", reason)
	for _, r := range s.allHeld() {
		r.cancel()
	}
}

// replaceDamagedStore gives up every replica when damage shows. The other
// members then find them gone, and build new ones.
func (s *Service) replaceDamagedStore(ctx context.Context) {
	for {
		select {
		case <-ctx.Done():
			return
		case cause := <-s.Store.Damaged():
			s.changing.Lock()
			if err := s.startOver(cause); err != nil {
				s.Fail(fmt.Errorf("the damaged store could not be replaced: %w", err))
			}
			s.changing.Unlock()
		}
	}
}

func (s *Service) startOver(cause error) error {
	damaged := s.allHeld()
	for _, r := range damaged {
		r.halt()
	}
	if err := s.Store.Replace(cause); err != nil {
		s.silenced.Store(true)
		return err
	}
	for _, r := range damaged {
		s.unlist(r)
	}
	return renewStamp(s.Store)
}
