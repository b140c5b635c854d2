package groups

import (
	"slices"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"
	"google.golang.org/protobuf/proto"

	"example.com/kith/api"
	kithv1 "example.com/kith/api/kith/v1"
	"example.com/kith/consensus/quorum"
	"example.com/kith/internal/wire"
	"example.com/kith/monitor"
	"example.com/kith/replication/internal/peers"
	"example.com/kith/replication/replica"
	pb "example.com/kith/replication/replica/replicapb"
	"example.com/kith/replication/routing"
)

const (
	defaultReplicas     = 3
	defaultReplaceAfter = 5 * time.Minute
)

// decodePolicy returns a stored policy, or the default if there is none.
func decodePolicy(raw []byte) *pb.Policy {
	policy := &pb.Policy{}
	if proto.Unmarshal(raw, policy) != nil || policy.Replicas == 0 || policy.Replicas > quorum.MaxMembers {
		return &pb.Policy{Replicas: defaultReplicas, ReplaceAfterMillis: defaultReplaceAfter.Milliseconds()}
	}
	return policy
}

// Planner checks an admin's settings, and works out the membership that a policy asks for.
type Planner struct {
	Peers    *peers.View
	Replicas *replica.Set
}

func replaceAfter(policy *pb.Policy) time.Duration {
	return time.Duration(policy.ReplaceAfterMillis) * time.Millisecond
}

// amend applies an admin's settings to the policy of a group with these members.
func (pl *Planner) amend(policy *pb.Policy, members []peer.ID, settings *kithv1.GroupSettings) error {
	if after := settings.GetReplaceAfter(); after != nil {
		if d := after.AsDuration(); d != 0 && d < time.Second {
			return api.Errorf(api.ErrInvalid, "a replica must be dead for at least 1s before it is replaced; 0 means never")
		}
		policy.ReplaceAfterMillis = after.AsDuration().Milliseconds()
	}
	if len(settings.GetMembers())+len(settings.GetAdd())+len(settings.GetRemove()) > 0 {
		named, err := pl.namedMembers(members, settings)
		if err != nil {
			return err
		}
		if settings.Replicas != nil && int(*settings.Replicas) < len(named) {
			return api.Errorf(api.ErrInvalid, "%d replicas are too few for the %d peers that are to hold one", *settings.Replicas, len(named))
		}
		policy.Preferred, policy.Replicas = wire.Bytes(named), uint32(len(named))
	}
	if settings != nil && settings.Replicas != nil {
		policy.Replicas = *settings.Replicas
	}
	if policy.Replicas < 1 || policy.Replicas > quorum.MaxMembers {
		return api.Errorf(api.ErrInvalid, "a group needs from 1 to %d replicas, not %d", quorum.MaxMembers, policy.Replicas)
	}
	return nil
}

// namedMembers returns the peers that the settings leave holding the group.
func (pl *Planner) namedMembers(members []peer.ID, settings *kithv1.GroupSettings) ([]peer.ID, error) {
	named := slices.Clone(members)
	if len(settings.Members) > 0 {
		named = nil
	}
	for _, name := range slices.Concat(settings.Members, settings.Add) {
		m, err := pl.Peers.Resolve(name)
		if err != nil {
			return nil, err
		}
		if m.State != monitor.Alive && !slices.Contains(members, m.ID) {
			return nil, api.Errorf(api.ErrInvalid, "the peer %q is %s; only a live peer can be given a replica", m.Name, m.State)
		}
		if !slices.Contains(named, m.ID) {
			named = append(named, m.ID)
		}
	}
	for _, name := range settings.Remove {
		// A member that died long ago is no longer known by name.
		id, undecodable := peer.Decode(name)
		if undecodable != nil {
			m, err := pl.Peers.Resolve(name)
			if err != nil {
				return nil, err
			}
			id = m.ID
		}
		if !slices.Contains(named, id) {
			return nil, api.Errorf(api.ErrInvalid, "the peer %q holds no replica of the group", name)
		}
		named = slices.DeleteFunc(named, func(other peer.ID) bool { return other == id })
	}
	return named, nil
}

// candidates judges the group's members and every live peer. downFor says how
// long a member has been down.
func (pl *Planner) candidates(route routing.Route, policy *pb.Policy, downFor func(peer.ID) time.Duration) []candidate {
	members, preferred := replica.Members(route.Config), wire.IDs[peer.ID](policy.Preferred)
	ids := slices.Clone(members)
	for _, m := range pl.Peers.Members() {
		if m.State == monitor.Alive && !slices.Contains(members, m.ID) {
			ids = append(ids, m.ID)
		}
	}
	candidates := make([]candidate, len(ids))
	for i, id := range ids {
		m, known := pl.Peers.Member(id)
		p := candidate{id: id, member: i < len(members), zone: m.Labels[zoneLabel], reliability: m.ARP.Reliability}
		oftenAway := isOftenAway(m.Labels) && len(policy.Only) == 0 // an admin has named it
		lost := slices.Contains(route.Lost, id)
		switch {
		case known && m.State == monitor.Left, pl.Peers.IsRevoked(id), id == pl.Peers.Self && pl.Replicas.Leaving(), lost && !pl.Peers.Alive(id), !mayHold(policy.Only, id):
			p.fitness = unfit
		case p.member && replaceAfter(policy) > 0 && downFor(id) >= replaceAfter(policy):
			p.fitness = overdue
		case slices.Contains(preferred, id):
			p.fitness = named
		case oftenAway && p.member:
			p.fitness = away
		case oftenAway:
			p.fitness = awayFree
		case lost:
			p.fitness = emptied
		case p.member:
			p.fitness = serving
		default:
			p.fitness = free
		}
		candidates[i] = p
	}
	return candidates
}
