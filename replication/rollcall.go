package replication

import (
	"context"
	"math/rand/v2"
	"slices"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"

	"example.com/kith/consensus/commit"
	"example.com/kith/internal/pb/commitpb"
	pb "example.com/kith/internal/pb/replicapb"
	"example.com/kith/internal/wait"
)

const (
	// rollCallTimeout is how long an exchange of configs waits for a silent peer.
	rollCallTimeout = 3 * time.Second
	// rollCallOthers bounds the peers asked beside a group's members.
	rollCallOthers = 32
)

// exchangeConfigs tells the peers a group's config and learns theirs. It returns
// when each has answered, failed or run out of time.
func (s *Service) exchangeConfigs(ctx context.Context, group string, config *commitpb.Config, peers []peer.ID) {
	ctx, cancel := context.WithTimeout(ctx, rollCallTimeout)
	defer cancel()
	router{s}.Parallel(len(peers), func(i int) {
		_, _ = s.call(ctx, peers[i], group, &pb.Request{Body: &pb.Request_Locate{Locate: &pb.Locate{Known: config}}})
	})
}

// witnesses returns the peers that would know if a group had been started anew.
func (s *Service) witnesses(config *commitpb.Config) []peer.ID {
	others := s.Network.Known()
	rand.Shuffle(len(others), func(i, j int) { others[i], others[j] = others[j], others[i] })
	ids := slices.Concat(membersOf(config), others[:min(len(others), rollCallOthers)])
	slices.Sort(ids)
	return slices.DeleteFunc(slices.Compact(ids), func(id peer.ID) bool { return id == s.self })
}

// callRoll keeps a replica that was loaded from disk silent until it has asked
// around, and stops it if its group was restored or recovered meanwhile. Old
// replicas that return together would otherwise be a quorum until they heard.
// One that was holding out when it stopped goes on with that.
func (r *replica) callRoll() {
	config := r.status().Config
	// The exchange may outlast its own timeout: news waits for room among r.calls.
	ctx, cancel := context.WithTimeout(r.ctx, rollCallTimeout)
	defer cancel()
	r.s.start(func(context.Context) {
		defer cancel()
		r.s.exchangeConfigs(ctx, r.group, nil, r.s.witnesses(config))
	})
	select {
	case <-ctx.Done():
	case in := <-r.inbox: // its sender has asked around already
		r.tick()
		r.node.Receive(string(in.from), in.envelope)
	}
	r.starting.Store(false)
	if !commit.Supersedes(r.s.routes.config(r.group), config) {
		return
	}
	r.cancel()
	r.s.start(func(ctx context.Context) {
		for r.s.drop(r, "the group was restored or recovered without it") != nil {
			if !wait.Sleep(ctx, time.Second) {
				return
			}
		}
	})
}
