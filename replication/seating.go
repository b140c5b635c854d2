package replication

import (
	"cmp"
	"slices"

	"github.com/libp2p/go-libp2p/core/peer"
	"google.golang.org/protobuf/proto"

	kithv1 "example.com/kith/api/kith/v1"
	"example.com/kith/consensus/commit"
	"example.com/kith/consensus/commit/commitpb"
	"example.com/kith/consensus/quorum/spec"
	"example.com/kith/internal/wire"
	pb "example.com/kith/replication/replica/replicapb"
)

// seating is a membership to be: its peers in the order in which its quorum
// system numbers them, and that system, or nil for majorities.
type seating struct {
	peers   []peer.ID
	zones   []string
	quorums *kithv1.QuorumSystem
}

// seats returns the number of replicas that a policy's system is for, or 0 if
// it fits any.
func seats(policy *pb.Policy) int {
	for _, level := range policy.GetQuorums().GetLevels() {
		for _, dimension := range level.GetDimensions() {
			return len(dimension.GetVotes())
		}
	}
	return 0
}

// seat decides who should hold a group, and under which quorums.
func seat(current *commitpb.Membership, policy *pb.Policy, prospects []prospect) seating {
	members, form := peersOf(commit.Members(current)), policy.GetQuorums().GetForm()
	zoneOf := map[peer.ID]string{}
	prospects = slices.Clone(prospects)
	for i := range prospects {
		p := &prospects[i]
		if at := slices.Index(members, p.id); at >= 0 { // the monitor forgets the long dead
			p.zone = cmp.Or(p.zone, current.Members[at].Zone)
		}
		if zoneOf[p.id] = p.zone; form == spec.Zones && p.zone == "" && p.fitness > named {
			p.fitness = max(p.fitness, overdue)
		}
	}
	s := seating{peers: place(prospects, int(policy.Replicas))}
	if sameSet(s.peers, members) {
		s.peers = members
	}
	if n := seats(policy); n > 0 {
		var sitting []peer.ID
		if proto.Equal(current.GetQuorums(), policy.Quorums) {
			sitting = members
		}
		if seated := fillSeats(n, s.peers, wire.IDs[peer.ID](policy.Preferred), sitting, zoneOf); seated != nil {
			s.peers, s.quorums = seated, policy.Quorums
		}
	}
	for _, id := range s.peers {
		s.zones = append(s.zones, zoneOf[id])
	}
	if _, auto := spec.ReadShare(form); auto && form == current.GetQuorums().GetForm() && slices.Equal(s.peers, members) {
		s.quorums = current.Quorums // followAdvice sees to the votes
	} else if form != "" && seats(policy) == 0 {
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

// fillSeats puts the chosen peers in n seats: where an admin put them, or else
// where they sit now, or else in a vacant one, by zone. A seat that nobody is there
// to take stays with its holder. It returns nil if even so one is empty.
func fillSeats(n int, chosen, preferred, sitting []peer.ID, zoneOf map[peer.ID]string) []peer.ID {
	seated, standing := make([]peer.ID, n), slices.Clone(chosen)
	offer := func(suits func(seat int, id peer.ID) bool) {
		for i := range seated {
			if at := slices.IndexFunc(standing, func(id peer.ID) bool { return suits(i, id) }); seated[i] == "" && at >= 0 {
				seated[i] = standing[at]
				standing = slices.Delete(standing, at, at+1)
			}
		}
	}
	slices.SortFunc(standing, func(a, b peer.ID) int { return cmp.Or(cmp.Compare(zoneOf[a], zoneOf[b]), cmp.Compare(a, b)) })
	offer(func(i int, id peer.ID) bool { return i < len(preferred) && preferred[i] == id })
	offer(func(i int, id peer.ID) bool { return i < len(sitting) && sitting[i] == id })
	offer(func(i int, id peer.ID) bool { return i < len(sitting) && zoneOf[sitting[i]] == zoneOf[id] })
	offer(func(int, peer.ID) bool { return true })
	standing = slices.DeleteFunc(slices.Clone(sitting), func(id peer.ID) bool { return slices.Contains(seated, id) })
	offer(func(i int, id peer.ID) bool { return i < len(sitting) && sitting[i] == id })
	offer(func(int, peer.ID) bool { return true })
	if slices.Contains(seated, "") {
		return nil
	}
	return seated
}

// membership returns the seating as a membership of these replicas.
func (s seating) membership(replicas []commit.Addr) *commitpb.Membership {
	m := commit.NewMembership(replicas)
	m.Quorums = s.quorums
	for i, member := range m.Members {
		member.Zone = s.zones[i]
	}
	return m
}

// arranged reports whether the group is as the seating has it, and no live
// member has lost its data.
func (s *Service) arranged(route route, wanted seating) bool {
	return !slices.ContainsFunc(route.lost, s.alive) && slices.Equal(membersOf(route.config), wanted.peers) &&
		proto.Equal(route.config.GetCurrent().GetQuorums(), wanted.quorums)
}
