package overlay

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/libp2p/go-libp2p/core/network"
	"github.com/libp2p/go-libp2p/core/peer"

	"example.com/kith/overlay/internal/maddr"
	"example.com/kith/overlay/internal/trust"
	"example.com/kith/overlay/link"
	pb "example.com/kith/overlay/overlaypb"
	"example.com/kith/overlay/rpc"
)

const (
	// helloTime is how long a connection may stay open with nobody admitted on it.
	helloTime = 10 * time.Second
	// staleTime is how long a connection has to answer once there is a newer one.
	staleTime = 4 * time.Second
)

// opened is told of each connection before any stream on it is accepted.
func (n *Network) opened(c network.Conn) {
	n.links.Arrive(c, helloTime)
	if c.Stat().Direction != network.DirInbound && n.self.isMember() {
		n.workers.Go(func() {
			if err := n.sayHello(c); err != nil {
				n.links.Remove(c, err)
				_ = c.Close()
			}
		})
	}
}

func (n *Network) hasConn(id peer.ID) bool {
	return slices.ContainsFunc(n.swarm.ConnsToPeer(id), func(c network.Conn) bool { return !c.IsClosed() })
}

func (n *Network) ownHello(c network.Conn) *pb.Hello {
	return &pb.Hello{
		Version: ownVersion(), Chain: n.self.signer().Chain, Run: n.run,
		Observed: c.RemoteMultiaddr().Bytes(), Local: c.LocalMultiaddr().Bytes(),
	}
}

func (n *Network) sayHello(c network.Conn) error {
	ctx, cancel := context.WithTimeout(n.ctx, helloTime)
	defer cancel()
	var theirs pb.Hello
	if err := rpc.Exchange(ctx, c, helloProtocol, n.ownHello(c), &theirs, maxNews); err != nil {
		return fmt.Errorf("no answer to hello: %w", err)
	}
	if theirs.Joining {
		return nil // it closes the connection once it has asked to join
	}
	// Revocations carry their own proof, whoever brings them.
	n.acceptRevocations(theirs.Revocations)
	n.acceptDepartures(theirs.Departures)
	l, err := n.judgeHello(c, &theirs)
	if err != nil {
		return link.RefusalError{Reason: err}
	}
	if theirs.Refusal != "" {
		n.heardOfTwin(theirs.Twins)
		return link.RefusalError{Reason: fmt.Errorf("it refuses this peer: %s", link.Printable(theirs.Refusal))}
	}
	if twins := n.findTwin(l); twins != nil {
		n.tellOfTwin(c, twins)
		return link.RefusalError{Reason: errors.New(describeTwins(c.RemotePeer(), twins))}
	}
	n.admit(l)
	return nil
}

func (n *Network) answerHello(s network.Stream) error {
	var theirs pb.Hello
	if err := rpc.ReadRequest(s, &theirs, rpc.SmallMessage, helloTime); err != nil {
		return err
	}
	c := s.Conn()
	reply := n.ownHello(c)
	l, err := n.judgeHello(c, &theirs)
	if err == nil && len(reply.Chain) == 0 {
		// A member has come to this newcomer, which may be unable to dial any.
		reply.Joining = true
		select {
		case n.callers <- c:
		default:
		}
		return rpc.WriteReply(s, reply)
	}
	if err == nil {
		if reply.Twins = n.findTwin(l); reply.Twins != nil {
			err = errors.New(describeTwins(c.RemotePeer(), reply.Twins))
		}
	}
	if err == nil {
		n.admit(l)
		return rpc.WriteReply(s, reply)
	}
	reply.Refusal = err.Error()
	if errors.Is(err, trust.ErrRevoked) {
		reply.Revocations, reply.Departures = n.self.authority.Revocations(), n.self.authority.DepartureOf(c.RemotePeer())
	}
	n.dialer.NoteRefusal(c.RemotePeer(), err)
	return rpc.WriteReply(s, reply)
}

// judgeHello returns the link that c becomes if the hello is a member's.
func (n *Network) judgeHello(c network.Conn, h *pb.Hello) (*link.Link, error) {
	if err := checkVersion(h.Version); err != nil {
		return nil, err
	}
	member, err := n.self.authority.Verify(h.Chain)
	if err != nil {
		return nil, err
	}
	if member.ID != c.RemotePeer() {
		return nil, errors.New("the certificate is another peer's")
	}
	l := &link.Link{
		Conn: c, Chain: h.Chain, Admin: member.Admin, Run: h.Run,
		Software: link.Printable(h.Version.GetSoftware()), Observed: maddr.Decode(h.Observed),
	}
	seen, theirs := maddr.IP(l.Observed), maddr.IP(maddr.Decode(h.Local))
	l.BehindNAT = seen.IsValid() && !seen.IsLoopback() && !link.SubnetsOn(n.cfg.Wire).HasIP(seen)
	// A QUIC socket on every interface does not know which one it is using.
	l.Translated = l.BehindNAT || (!theirs.IsUnspecified() && theirs != maddr.IP(c.RemoteMultiaddr()))
	return l, nil
}

// checkOlderLinks closes those of the member's other connections that are dead.
// A new one often means that it has moved, and this end was never told.
func (n *Network) checkOlderLinks(l *link.Link) {
	for _, old := range n.links.To(l.Peer()) {
		// A circuit under load may be slow to answer, and is closed in good order later.
		if old.Relayed() && !l.Relayed() {
			continue
		}
		n.workers.Go(func() {
			if _, _, err := rpc.Probe(n.ctx, old.Conn, staleTime); err != nil {
				_ = old.Conn.Close()
			}
		})
	}
}

func (n *Network) admit(l *link.Link) {
	id := l.Peer()
	// The site comes first: the member is about to name others' private addresses.
	n.book.SetSite(link.SiteOf(append(n.links.Best(), l)))
	n.twins.Delete(id) // a twin that still runs is seen again when it dials
	n.book.AddLink(l)
	n.checkOlderLinks(l)
	n.links.Admit(l)
	n.dialer.Forget(id)
	// A revocation that arrived during the hello found no link to cut.
	if n.cutIfRevoked(l) {
		return
	}
	n.introduce(id)
	n.relays.Wake()
}
