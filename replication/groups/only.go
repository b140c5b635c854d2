package groups

import (
	"slices"
	"strings"

	"github.com/libp2p/go-libp2p/core/peer"

	"example.com/kith/api"
	kithv1 "example.com/kith/api/kith/v1"
	"example.com/kith/internal/wire"
	"example.com/kith/monitor"
	"example.com/kith/replication/internal/peers"
	pb "example.com/kith/replication/replica/replicapb"
)

// maxOnly bounds the peers that a group may be kept on, as the list travels in its config.
const maxOnly = 256

// mayHold reports whether a list of the only peers that may hold a group, if there is one, has id.
func mayHold(only [][]byte, id peer.ID) bool {
	return len(only) == 0 || slices.ContainsFunc(only, func(listed []byte) bool { return peer.ID(listed) == id })
}

// amendOnly changes the peers that alone may hold a group, and fits the number of replicas to them.
func (pl *Planner) amendOnly(policy *pb.Policy, settings *kithv1.GroupSettings) error {
	switch names := settings.GetOnly(); {
	case len(names) > 0 && settings.Anywhere:
		return api.Errorf(api.ErrInvalid, "a group is kept either only on some peers or anywhere; give one of the two")
	case len(names) > maxOnly:
		return api.Errorf(api.ErrInvalid, "%d peers are named; a group can be kept to at most %d", len(names), maxOnly)
	case len(names) == 0 && !settings.GetAnywhere():
		return nil
	}
	only, err := pl.resolveOnly(settings.Only)
	if err != nil {
		return err
	}
	if fixedSize(policy) == 0 {
		if int(policy.Replicas) == len(policy.Only) { // the old list may have held it down
			policy.Replicas = max(policy.Replicas, defaultReplicas)
		}
		if len(only) > 0 {
			policy.Replicas = min(policy.Replicas, uint32(len(only)))
		}
	}
	policy.Only = wire.Bytes(only)
	policy.Preferred = slices.DeleteFunc(policy.Preferred, func(id []byte) bool { return !mayHold(policy.Only, peer.ID(id)) })
	return nil
}

func (pl *Planner) resolveOnly(names []string) (only []peer.ID, _ error) {
	for _, name := range names {
		m, err := pl.Peers.Resolve(name)
		if err != nil {
			return nil, err
		}
		if m.State == monitor.Left {
			return nil, api.Errorf(api.ErrInvalid, "the peer %q has left", m.Name)
		}
		only = append(only, m.ID)
	}
	if len(only) > 0 && !slices.ContainsFunc(only, pl.Peers.Alive) {
		return nil, api.Errorf(api.ErrInvalid, "none of the peers that alone are to hold the group is alive")
	}
	slices.Sort(only)
	return slices.Compact(only), nil
}

// checkOnly refuses a policy that asks for replicas where there may be none.
func (pl *Planner) checkOnly(policy *pb.Policy) error {
	for _, id := range wire.IDs[peer.ID](policy.Preferred) {
		if !mayHold(policy.Only, id) {
			return api.Errorf(api.ErrInvalid, "the peer %q is not among those that alone may hold the group; name it in --only too", pl.Peers.Name(id))
		}
	}
	if len(policy.Only) > 0 && int(policy.Replicas) > len(policy.Only) {
		return api.Errorf(api.ErrInvalid, "%d replicas are too many for the %d peers that alone may hold the group", policy.Replicas, len(policy.Only))
	}
	return nil
}

// MayHold reports whether a peer may have the group's data.
func (t Traits) MayHold(id peer.ID) bool { return len(t.Only) == 0 || slices.Contains(t.Only, id) }

// CheckHolder refuses what would put a group's data on this peer, if only others may hold it.
func CheckHolder(view *peers.View, group string, only [][]byte) error {
	if mayHold(only, view.Self) {
		return nil
	}
	var names []string
	for _, id := range only {
		names = append(names, view.Name(peer.ID(id)))
	}
	return api.Errorf(api.ErrDenied, "the group %q is kept only on %s, and this would put its data on this peer; do it on one of those", group, strings.Join(names, ", "))
}
