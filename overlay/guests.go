package overlay

import (
	"github.com/libp2p/go-libp2p/core/network"

	"example.com/kith/overlay/admission"
	"example.com/kith/overlay/link"
)

// ForGuests is what package guest needs of a member's Network.
type ForGuests struct {
	Self   *admission.Identity
	Guests *admission.Guests
	Upkeep *admission.GuestUpkeep
	// Contacts returns this peer's, and then its neighbours' and those of the public members.
	Contacts func() []link.Contact
	// Keep keeps a connection from being trimmed.
	Keep func(network.Conn) (release func())
}

// ForGuests returns the parts with which this peer serves guests.
func (n *Network) ForGuests() ForGuests {
	return ForGuests{Self: n.self, Guests: n.guests, Upkeep: n.upkeep, Contacts: n.contactsForGuests, Keep: func(c network.Conn) func() {
		id, tag := c.RemotePeer(), "guest/"+c.ID()
		n.host.ConnManager().Protect(id, tag)
		return func() { n.host.ConnManager().Unprotect(id, tag) }
	}}
}

// contactsForGuests goes beyond the neighbours, which in a large network may all be hidden.
func (n *Network) contactsForGuests() []link.Contact {
	contacts := n.mesh.contacts()
	for _, id := range n.book.IDs() {
		if c, _ := n.book.Get(id); c.Reachable && !n.links.Connected(id) && n.dialer.LastError(id) == nil {
			contacts = append(contacts, c)
		}
	}
	return contacts
}
