package groups

import (
	"strings"
	"testing"

	"github.com/libp2p/go-libp2p/core/peer"

	kithv1 "example.com/kith/api/kith/v1"
	"example.com/kith/consensus/commit"
	"example.com/kith/consensus/commit/commitpb"
	"example.com/kith/internal/wire"
	"example.com/kith/replication/internal/peers"
	"example.com/kith/replication/replica"
	pb "example.com/kith/replication/replica/replicapb"
)

// In these cases a peer is called by its zone and a digit; "-1" has no zone.
func TestMembershipPlans(t *testing.T) {
	ids := func(names string) (ids []peer.ID) {
		for name := range strings.FieldsSeq(names) {
			ids = append(ids, peer.ID(name))
		}
		return ids
	}
	for name, c := range map[string]struct {
		was, form          string
		members, preferred string
		others             map[peer.ID]fitness
		replicas           uint32
		want, wantForm     string
	}{
		"a replacement takes the seat, from the same zone": {
			was: "grid:2x2", form: "grid:2x2", members: "b1 a2 b2 a1", replicas: 4,
			others: map[peer.ID]fitness{"a2": overdue, "b3": free, "a9": free}, want: "b1 a9 b2 a1", wantForm: "grid:2x2",
		},
		"two replacements each go to their zone's seat": {
			was: "zones:2x2", form: "zones:2x2", members: "b1 b2 a1 a2", replicas: 4,
			others: map[peer.ID]fitness{"b2": unfit, "a1": unfit, "a3": free, "b3": free}, want: "b1 b3 a3 a2", wantForm: "zones:2x2",
		},
		"a seat that nobody can take stays": {
			was: "grid:2x2", form: "grid:2x2", members: "b1 a2 b2 a1", replicas: 4,
			others: map[peer.ID]fitness{"a2": unfit}, want: "b1 a2 b2 a1", wantForm: "grid:2x2",
		},
		"an admin's order holds": {
			was: "weighted:3,1,1", form: "weighted:3,1,1", members: "a1 a2 a3", preferred: "a3 a1 a2", replicas: 3,
			want: "a3 a1 a2", wantForm: "weighted:3,1,1:read=3:write=3",
		},
		"a new system is filled zone by zone": {
			form: "zones:2x2", members: "a1 b1 a2 b2", replicas: 4, want: "a1 a2 b1 b2", wantForm: "zones:2x2",
		},
		"too few for the system are a majority, and stay in order": {
			form: "grid:2x2", members: "c1 a1 b1", replicas: 4, want: "c1 a1 b1",
		},
		"zones passes over a peer without one": {
			form: "zones", members: "-1", replicas: 3, others: map[peer.ID]fitness{"a1": free, "b1": free, "c1": free},
			want: "a1 b1 c1", wantForm: "zones",
		},
	} {
		system := func(form string) *kithv1.QuorumSystem {
			system, _, _ := readQuorums(&kithv1.QuorumSystem{Form: form})
			return system
		}
		current, fitnesses := &commitpb.Membership{Quorums: system(c.was)}, map[peer.ID]fitness{}
		for _, id := range ids(c.members) {
			current.Members, fitnesses[id] = append(current.Members, &commitpb.Member{Peer: []byte(id)}), serving
		}
		for id, f := range c.others {
			fitnesses[id] = f
		}
		var candidates []candidate
		for id, f := range fitnesses {
			candidates = append(candidates, candidate{id: id, fitness: f, member: replica.HasPeer(current, id), zone: strings.Trim(string(id[:1]), "-")})
		}
		got := planMembership(current, &pb.Policy{Replicas: c.replicas, Preferred: wire.Bytes(ids(c.preferred)), Quorums: system(c.form)}, candidates)
		if names := strings.Join(peers.Strings(got.peers), " "); names != c.want || got.quorums.GetForm() != c.wantForm {
			t.Errorf("%s: %s under %q", name, names, got.quorums.GetForm())
		}
		if !commit.Quorums(got.membership(make([]commit.Addr, len(got.peers)))).IsWrite(1<<len(got.peers) - 1) {
			t.Errorf("%s: the membership cannot write", name)
		}
	}
}
