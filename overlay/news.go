package overlay

import (
	"slices"

	"github.com/libp2p/go-libp2p/core/peer"
	ma "github.com/multiformats/go-multiaddr"

	"example.com/kith/overlay/internal/maddr"
	"example.com/kith/overlay/link"
	pb "example.com/kith/overlay/overlaypb"
)

// maxIntroduced bounds the contacts in one message. The rest of a large
// network is learned from gossip and the DHT.
const maxIntroduced = 32

func (m *mesh) ownContact() link.Contact {
	return link.Contact{
		ID: m.self.ID(), Announced: maddr.OfHost(m.host), Site: m.book.Site(),
		Admin: m.self.IsAdmin(), Reachable: m.reachability.Public(),
	}
}

// contacts returns this peer's and its neighbours'.
func (m *mesh) contacts() []link.Contact {
	return append([]link.Contact{m.ownContact()}, m.book.Neighbours(m.links)...)
}

// introduce tells a newly connected member of this peer and its neighbours.
func (m *mesh) introduce(to peer.ID) {
	news := &pb.News{Contacts: []*pb.Contact{m.ownContact().Encode()}}
	news.RevocationsDigest, news.DeparturesDigest = m.self.Digests()
	news.RolesDigest = m.self.RolesDigest()
	for _, c := range m.book.Neighbours(m.links) {
		if c.ID != to && len(news.Contacts) < maxIntroduced {
			news.Contacts = append(news.Contacts, c.Encode())
		}
	}
	m.news.SendMessage(news, to)
}

func (m *mesh) receiveNews(from peer.ID, news *pb.News) {
	via, connected := m.links.Get(from)
	if !connected {
		return
	}
	m.revocations.Receive(from, news)
	for _, encoded := range news.Contacts[:min(len(news.Contacts), maxIntroduced)] {
		if c, ok := link.DecodeContact(encoded); ok {
			m.learnContact(c, via)
		}
	}
	m.dialer.Wake()
}

func (m *mesh) learnContact(c link.Contact, via *link.Link) {
	firstHand := c.ID == via.Peer()
	if !firstHand && (len(c.Announced) == 0 || m.links.Connected(c.ID)) {
		return
	}
	c.Near = via.Near() && (firstHand || c.Near)
	relaying := firstHand && slices.ContainsFunc(c.Announced, func(a ma.Multiaddr) bool { return maddr.Relay(a) == m.self.ID() })
	if firstHand {
		m.relays.SetClient(c.ID, relaying)
	}
	if changed := m.book.Add(c); !changed {
		return
	}
	m.dialer.Hasten(c.ID)
	m.upgrader.Hasten(c.ID)
	// Members who arrive together were each introduced before the other had
	// said where it is; and only its relay can say where a hidden member is.
	if others := m.links.IDs(); relaying || (firstHand && len(others) <= link.MeshSize) {
		others = slices.DeleteFunc(others, func(id peer.ID) bool { return id == c.ID })
		m.news.SendMessage(&pb.News{Contacts: []*pb.Contact{c.Encode()}}, others...)
	}
}
