package admission

import (
	"github.com/libp2p/go-libp2p/core/network"
	"github.com/libp2p/go-libp2p/core/peer"
	"github.com/libp2p/go-libp2p/core/protocol"

	"example.com/kith/overlay/link"
)

// NewGuestGate is NewGate on a guest. It serves members its services, and nobody anything else.
func NewGuestGate(limits network.ResourceManager, links *link.Table) network.ResourceManager {
	return guestGate{limits, links}
}

type guestGate struct {
	network.ResourceManager
	links *link.Table
}

func (g guestGate) OpenStream(id peer.ID, dir network.Direction) (network.StreamManagementScope, error) {
	if dir == network.DirInbound && !g.links.Connected(id) {
		return nil, link.ErrNotMember
	}
	scope, err := g.ResourceManager.OpenStream(id, dir)
	if err != nil {
		return nil, err
	}
	return guestScope{scope, dir == network.DirOutbound}, nil
}

type guestScope struct {
	network.StreamManagementScope
	byGuest bool
}

func (s guestScope) SetProtocol(id protocol.ID) error {
	if !forGuests(id, s.byGuest) && (!s.byGuest || id != HelloProtocol && id != JoinProtocol) {
		return link.ErrNotMember
	}
	return s.StreamManagementScope.SetProtocol(id)
}
