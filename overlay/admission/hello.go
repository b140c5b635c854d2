package admission

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"sync"
	"time"

	"github.com/libp2p/go-libp2p/core/network"
	"github.com/libp2p/go-libp2p/core/peer"

	"example.com/kith/internal/platform"
	"example.com/kith/internal/run"
	"example.com/kith/overlay/admission/trust"
	"example.com/kith/overlay/internal/maddr"
	"example.com/kith/overlay/link"
	pb "example.com/kith/overlay/overlaypb"
	"example.com/kith/overlay/rpc"
)

const (
	// helloTimeout is how long a connection may stay open with nobody admitted on it.
	helloTimeout = 10 * time.Second
	// staleTimeout is how long a connection has to answer once there is a newer one.
	staleTimeout = 4 * time.Second
)

// Greeter exchanges a hello on each new connection, and makes it a link if that shows a member.
type Greeter struct {
	workers     *run.Group
	self        *Identity
	run         uint64 // tells this process from another with the same identity
	wire        platform.Wire
	links       *link.Table
	book        *link.Book
	dialer      *link.Dialer
	revocations *Revocations
	duplicates  *Duplicates
	callers     chan network.Conn // members who have dialled this peer before it joined
	admitted    func(peer.ID)
	guests      *Guests
	guestHellos sync.Map // the connections on which a guest has said hello
}

// NewGreeter begins to answer hellos. It calls admitted after each new link.
func NewGreeter(cfg Config, revocations *Revocations, duplicates *Duplicates, admitted func(peer.ID)) *Greeter {
	g := &Greeter{
		workers: cfg.Workers, self: cfg.Self, run: rand.Uint64(), wire: cfg.Wire, links: cfg.Links, book: cfg.Book, dialer: cfg.Dialer,
		revocations: revocations, duplicates: duplicates, callers: make(chan network.Conn, 1), admitted: admitted, guests: cfg.Guests,
	}
	cfg.Endpoint.Handle(HelloProtocol, g.answerHello)
	return g
}

// Opened is told of each connection before any stream on it is accepted.
func (g *Greeter) Opened(c network.Conn) {
	g.links.Arrive(c, helloTimeout)
	if c.Stat().Direction != network.DirInbound && g.self.IsMember() {
		g.workers.Go(func() {
			if err := g.sayHello(c); err != nil {
				g.dialer.HelloFailed(c, err)
			}
		})
	}
}

func (g *Greeter) ownHello(c network.Conn) *pb.Hello {
	return &pb.Hello{
		Version: ownVersion(), Chain: g.self.Signer().Chain, Run: g.run,
		Observed: c.RemoteMultiaddr().Bytes(), Local: c.LocalMultiaddr().Bytes(),
	}
}

func (g *Greeter) sayHello(c network.Conn) error {
	ctx, cancel := context.WithTimeout(g.workers.Context(), helloTimeout)
	defer cancel()
	var theirs pb.Hello
	if err := rpc.Exchange(ctx, c, HelloProtocol, g.ownHello(c), &theirs, MaxNews); err != nil {
		return fmt.Errorf("no answer to hello: %w", err)
	}
	if theirs.Joining {
		return nil // it closes the connection once it has asked to join
	}
	// Revocations carry their own proof, whoever brings them.
	g.revocations.acceptRevocations(theirs.Revocations)
	g.revocations.acceptDepartures(theirs.Departures)
	l, err := g.checkHello(c, &theirs)
	if err != nil {
		return link.RefusalError{Reason: err}
	}
	if theirs.Refusal != "" {
		g.duplicates.hear(theirs.DuplicateAddrs)
		return link.RefusalError{Reason: fmt.Errorf("it refuses this peer: %s", link.Printable(theirs.Refusal))}
	}
	if addrs := g.duplicates.find(l); addrs != nil {
		g.duplicates.tell(c, addrs)
		return link.RefusalError{Reason: errors.New(describeDuplicate(c.RemotePeer(), addrs))}
	}
	g.admit(l)
	return nil
}

