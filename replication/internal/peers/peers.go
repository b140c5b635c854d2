// Package peers answers what the parts of replication ask about other peers: who
// is alive, how far away, under which name, and whether an admin.
package peers

import (
	"slices"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"

	"example.com/kith/api"
	"example.com/kith/monitor"
	"example.com/kith/overlay"
)

// View is what one peer knows of the others. It is safe for concurrent use.
type View struct {
	*monitor.Monitor
	Self    peer.ID
	network *overlay.Network
}

// NewView returns the view from the peer that runs the network and the monitor.
func NewView(network *overlay.Network, m *monitor.Monitor) *View {
	return &View{Monitor: m, Self: network.ID(), network: network}
}

// Alive reports whether a peer is this one, or is thought to be running.
func (v *View) Alive(id peer.ID) bool {
	if id == v.Self {
		return true
	}
	alive, _ := v.Liveness(id)
	return alive
}

// Connected reports whether a peer is this one, or can be sent to without a dial.
func (v *View) Connected(id peer.ID) bool { return id == v.Self || v.network.Connected(id) }

// OnlyAlive removes the peers that are not alive from ids, and returns the rest.
func (v *View) OnlyAlive(ids []peer.ID) []peer.ID {
	return slices.DeleteFunc(ids, func(id peer.ID) bool { return !v.Alive(id) })
}

// Name returns a peer's name if it is known, and otherwise its ID.
func (v *View) Name(id peer.ID) string {
	if member, known := v.Member(id); known && member.Name != "" {
		return member.Name
	}
	return id.String()
}

// RTT returns the time of a round trip to a peer, or 0 if it is not known.
func (v *View) RTT(id peer.ID) time.Duration {
	_, rtt := v.Liveness(id)
	return rtt
}

// Addressable returns the peers whose addresses are known, running or not.
func (v *View) Addressable() []peer.ID { return v.network.Known() }

// IsRevoked reports whether a peer has been put out of the network.
func (v *View) IsRevoked(id peer.ID) bool { return v.network.IsRevoked(id) }

// RequireAdmin refuses what to a peer that is no admin.
func (v *View) RequireAdmin(id peer.ID, what string) error {
	if !v.network.IsAdmin(id) {
		return api.Errorf(api.ErrDenied, "only an admin may %s, and this peer is not one; run this on an admin (`peer access show` lists them)", what)
	}
	return nil
}

// Strings returns IDs as the pure protocols take them.
func Strings(ids []peer.ID) []string {
	texts := make([]string, len(ids))
	for i, id := range ids {
		texts[i] = string(id)
	}
	return texts
}
