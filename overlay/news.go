package overlay

import (
	"slices"

	"github.com/libp2p/go-libp2p/core/peer"
	ma "github.com/multiformats/go-multiaddr"

	"example.com/kith/overlay/internal/maddr"
	"example.com/kith/overlay/link"
	pb "example.com/kith/overlay/overlaypb"
)

// maxIntroduced bounds the contacts in one message, and fewIntroduced those
// that are sent in a large network, where gossip brings them.
const maxIntroduced, fewIntroduced = 32, 8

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

// introduce tells a newly connected member of this peer, and of those of its neighbours that it may need.
func (m *mesh) introduce(to peer.ID) {
	news := &pb.News{Contacts: []*pb.Contact{m.ownContact().Encode()}}
	news.RevocationsDigest, news.DeparturesDigest = m.self.Digests()
	news.RolesDigest = m.self.RolesDigest()
	small, site := m.book.Small(), m.book.Site()
	for _, c := range m.book.Neighbours(m.links) {
		// Gossip does not say who shares a private network across sites.
		overVPN := c.Near && len(site)+len(c.Site) > 0 && !maddr.Overlap(site, c.Site)
		if c.ID != to && (small && len(news.Contacts) < maxIntroduced || (c.Admin || overVPN) && len(news.Contacts) < fewIntroduced) {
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
}

// learnDescribed takes a contact from gossip. A connected member speaks for itself.
func (m *mesh) learnDescribed(c link.Contact) {
	if m.links.Connected(c.ID) {
		m.book.AddGossiped(c.ID, c.Announced)
	} else if changed := m.book.Add(c); changed {
		m.dialer.Hasten(c.ID)
	}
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
	m.dialer.Wake()
	m.upgrader.Hasten(c.ID)
	// Members who arrive together were each introduced before the other had
	// said where it is. In a large network, that is left to gossip.
	if firstHand && m.book.Small() {
		others := slices.DeleteFunc(m.links.IDs(), func(id peer.ID) bool { return id == c.ID })
		m.news.SendMessage(&pb.News{Contacts: []*pb.Contact{c.Encode()}}, others...)
	}
}
