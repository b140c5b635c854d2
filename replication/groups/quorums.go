package groups

import (
	"cmp"
	"slices"
	"strings"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"

	"example.com/kith/api"
	kithv1 "example.com/kith/api/kith/v1"
	"example.com/kith/consensus/commit"
	"example.com/kith/consensus/commit/commitpb"
	"example.com/kith/consensus/quorum"
	"example.com/kith/consensus/quorum/spec"
	"example.com/kith/internal/wire"
	"example.com/kith/replication/replica"
	pb "example.com/kith/replication/replica/replicapb"
	"example.com/kith/replication/routing"
)

// amendWithQuorums is amend, for settings that may change the quorum system too.
// It refuses a policy that the live peers could not carry out.
func (pl *Planner) amendWithQuorums(policy *pb.Policy, route routing.Route, settings *kithv1.GroupSettings) error {
	members := replica.Members(route.Config)
	if err := pl.amendOnly(policy, settings); err != nil {
		return err
	}
	onlyChanged := len(settings.GetOnly()) > 0
	if settings.GetQuorum() != nil {
		system, peers, err := readQuorums(settings.Quorum)
		if err != nil {
			return err
		}
		if len(peers) > 0 && len(settings.Members)+len(settings.Add)+len(settings.Remove) > 0 {
			return api.Errorf(api.ErrInvalid, "the quorum system names its peers; leave out --members, --add and --remove")
		}
		policy.Quorums = system
		if fixedSize(policy) > 0 {
			policy.Replicas = uint32(fixedSize(policy))
		}
		if len(peers) > 0 {
			settings = &kithv1.GroupSettings{Replicas: settings.Replicas, ReplaceAfter: settings.ReplaceAfter, Quorum: settings.Quorum, Members: peers}
		}
	}
	if err := pl.amend(policy, members, settings); err != nil {
		return err
	}
	if err := pl.checkOnly(policy); err != nil {
		return err
	}
	n := fixedSize(policy)
	if n > 0 && int(policy.Replicas) != n {
		return api.Errorf(api.ErrInvalid, "the quorum system %s is for %d replicas, not %d; name that many different peers, or give another --quorum",
			policy.Quorums.Form, n, policy.Replicas)
	}
	if n > 0 && len(settings.GetMembers()) == 0 && len(settings.GetAdd())+len(settings.GetRemove()) > 0 && len(members) == n {
		policy.Preferred = wire.Bytes(assignPositions(n, wire.IDs[peer.ID](policy.Preferred), nil, members, nil))
	}
	if settings.GetQuorum() == nil && len(settings.GetMembers())+len(settings.GetAdd()) == 0 && !onlyChanged {
		return nil
	}
	return pl.checkPlan(policy, pl.wanted(route, policy))
}

// readQuorums returns a requested system as a policy holds it, and the peers
// that it names.
func readQuorums(requested *kithv1.QuorumSystem) (*kithv1.QuorumSystem, []string, error) {
	named := spec.Spec{Form: spec.Custom}
	var err error
	if len(requested.Levels) > 0 {
		named.Plan, err = quorum.PlanOf(requested)
	} else {
		named, err = spec.Parse(requested.Form)
	}
	switch {
	case err != nil || named.Form == spec.Majority:
		return nil, nil, err
	case named.Form != spec.Custom && named.Plan.Members() == 0:
		return &kithv1.QuorumSystem{Form: named.Form}, nil, nil
	}
	if _, err := named.Build(make([]string, named.Plan.Members())); err != nil {
		return nil, nil, err
	}
	return named.Plan.Proto(named.Form), named.Peers, nil
}

// wanted returns what the reconcilers will make of a policy, if no member is overdue.
func (pl *Planner) wanted(route routing.Route, policy *pb.Policy) membershipPlan {
	return planMembership(route.Config.GetCurrent(), policy, pl.candidates(route, policy, func(peer.ID) time.Duration { return 0 }))
}

func (pl *Planner) checkPlan(policy *pb.Policy, wanted membershipPlan) error {
	form := policy.GetQuorums().GetForm()
	if form == "" {
		return nil
	}
	if wanted.quorums == nil {
		return api.Errorf(api.ErrInvalid, "the quorum system %s needs %d replicas, and too few peers can hold one; see `peer members`", form, policy.Replicas)
	}
	if i := slices.Index(wanted.zones, ""); form == spec.Zones && i >= 0 {
		return api.Errorf(api.ErrInvalid, "the peer %q has no zone; run it with --label %s=NAME, or choose other --members", pl.Peers.Name(wanted.peers[i]), zoneLabel)
	}
	var live quorum.Set
	var down []string
	for i, id := range wanted.peers {
		if pl.Peers.Alive(id) {
			live = live.With(i)
		} else {
			down = append(down, pl.Peers.Name(id))
		}
	}
	if !commit.Quorums(wanted.membership(make([]commit.Addr, len(wanted.peers)))).IsWrite(live) {
		return api.Errorf(api.ErrUnavailable, "under %s the group could not write while these peers are down: %s; bring them back, or replace them first",
			form, strings.Join(down, ", "))
	}
	return nil
}

// votesOf returns the votes and quorums of a system with one dimension.
func votesOf(system *kithv1.QuorumSystem) (votes []int, read, write int, ok bool) {
	if levels := system.GetLevels(); len(levels) != 1 || len(levels[0].GetDimensions()) != 1 {
		return nil, 0, 0, false
	}
	only := system.Levels[0].Dimensions[0]
	for _, vote := range only.GetVotes() {
		votes = append(votes, int(vote))
	}
	return votes, int(only.GetRead()), int(only.GetWrite()), true
}

// describeQuorums returns a membership's system as the control API shows it.
func describeQuorums(m *commitpb.Membership) *kithv1.QuorumSystem {
	return cmp.Or(m.GetQuorums(), &kithv1.QuorumSystem{Form: spec.Majority})
}
