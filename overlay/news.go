package overlay

import (
	"bytes"
	"slices"

	"github.com/libp2p/go-libp2p/core/peer"
	ma "github.com/multiformats/go-multiaddr"
	"google.golang.org/protobuf/proto"

	pb "example.com/kith/overlay/overlaypb"
)

// maxIntroduced bounds the contacts in one message. The rest of a large
// network is learned from gossip and the DHT.
const maxIntroduced = 32

func (n *Network) ownContact() contact {
	return contact{
		id: n.ID(), told: n.Addrs(), site: n.book.ownSite(),
		admin: n.self.isAdmin(), reachable: n.place.position().GetInbound() == pb.Position_INBOUND_OPEN,
	}
}

// introduce tells a newly connected member of this peer and its neighbours.
func (n *Network) introduce(to peer.ID) {
	news := &pb.News{
		Contacts:          []*pb.Contact{n.ownContact().encode()},
		RevocationsDigest: n.self.authority.Digest(), DeparturesDigest: n.self.authority.DeparturesDigest(),
	}
	for _, c := range n.neighbours() {
		if c.id != to && len(news.Contacts) < maxIntroduced {
			news.Contacts = append(news.Contacts, c.encode())
		}
	}
	n.sendNews(news, to)
}

// neighbours returns the connected members, the reachable ones first.
func (n *Network) neighbours() []contact {
	var reachable, rest []contact
	for _, l := range n.links.best() {
		c, ok := n.book.get(l.conn.RemotePeer())
		c.near = l.near()
		if ok && c.reachable {
			reachable = append(reachable, c)
		} else if ok {
			rest = append(rest, c)
		}
	}
	return append(reachable, rest...)
}

func (n *Network) sendNews(news *pb.News, to ...peer.ID) {
	msg, err := proto.Marshal(news)
	if err != nil {
		n.log.Error("cannot encode news", "error", err)
		return
	}
	for _, id := range to {
		n.news.Send(id, msg)
	}
}

func (n *Network) receiveNews(from peer.ID, msg []byte) {
	var news pb.News
	via, connected := n.links.get(from)
	if !connected || proto.Unmarshal(msg, &news) != nil {
		return
	}
	n.acceptRevocations(news.Revocations)
	if len(news.RevocationsDigest) > 0 && !bytes.Equal(news.RevocationsDigest, n.self.authority.Digest()) {
		n.sendNews(&pb.News{Revocations: n.self.authority.Revocations()}, from)
	}
	n.acceptDepartures(news.Departures)
	if len(news.DeparturesDigest) > 0 && !bytes.Equal(news.DeparturesDigest, n.self.authority.DeparturesDigest()) {
		n.sendDepartures(n.self.authority.Departures(), from)
	}
	for _, m := range news.Contacts[:min(len(news.Contacts), maxIntroduced)] {
		if c, ok := decodeContact(m); ok {
			n.learnContact(c, via)
		}
	}
	n.dials.poke()
}

func (n *Network) learnContact(c contact, via *link) {
	firstHand := c.id == via.conn.RemotePeer()
	if !firstHand && (len(c.told) == 0 || n.Connected(c.id)) {
		return
	}
	c.near = via.near() && (firstHand || c.near)
	relaying := firstHand && slices.ContainsFunc(c.told, func(a ma.Multiaddr) bool { return relayOf(a) == n.ID() })
	if relaying {
		n.Protect(c.id, guestTag)
	} else if firstHand {
		n.Unprotect(c.id, guestTag)
	}
	if !n.book.tell(c) {
		return
	}
	n.dials.hasten(c.id)
	n.paths.hasten(c.id)
	// Members who arrive together were each introduced before the other had
	// said where it is; and only its relay can say where a hidden member is.
	if others := n.links.ids(); relaying || (firstHand && len(others) <= meshSize) {
		others = slices.DeleteFunc(others, func(id peer.ID) bool { return id == c.id })
		n.sendNews(&pb.News{Contacts: []*pb.Contact{c.encode()}}, others...)
	}
}
