package replication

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
	"example.com/kith/consensus/quorum/advisor"
	"example.com/kith/consensus/quorum/spec"
	"example.com/kith/internal/wire"
	pb "example.com/kith/replication/replica/replicapb"
)

// amendWithQuorums is amend, for settings that may change the quorum system too.
// It refuses a policy that the live peers could not carry out.
func (s *Service) amendWithQuorums(policy *pb.Policy, route route, settings *kithv1.GroupSettings) error {
	members := membersOf(route.config)
	if settings.GetQuorum() != nil {
		system, peers, err := readQuorums(settings.Quorum)
		if err != nil {
			return err
		}
		if len(peers) > 0 && len(settings.Members)+len(settings.Add)+len(settings.Remove) > 0 {
			return api.Errorf(api.ErrInvalid, "the quorum system names its peers; leave out --members, --add and --remove")
		}
		if policy.Quorums = system; seats(policy) > 0 {
			policy.Replicas = uint32(seats(policy))
		}
		if len(peers) > 0 {
			settings = &kithv1.GroupSettings{Replicas: settings.Replicas, ReplaceAfter: settings.ReplaceAfter, Quorum: settings.Quorum, Members: peers}
		}
	}
	if err := s.amend(policy, members, settings); err != nil {
		return err
	}
	n := seats(policy)
	if n > 0 && int(policy.Replicas) != n {
		return api.Errorf(api.ErrInvalid, "the quorum system %s is for %d replicas, not %d; name that many different peers, or give another --quorum",
			policy.Quorums.Form, n, policy.Replicas)
	}
	if n > 0 && len(settings.GetMembers()) == 0 && len(settings.GetAdd())+len(settings.GetRemove()) > 0 && len(members) == n {
		policy.Preferred = wire.Bytes(fillSeats(n, wire.IDs[peer.ID](policy.Preferred), nil, members, nil))
	}
	if settings.GetQuorum() == nil && len(settings.GetMembers())+len(settings.GetAdd()) == 0 {
		return nil
	}
	return s.checkSeating(policy, s.wanted(route, policy))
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

// wanted returns what the stewards will make of a policy, if no member is overdue.
func (s *Service) wanted(route route, policy *pb.Policy) seating {
	return seat(route.config.GetCurrent(), policy, s.prospects(route, policy, func(peer.ID) time.Duration { return 0 }))
}

func (s *Service) checkSeating(policy *pb.Policy, wanted seating) error {
	form := policy.GetQuorums().GetForm()
	if form == "" {
		return nil
	}
	if wanted.quorums == nil {
		return api.Errorf(api.ErrInvalid, "the quorum system %s needs %d replicas, and too few peers can hold one; see `peer members`", form, policy.Replicas)
	}
	if i := slices.Index(wanted.zones, ""); form == spec.Zones && i >= 0 {
		return api.Errorf(api.ErrInvalid, "the peer %q has no zone; run it with --label %s=NAME, or choose other --members", s.nameOf(wanted.peers[i]), zoneLabel)
	}
	var live quorum.Set
	var down []string
	for i, id := range wanted.peers {
		if s.alive(id) {
			live = live.With(i)
		} else {
			down = append(down, s.nameOf(id))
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

// readsHandled returns the read load of this peer's replica of a group, if it has one.
func (s *Service) readsHandled(group string) (count uint64) {
	if r := s.held(group); r != nil {
		r.ask(func(n *commit.Node) { count = n.ReadsHandled() })
	}
	return count
}

const (
	adviseEvery = 5 * time.Second
	// adviceStep is by what share a member's chance of failing must change
	// before the search is repeated.
	adviceStep = 0.25
)

// advice is what a steward remembers of the last time that it asked the advisor.
type advice struct {
	at   time.Time
	down quorum.Set
	// The search last found nothing better for this membership and these figures.
	base        uint32
	reliability []float64
}

// followAdvice gives a group under auto better votes, if there are any.
func (st *steward) followAdvice(status commit.Status) error {
	current, last := status.Config.Current, &st.advice
	share, auto := spec.ReadShare(current.GetQuorums().GetForm())
	votes, read, write, weighted := votesOf(current.GetQuorums())
	if !auto || !weighted || time.Since(last.at) < adviseEvery || st.rank(status) > 0 {
		return nil
	}
	reliability := make([]float64, len(votes))
	for i, id := range membersOf(status.Config) {
		if m, _ := st.s.Monitor.Member(id); st.s.alive(id) {
			reliability[i] = m.ARP.Reliability
		}
	}
	goal := advisor.Monitored(reliability, share)
	// A member must be seen down, or back, twice in a row: a restart changes nothing.
	steady := goal.Down == last.down
	last.at, last.down = time.Now(), goal.Down
	similar := func(a, b float64) bool { return max(1-a, 1-b) <= (1+adviceStep)*min(1-a, 1-b) }
	if !steady || last.base == current.Base && slices.EqualFunc(goal.Availability, last.reliability, similar) {
		return nil
	}
	better, worthIt := goal.Improve(votes, read, write)
	if !worthIt {
		last.base, last.reliability = current.Base, goal.Availability
		return nil
	}
	st.s.Logger.Info("following the advisor", "group", st.group, "quorum", spec.Weighted(nil, better.Votes, better.Read, better.Write))
	return st.reconfigure(current.Base, &commitpb.Membership{Members: current.Members, Quorums: better.Plan().Proto(current.Quorums.Form)})
}
