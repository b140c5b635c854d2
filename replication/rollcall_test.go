package replication

import (
	"context"
	"testing"

	"example.com/kith/consensus/commit"
	"example.com/kith/consensus/commit/commitpb"
	"example.com/kith/replication/types"
)

func noOperations(string) map[string]types.Op { return nil }

// An answer with news waits for room in the queue of calls, which nobody empties
// before the roll call is over.
func TestARollCallEndsThoughRequestsHaveFilledTheQueue(t *testing.T) {
	t.Parallel()
	peers := startPeers(t, 2, noOperations)
	witness, p := peers[0], peers[1]
	members := commit.NewMembership([]commit.Addr{{Peer: string(witness.self), Replica: 1}, {Peer: string(p.self), Replica: 3}})
	members.Base = commit.FirstEpoch
	configAt := func(epoch uint32) *commitpb.Config {
		return &commitpb.Config{Epoch: epoch, Incarnation: commit.FirstEpoch, Current: members}
	}
	witness.routes.learn("g", configAt(9), nil)
	r := &replica{s: p.Service, group: "g", id: 3, calls: make(chan func(*commit.Node)), stopped: make(chan struct{})}
	r.ctx, r.cancel = context.WithCancel(patiently(t))
	defer r.cancel()
	r.replaceStanding(commit.Status{Config: configAt(5)})
	p.mu.Lock()
	p.replicas["g"] = r
	p.mu.Unlock()

	if r.callRoll(); r.ctx.Err() != nil {
		t.Error("the roll call did not end")
	}
}
