package replica

import (
	"context"
	"fmt"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"
	"google.golang.org/protobuf/proto"

	"example.com/kith/api"
	"example.com/kith/consensus/commit"
	"example.com/kith/consensus/commit/commitpb"
	"example.com/kith/internal/store"
	"example.com/kith/internal/wire"
	pb "example.com/kith/replication/replica/replicapb"
)

// FoundMain creates the main group in a new network's first store.
func FoundMain(st *store.Store, founder peer.ID) error {
	id := NewID()
	_, writes := commit.Found(commit.Addr{Peer: string(founder), Replica: id}, commit.FirstEpoch, 0)
	if err := st.SetOnlyCopies([]string{api.MainGroup}); err != nil {
		return err
	}
	return st.Write(append(StoreOps(id, writes), heldOp(api.MainGroup, id))...)
}

// Found makes this peer the one replica of a new incarnation, and tells everybody.
func (s *Set) Found(group string, id uint64, epoch uint32, count int64, kind *commitpb.Kind, origin *commitpb.Origin, seeds ...commit.Write) error {
	s.changing.Lock()
	defer s.changing.Unlock()
	level := FirstLevel(ConsistencyOf(&commitpb.Config{Incarnation: epoch, Kind: kind}))
	if level > 0 {
		if err := s.Store.RaiseFormat(1 + level); err != nil {
			return err
		}
	}
	_, writes := commit.FoundWith(commit.Addr{Peer: string(s.Peers.Self), Replica: id}, epoch, count, level, kind, origin)
	if err := s.install(group, id, append(writes, seeds...)); err != nil {
		return err
	}
	s.Announce(s.Get(group))
	return nil
}

// install makes a key space this peer's replica of a group, in one write with
// the given ones, and drops the replica that it had. The caller holds changing.
func (s *Set) install(group string, id uint64, writes []commit.Write) error {
	if s.silenced.Load() {
		return api.Errorf(api.ErrUnavailable, "this peer has stopped voting; its log says why")
	}
	old := s.Get(group)
	if old == nil && len(s.All()) >= maxReplicas {
		return api.Errorf(api.ErrUnavailable, "this peer holds the limit of %d replicas", maxReplicas)
	}
	ops := append(StoreOps(id, writes), heldOp(group, id))
	if old != nil {
		ops = append(ops, old.supersededOp())
	}
	if err := s.Store.Write(ops...); err != nil {
		return err
	}
	if old != nil {
		s.unlist(old)
		s.discard(old.ID)
	}
	return s.start(group, id)
}

// Drop gives up a replica and its data.
func (s *Set) Drop(r *Replica, reason string) error {
	s.changing.Lock()
	defer s.changing.Unlock()
	if s.Get(r.Group) != r {
		return nil
	}
	// The record that names it goes first: once others hear that the replica is gone, no
	// restart may bring it back.
	ops := []store.Op{{Key: []byte(heldPrefix + r.Group), Delete: true}}
	if r.IsSuperseded() {
		ops = append(ops, r.supersededOp())
	}
	if err := s.Store.Write(ops...); err != nil {
		return err
	}
	s.unlist(r)
	s.discard(r.ID)
	s.Logger.Info("dropped a replica", "group", r.Group, "reason", reason)
	return nil
}

func (s *Set) unlist(r *Replica) {
	r.Halt()
	s.onlyCopies.note(r.Group, false)
	s.Directory.Withdraw(Announcement(r.Group))
	s.mu.Lock()
	defer s.mu.Unlock()
	delete(s.replicas, r.Group)
}

// Enlist gives this peer an empty replica that copies the group, and waits a
// while for it to catch up.
func (s *Set) Enlist(ctx context.Context, group string, config *commitpb.Config) (*pb.Response, error) {
	r, err := s.enlist(group, config)
	if err != nil {
		return nil, err
	}
	now := time.Now()
	r.lastWanted.Store(&now)
	caughtUp := r.Await(ctx, func(status commit.Status) bool { return status.CaughtUp })
	return &pb.Response{Enlisted: &pb.Enlisted{Replica: r.ID, CaughtUp: caughtUp}, Level: commit.Level}, nil
}

func (s *Set) enlist(group string, config *commitpb.Config) (*Replica, error) {
	s.changing.Lock()
	defer s.changing.Unlock()
	r := s.Get(group)
	switch {
	case s.loading.Load():
		return nil, ErrBusy
	case !commit.ValidConfig(config) || commit.Newer(s.Routes.Config(group), config) && s.Routes.Config(group).Incarnation != config.Incarnation:
		return nil, api.Errorf(api.ErrInvalid, "the group's config is malformed or superseded")
	case s.leaving.Load():
		return nil, api.Errorf(api.ErrUnavailable, "the peer is leaving the network")
	case s.Store.Space() != store.Roomy:
		return nil, store.ErrFull
	case r == nil:
		id := NewID()
		if err := s.install(group, id, commit.Enlist(config)); err != nil {
			return nil, err
		}
		return s.Get(group), nil
	}
	status, running := r.Ask(func(n *commit.Node) { n.Learn(config) })
	if !running {
		return nil, ErrNoReplica
	}
	if status.HoldsOut && !status.Retired {
		return nil, api.Errorf(api.ErrUnavailable, "it holds another incarnation of the group")
	}
	// A former member is about to drop its data, and then enlists under a new id.
	if status.Retired || status.Rival != nil || !status.Enlisted && !r.IsMember(status) {
		return nil, ErrBusy
	}
	return r, nil
}

// supersededPrefix begins the keys that keep a key space until it is saved as a backup.
const supersededPrefix = "superseded/"

func supersededKey(id uint64) []byte { return fmt.Appendf(nil, "%s%016x", supersededPrefix, id) }

// supersededOp goes into the write that takes the group from the replica.
func (r *Replica) supersededOp() store.Op {
	return store.Op{Key: supersededKey(r.ID), Value: wire.Encode(&pb.Superseded{Group: r.Group, Config: r.Status().Config})}
}

// discard deletes a key space that is no group's. If its group was started
// anew, it first saves the objects as a backup, since some may be nowhere else.
func (s *Set) discard(id uint64) {
	s.Workers.Start(func(ctx context.Context) {
		raw, superseded, err := s.Store.Get(supersededKey(id))
		if superseded {
			old := &pb.Superseded{}
			if proto.Unmarshal(raw, old) == nil && !s.hooks.SaveSuperseded(ctx, id, old) {
				return // the next start goes on
			}
			err = writeWhenRoom(ctx, s.Store, [][]store.Op{{{Key: supersededKey(id), Delete: true}}})
		}
		if err == nil {
			s.Wipe(id)
		}
	})
}
