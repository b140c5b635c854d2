package overlay

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/libp2p/go-libp2p/core/network"
	"github.com/libp2p/go-libp2p/core/peer"

	"example.com/kith/overlay/internal/trust"
	pb "example.com/kith/overlay/overlaypb"
	"example.com/kith/overlay/rpc"
)

const (
	// helloTime is how long a connection may stay open with nobody admitted on it.
	helloTime = 10 * time.Second
	// staleTime is how long a connection has to answer once there is a newer one.
	staleTime = 4 * time.Second
)

var errHungUp = errors.New("the connection closed before the hello ended")

// refusalError is a hello that ended with a reason, given by either side.
type refusalError struct{ error }

func (e refusalError) Unwrap() error { return e.error }

// opened is told of each connection before any stream on it is accepted.
func (n *Network) opened(c network.Conn) {
	s, evict := n.links.arrive(c, helloTime)
	if evict != nil {
		n.spawnClose(evict)
	}
	if !s.inbound && n.self.isMember() {
		n.workers.Go(func() {
			if err := n.sayHello(c); err != nil {
				n.unlink(c, err)
				_ = c.Close()
			}
		})
	}
}

func (n *Network) hasConn(id peer.ID) bool {
	return slices.ContainsFunc(n.swarm.ConnsToPeer(id), func(c network.Conn) bool { return !c.IsClosed() })
}

func (n *Network) disconnected(c network.Conn) { n.unlink(c, errHungUp) }

func (n *Network) unlink(c network.Conn, why error) {
	n.events.emitIf(Event{Kind: Disconnected, Peer: c.RemotePeer()}, func() bool {
		last := n.links.remove(c, why)
		if last {
			n.Unprotect(c.RemotePeer(), guestTag)
		}
		return last && n.ctx.Err() == nil
	})
}

// spawnClose closes connections without waiting, as a dead one can be slow to close.
func (n *Network) spawnClose(conns ...network.Conn) {
	for _, c := range conns {
		n.workers.Go(func() { _ = c.Close() })
	}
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
		return refusalError{err}
	}
	if theirs.Refusal != "" {
		n.heardOfTwin(theirs.Twins)
		return refusalError{fmt.Errorf("it refuses this peer: %s", printable(theirs.Refusal))}
	}
	if twins := n.findTwin(l); twins != nil {
		n.tellOfTwin(c, twins)
		return refusalError{errors.New(describeTwins(c.RemotePeer(), twins))}
	}
	n.admit(l)
	return nil
}

func (n *Network) answerHello(s network.Stream) error {
	var theirs pb.Hello
	if err := rpc.ReadRequest(s, &theirs, maxGreeting, helloTime); err != nil {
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
	n.noteRefusal(c.RemotePeer(), err)
	return rpc.WriteReply(s, reply)
}

// judgeHello returns the link that c becomes if the hello is a member's.
func (n *Network) judgeHello(c network.Conn, h *pb.Hello) (*link, error) {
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
	l := &link{
		conn: c, chain: h.Chain, admin: member.Admin, run: h.Run,
		software: printable(h.Version.GetSoftware()), observed: decodeAddr(h.Observed),
	}
	seen, theirs := ipOf(l.observed), ipOf(decodeAddr(h.Local))
	l.behindNAT = seen.IsValid() && !seen.IsLoopback() && !subnetsOn(n.cfg.Wire).hasIP(seen)
	// A QUIC socket on every interface does not know which one it is using.
	l.translated = l.behindNAT || (!theirs.IsUnspecified() && theirs != ipOf(c.RemoteMultiaddr()))
	return l, nil
}

// checkOlderLinks closes those of the member's other connections that are dead.
// A new one often means that it has moved, and this end was never told.
func (n *Network) checkOlderLinks(l *link) {
	for _, old := range n.links.to(l.conn.RemotePeer()) {
		// A circuit under load may be slow to answer, and is closed in good order later.
		if old.relayed() && !l.relayed() {
			continue
		}
		n.workers.Go(func() {
			if _, _, err := n.probe(n.ctx, old.conn, staleTime); err != nil {
				_ = old.conn.Close()
			}
		})
	}
}

func (n *Network) admit(l *link) {
	id := l.conn.RemotePeer()
	// The site comes first: the member is about to name others' private addresses.
	n.book.setSite(siteOf(append(n.links.best(), l)))
	n.book.meet(l)
	n.checkOlderLinks(l)
	n.events.emitIf(Event{Kind: Connected, Peer: id}, func() bool { return n.links.admit(l) })
	n.dials.forget(id)
	// A revocation that arrived during the hello found no link to cut.
	if n.cutIfRevoked(l) {
		return
	}
	n.introduce(id)
	n.relays.poke()
}
