package groups

import (
	"bytes"
	"cmp"
	"slices"

	"github.com/libp2p/go-libp2p/core/peer"
	"google.golang.org/protobuf/proto"

	kithv1 "example.com/kith/api/kith/v1"
	"example.com/kith/consensus/commit"
	"example.com/kith/consensus/commit/commitpb"
	"example.com/kith/consensus/quorum/spec"
	"example.com/kith/internal/wire"
	"example.com/kith/replication/replica"
	pb "example.com/kith/replication/replica/replicapb"
	"example.com/kith/replication/routing"
)

// membershipPlan is a membership to be: its peers in the order in which its quorum
// system numbers them, and that system, or nil for majorities.
type membershipPlan struct {
	peers   []peer.ID
	zones   []string
	quorums *kithv1.QuorumSystem
	only    [][]byte
}

// fixedSize returns the number of replicas that a policy's system is for, or 0 if
// it fits any.
func fixedSize(policy *pb.Policy) int {
	for _, level := range policy.GetQuorums().GetLevels() {
		for _, dimension := range level.GetDimensions() {
			return len(dimension.GetVotes())
		}
	}
	return 0
}

// planMembership decides who should hold a group, and under which quorums.
func planMembership(current *commitpb.Membership, policy *pb.Policy, candidates []candidate) membershipPlan {
	members, form := replica.PeerIDs(commit.Members(current)), policy.GetQuorums().GetForm()
	zoneOf := map[peer.ID]string{}
	candidates = slices.Clone(candidates)
	for i := range candidates {
		p := &candidates[i]
		if at := slices.Index(members, p.id); at >= 0 { // the monitor forgets the long dead
			p.zone = cmp.Or(p.zone, current.Members[at].Zone)
		}
		zoneOf[p.id] = p.zone
		if form == spec.Zones && p.zone == "" && p.fitness > named {
			p.fitness = max(p.fitness, overdue)
		}
	}
	s := membershipPlan{peers: choosePeers(candidates, int(policy.Replicas)), only: policy.Only}
	if sameSet(s.peers, members) {
		s.peers = members
	}
	if n := fixedSize(policy); n > 0 {
		var present []peer.ID
		if proto.Equal(current.GetQuorums(), policy.Quorums) {
			present = members
		}
		barred := func(id peer.ID) bool { return !mayHold(policy.Only, id) }
		if assigned := assignPositions(n, s.peers, wire.IDs[peer.ID](policy.Preferred), present, zoneOf); assigned != nil && !slices.ContainsFunc(assigned, barred) {
			s.peers, s.quorums = assigned, policy.Quorums
		}
	}
	for _, id := range s.peers {
		s.zones = append(s.zones, zoneOf[id])
	}
	if _, auto := spec.ReadShare(form); auto && form == current.GetQuorums().GetForm() && slices.Equal(s.peers, members) {
		s.quorums = current.Quorums // followAdvice sees to the votes
	} else if form != "" && fixedSize(policy) == 0 {
		s.quorums = fitted(form, s.zones)
	}
	return s
}

func sameSet(a, b []peer.ID) bool {
	return slices.Equal(slices.Sorted(slices.Values(a)), slices.Sorted(slices.Values(b)))
}

// fitted returns the system of a form that fits any number of members.
func fitted(form string, zones []string) *kithv1.QuorumSystem {
	named := make([]string, len(zones))
	for i, zone := range zones {
		named[i] = "=" + zone // those without a label make up one more zone
	}
	system, err := spec.Spec{Form: form}.Build(named)
	if err != nil {
		return nil
	}
	return system.Plan().Proto(form)
}

// assignPositions gives the chosen peers the n positions of a quorum system: the one
// that an admin named, or else their present one, or else a vacant one, by zone. A
// position that nobody can take stays with its holder. It returns nil if one is still empty.
func assignPositions(n int, chosen, preferred, present []peer.ID, zoneOf map[peer.ID]string) []peer.ID {
	assigned, waiting := make([]peer.ID, n), slices.Clone(chosen)
	offer := func(suits func(position int, id peer.ID) bool) {
		for i := range assigned {
			if at := slices.IndexFunc(waiting, func(id peer.ID) bool { return suits(i, id) }); assigned[i] == "" && at >= 0 {
				assigned[i] = waiting[at]
				waiting = slices.Delete(waiting, at, at+1)
			}
		}
	}
	slices.SortFunc(waiting, func(a, b peer.ID) int { return cmp.Or(cmp.Compare(zoneOf[a], zoneOf[b]), cmp.Compare(a, b)) })
	offer(func(i int, id peer.ID) bool { return i < len(preferred) && preferred[i] == id })
	offer(func(i int, id peer.ID) bool { return i < len(present) && present[i] == id })
	offer(func(i int, id peer.ID) bool { return i < len(present) && zoneOf[present[i]] == zoneOf[id] })
	offer(func(int, peer.ID) bool { return true })
	waiting = slices.DeleteFunc(slices.Clone(present), func(id peer.ID) bool { return slices.Contains(assigned, id) })
	offer(func(i int, id peer.ID) bool { return i < len(present) && present[i] == id })
	offer(func(int, peer.ID) bool { return true })
	if slices.Contains(assigned, "") {
		return nil
	}
	return assigned
}

// membership returns the plan as a membership of these replicas.
func (s membershipPlan) membership(replicas []commit.Addr) *commitpb.Membership {
	m := commit.NewMembership(replicas)
	m.Quorums, m.Only = s.quorums, s.only
	for i, member := range m.Members {
		member.Zone = s.zones[i]
	}
	return m
}

// isArranged reports whether the group is as the plan has it, and no live
// member has lost its data.
func (pl *Planner) isArranged(route routing.Route, wanted membershipPlan) bool {
	return !slices.ContainsFunc(route.Lost, pl.Peers.Alive) && slices.Equal(replica.Members(route.Config), wanted.peers) &&
		proto.Equal(route.Config.GetCurrent().GetQuorums(), wanted.quorums) && slices.EqualFunc(route.Config.GetCurrent().GetOnly(), wanted.only, bytes.Equal)
}
