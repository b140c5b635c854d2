package groups

import (
	"slices"
	"sync"

	lru "github.com/hashicorp/golang-lru/v2"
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
	noting sync.Mutex
	// A dispute that goes on is told of again, so the one not heard of for longest may go.
	groups *lru.Cache[string, *pb.Dispute]
}

// NewDisputes returns an empty table.
func NewDisputes() *Disputes {
	groups, _ := lru.New[string, *pb.Dispute](routing.MaxGroups) // only a size below 1 fails
	return &Disputes{groups: groups}
}

func validDispute(d *pb.Dispute) bool {
	return commit.ValidConfig(d.GetLower()) && commit.ValidConfig(d.GetHigher()) && commit.Supersedes(d.Higher, d.Lower)
}

// Note takes a dispute that a peer tells of, if it is valid and the latest.
func (t *Disputes) Note(group string, d *pb.Dispute) {
	if d == nil || !validDispute(d) {
		return
	}
	t.noting.Lock()
	defer t.noting.Unlock()
	if known, _ := t.groups.Peek(group); !commit.Newer(known.GetHigher(), d.Higher) {
		t.groups.Add(group, d)
	}
}

// About returns the dispute in which the config's incarnation is a side, or nil.
// However a dispute ends, a later incarnation begins.
func (t *Disputes) About(group string, config *commitpb.Config) *pb.Dispute {
	d, _ := t.groups.Peek(group)
	if d == nil || config.GetIncarnation() != d.Lower.Incarnation && config.GetIncarnation() != d.Higher.Incarnation {
		return nil
	}
	return d
}

func (t *Disputes) groupNames() []string {
	return slices.Sorted(slices.Values(t.groups.Keys()))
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
