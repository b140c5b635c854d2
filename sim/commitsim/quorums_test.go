package commitsim

import (
	"math/rand/v2"
	"testing"

	"example.com/kith/consensus/commit"
	pb "example.com/kith/consensus/commit/commitpb"
	"example.com/kith/consensus/quorum"
)

// drawing returns options under which each new membership takes one of the plans.
func drawing(t *testing.T, plans ...quorum.Plan) Options {
	t.Helper()
	opts := Options{}
	for _, plan := range plans {
		if _, err := quorum.New(plan); err != nil {
			t.Fatal(err)
		}
		opts.Hosts = max(opts.Hosts, plan.Members()+1)
	}
	opts.Membership = func(r *rand.Rand, _ int) (int, func([]commit.Addr) *pb.Membership) {
		plan := plans[r.IntN(len(plans))]
		return plan.Members(), func(addrs []commit.Addr) *pb.Membership {
			m := commit.NewMembership(addrs)
			m.Quorums = plan.Proto("")
			return m
		}
	}
	return opts
}

// Every reconfiguration draws a system anew, so this covers the changes between them.
func TestQuorumSystems(t *testing.T) {
	opts := drawing(t,
		quorum.Equal(3),
		quorum.Weighted([]int{2, 1, 1, 1}, 3, 3),
		quorum.Weighted([]int{3, 2, 1, 1, 0}, 3, 5),
		quorum.ReadOneWriteAll(3),
		quorum.Grid(2, 2),
		quorum.Grid(2, 3),
		quorum.Zones([]int{0, 0, 0, 1, 1, 2}),
		quorum.Tree(2, 2),
	)
	runSeeds(t, max(seedCount()/3, 1), opts)
}

// In most of these no write quorum can do without the member that is in doubt.
func TestCopiedDisksInQuorumSystems(t *testing.T) {
	opts := drawing(t, quorum.Equal(2), quorum.ReadOneWriteAll(3), quorum.Equal(3), quorum.Grid(2, 2))
	opts.CopyDisks = true
	if total := runSeeds(t, max(seedCount()/5, 1), opts); seedCount() >= 100 && total.Copies == 0 {
		t.Errorf("no disk was copied back: %+v", total)
	}
}

func TestNestedQuorumSystems(t *testing.T) {
	opts := drawing(t, quorum.Hierarchy(3, 3), quorum.Grid(3, 3), quorum.Zones([]int{0, 0, 0, 1, 1, 1, 2, 2, 2}))
	runSeeds(t, max(seedCount()/20, 1), opts)
}
