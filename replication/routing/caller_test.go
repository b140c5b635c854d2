package routing

import (
	"testing"

	"github.com/libp2p/go-libp2p/core/peer"

	"example.com/kith/consensus/commit"
	"example.com/kith/consensus/commit/commitpb"
	pb "example.com/kith/replication/replica/replicapb"
)

func TestAMemberIsLostOnlyUnderTheConfigInWhichItWas(t *testing.T) {
	configAt := func(epoch uint32) *commitpb.Config {
		members := commit.NewMembership([]commit.Addr{{Peer: "a", Replica: 1}, {Peer: "b", Replica: uint64(epoch)}})
		members.Base = epoch
		return &commitpb.Config{Incarnation: 2, Epoch: epoch, Current: members}
	}
	answerer := Route{Config: configAt(5), Lost: []peer.ID{"b"}}
	for epoch, lost := range map[uint32]int{3: 1, 5: 1, 9: 0} {
		asker := &Table{}
		asker.Learn("g", configAt(epoch), nil)
		if hasNews(answerer, &pb.Request{Incarnation: 2, Epoch: epoch}) {
			asker.Learn("g", answerer.Config, answerer.Lost)
		}
		if got := asker.Get("g").Lost; len(got) != lost {
			t.Errorf("a peer at epoch %d takes %v to be lost, on word from epoch 5", epoch, got)
		}
	}
}
