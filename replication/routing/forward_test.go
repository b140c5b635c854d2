package routing

import (
	"errors"
	"testing"

	"github.com/libp2p/go-libp2p/core/peer"

	"example.com/kith/api"
	"example.com/kith/consensus/commit"
	"example.com/kith/consensus/commit/commitpb"
	"example.com/kith/overlay/rpc"
	"example.com/kith/replication/replica"
)

func TestFullDisksRefuseAWriteOnlyWhenNoQuorumHasRoom(t *testing.T) {
	routes := &Table{}
	members := []commit.Addr{{Peer: "a", Replica: 1}, {Peer: "b", Replica: 2}, {Peer: "c", Replica: 3}}
	routes.Learn("g", &commitpb.Config{Epoch: 2, Incarnation: 2, Current: commit.NewMembership(members)}, nil)
	f := &forwarding{Router: &Router{Routes: routes}, group: "g", full: map[peer.ID]bool{}}
	for i, step := range []struct {
		from    peer.ID
		err     error
		refused bool
	}{
		{"a", replica.ErrDiskFull, false},
		{"a", replica.ErrDiskFull, false},
		{"b", rpc.ErrNotSent, false},
		{"c", replica.ErrDiskFull, true},
		{"a", replica.ErrBusy, false}, // it has room again
	} {
		if !f.tolerates(answer{from: step.from, err: step.err}) || errors.Is(f.errFull(), api.ErrUnavailable) != step.refused || f.doubt {
			t.Errorf("after answer %d the refusal is %v, and doubt %v", i, f.errFull(), f.doubt)
		}
	}
}
