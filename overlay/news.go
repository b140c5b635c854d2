package overlay

import (
	"bytes"
	"slices"

	"github.com/libp2p/go-libp2p/core/peer"
	ma "github.com/multiformats/go-multiaddr"
	"google.golang.org/protobuf/proto"

	"example.com/kith/overlay/internal/maddr"
	"example.com/kith/overlay/link"
	pb "example.com/kith/overlay/overlaypb"
)

// maxIntroduced bounds the contacts in one message. The rest of a large
// network is learned from gossip and the DHT.
const maxIntroduced = 32

func (n *Network) ownContact() link.Contact {
	return link.Contact{
		ID: n.ID(), Announced: n.Addrs(), Site: n.book.Site(),
		Admin: n.self.isAdmin(), Reachable: n.reachability.Public(),
	}
}

// introduce tells a newly connected member of this peer and its neighbours.
func (n *Network) introduce(to peer.ID) {
	news := &pb.News{
		Contacts:          []*pb.Contact{n.ownContact().Encode()},
		RevocationsDigest: n.self.authority.Digest(), DeparturesDigest: n.self.authority.DeparturesDigest(),
	}
	for _, c := range n.book.Neighbours(n.links) {
		if c.ID != to && len(news.Contacts) < maxIntroduced {
			news.Contacts = append(news.Contacts, c.Encode())
		}
	}
	n.sendNews(news, to)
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
	via, connected := n.links.Get(from)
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
		if c, ok := link.DecodeContact(m); ok {
			n.learnContact(c, via)
		}
	}
	n.dialer.Wake()
}

func (n *Network) learnContact(c link.Contact, via *link.Link) {
	firstHand := c.ID == via.Peer()
	if !firstHand && (len(c.Announced) == 0 || n.Connected(c.ID)) {
		return
	}
	c.Near = via.Near() && (firstHand || c.Near)
	relaying := firstHand && slices.ContainsFunc(c.Announced, func(a ma.Multiaddr) bool { return maddr.Relay(a) == n.ID() })
	if firstHand {
		n.relays.SetClient(c.ID, relaying)
	}
	if !n.book.Add(c) {
		return
	}
	n.dialer.Hasten(c.ID)
	n.upgrader.Hasten(c.ID)
	// Members who arrive together were each introduced before the other had
	// said where it is; and only its relay can say where a hidden member is.
	if others := n.links.IDs(); relaying || (firstHand && len(others) <= link.MeshSize) {
		others = slices.DeleteFunc(others, func(id peer.ID) bool { return id == c.ID })
		n.sendNews(&pb.News{Contacts: []*pb.Contact{c.Encode()}}, others...)
	}
}
