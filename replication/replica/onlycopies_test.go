package replica

import (
	"testing"

	"example.com/kith/consensus/commit"
	"example.com/kith/consensus/commit/commitpb"
)

func TestAReplicaIsTheOnlyCopyIfNoOtherMemberHasData(t *testing.T) {
	a, b := commit.Addr{Peer: "a", Replica: 1}, commit.Addr{Peer: "b", Replica: 2}
	for _, c := range []struct {
		members, gone []commit.Addr
		want          bool
	}{
		{[]commit.Addr{a}, nil, true},
		{[]commit.Addr{a, b}, nil, false},
		{[]commit.Addr{a, b}, []commit.Addr{b}, true},
		{[]commit.Addr{b}, nil, false},
	} {
		status := commit.Status{Config: &commitpb.Config{Current: commit.NewMembership(c.members)}, Gone: c.gone}
		if got := isOnlyCopy(a, status); got != c.want {
			t.Errorf("among %v, of which %v are gone: %v", c.members, c.gone, got)
		}
	}
}