func (g *Greeter) answerHello(s network.Stream) error {
	var theirs pb.Hello
	if err := rpc.ReadRequest(s, &theirs, rpc.SmallMessage, helloTimeout); err != nil {
		return err
	}
	if len(theirs.GuestChain) > 0 {
		return g.answerGuest(s, &theirs)
	}
	c := s.Conn()
	reply := g.ownHello(c)
	l, err := g.checkHello(c, &theirs)
	if err == nil && len(reply.Chain) == 0 {
		// A member has come to this newcomer, which may be unable to dial any.
		reply.Joining = true
		select {
		case g.callers <- c:
		default:
		}
		return rpc.WriteReply(s, reply)
	}
	if err == nil {
		reply.DuplicateAddrs = g.duplicates.find(l)
		if reply.DuplicateAddrs != nil {
			err = errors.New(describeDuplicate(c.RemotePeer(), reply.DuplicateAddrs))
		}
	}
	if err == nil {
		g.admit(l)
		return rpc.WriteReply(s, reply)
	}
	reply.Refusal = err.Error()
	if errors.Is(err, trust.ErrRevoked) {
		reply.Revocations, reply.Departures = g.self.authority.Revocations(), g.self.authority.DepartureOf(c.RemotePeer())
	}
	g.dialer.NoteRefusal(c.RemotePeer(), err)
	return rpc.WriteReply(s, reply)
}

// checkHello returns the link that c becomes if the hello is a member's.
func (g *Greeter) checkHello(c network.Conn, h *pb.Hello) (*link.Link, error) {
	l, err := g.self.checkHello(c, h)
	if err != nil {
		return nil, err
	}
	seen, theirs := maddr.IP(l.Observed), maddr.IP(maddr.Decode(h.Local))
	l.BehindNAT = seen.IsValid() && !seen.IsLoopback() && !link.SubnetsOn(g.wire).HasIP(seen)
	// A QUIC socket on every interface does not know which one it is using.
	l.Translated = l.BehindNAT || (!theirs.IsUnspecified() && theirs != maddr.IP(c.RemoteMultiaddr()))
	return l, nil
}

func (s *Identity) checkHello(c network.Conn, h *pb.Hello) (*link.Link, error) {
	if err := checkVersion(h.Version); err != nil {
		return nil, err
	}
	member, err := s.authority.Verify(h.Chain)
	if err != nil {
		return nil, err
	}
	if member.ID != c.RemotePeer() {
		return nil, errors.New("the certificate is another peer's")
	}
	return &link.Link{
		Conn: c, Chain: h.Chain, Admin: member.Admin, Run: h.Run,
		Software: link.Printable(h.Version.GetSoftware()), Observed: maddr.Decode(h.Observed),
	}, nil
}

// checkOlderLinks closes those of the member's other connections that are dead.
// A new one often means that it has moved, and this end was never told.
func (g *Greeter) checkOlderLinks(l *link.Link) {
	for _, old := range g.links.To(l.Peer()) {
		// A circuit under load may be slow to answer, and is closed in good order later.
		if old.Relayed() && !l.Relayed() {
			continue
		}
		g.workers.Go(func() {
			if _, _, err := rpc.Probe(g.workers.Context(), old.Conn, staleTimeout); err != nil {
				_ = old.Conn.Close()
			}
		})
	}
}

func (g *Greeter) admit(l *link.Link) {
	id := l.Peer()
	// The site comes first: the member is about to name others' private addresses.
	g.book.SetSite(link.SiteOf(append(g.links.Best(), l)))
	g.duplicates.Forget(id) // one that still runs is seen again when it dials
	g.book.AddLink(l)
	g.checkOlderLinks(l)
	g.links.Admit(l)
	g.dialer.Forget(id)
	// A revocation that arrived during the hello found no link to cut.
	if cut := g.revocations.cutIfRevoked(l); cut {
		return
	}
	g.admitted(id)
}
