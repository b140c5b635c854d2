package groups

import (
	"maps"
	"slices"
	"sync"

	"github.com/libp2p/go-libp2p/core/peer"

	kithv1 "example.com/kith/api/kith/v1"
	"example.com/kith/consensus/commit"
	"example.com/kith/consensus/commit/commitpb"
	"example.com/kith/internal/wire"
	"example.com/kith/replication/internal/peers"
	"example.com/kith/replication/replica"
	pb "example.com/kith/replication/replica/replicapb"
	"example.com/kith/replication/routing"
)

// Disputes remembers, by group, the latest split that this peer has heard of.
type Disputes struct {
	mu     sync.RWMutex
	groups map[string]*pb.Dispute
}

func validDispute(d *pb.Dispute) bool {
	return commit.ValidConfig(d.GetLower()) && commit.ValidConfig(d.GetHigher()) && commit.Supersedes(d.Higher, d.Lower)
}

// Note takes a dispute that a peer tells of, if it is valid and the latest.
func (t *Disputes) Note(group string, d *pb.Dispute) {
	if d == nil || !validDispute(d) {
		return
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	known := t.groups[group]
	if commit.Newer(known.GetHigher(), d.Higher) || known == nil && len(t.groups) >= routing.MaxGroups {
		return
	}
	if t.groups == nil {
		t.groups = map[string]*pb.Dispute{}
	}
	t.groups[group] = d
}

// About returns the dispute in which the config's incarnation is a side, or nil.
// However a dispute ends, a later incarnation begins.
func (t *Disputes) About(group string, config *commitpb.Config) *pb.Dispute {
	t.mu.RLock()
	defer t.mu.RUnlock()
	d := t.groups[group]
	if d == nil || config.GetIncarnation() != d.Lower.Incarnation && config.GetIncarnation() != d.Higher.Incarnation {
		return nil
	}
	return d
}

func (t *Disputes) groupNames() []string {
	t.mu.RLock()
	defer t.mu.RUnlock()
	return slices.Sorted(maps.Keys(t.groups))
}

// holdersIn returns the peers of each side. A peer that both name has the higher's replica.
func holdersIn(d *pb.Dispute) (lower, higher []peer.ID) {
	higher = replica.Members(d.Higher)
	lower = slices.DeleteFunc(replica.Members(d.Lower), func(id peer.ID) bool { return slices.Contains(wire.IDs[peer.ID](d.Lost), id) })
	if commit.Lineage(d.Higher) != d.Higher.Incarnation { // it was promoted, with members that had left it
		return lower, slices.DeleteFunc(higher, func(id peer.ID) bool { return slices.Contains(lower, id) })
	}
	return slices.DeleteFunc(lower, func(id peer.ID) bool { return slices.Contains(higher, id) }), higher
}

func sidesOf(view *peers.View, d *pb.Dispute, used *commitpb.Config) []*kithv1.GroupSide {
	if d == nil {
		return nil
	}
	side := func(config *commitpb.Config, holders []peer.ID) *kithv1.GroupSide {
		side := &kithv1.GroupSide{UsedHere: config.Incarnation == used.GetIncarnation()}
		for _, id := range holders {
			side.Peers = append(side.Peers, view.Name(id))
		}
		slices.Sort(side.Peers)
		return side
	}
	lower, higher := holdersIn(d)
	return []*kithv1.GroupSide{side(d.Lower, lower), side(d.Higher, higher)}
}
