package admission

import (
	"context"
	"errors"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/libp2p/go-libp2p/core/network"
	"github.com/libp2p/go-libp2p/core/peer"
	"github.com/libp2p/go-libp2p/core/protocol"

	"example.com/kith/api"
	"example.com/kith/overlay/admission/trust"
	"example.com/kith/overlay/link"
	pb "example.com/kith/overlay/overlaypb"
	"example.com/kith/overlay/rpc"
)

// All that passes between a guest and a member after the hello.
const (
	// GuestAPIProtocol carries the member's control API, as HTTP/2.
	GuestAPIProtocol protocol.ID = "/kith/guest/api/1"
	// GuestCheckInProtocol carries a pb.CheckIn, and its pb.Briefing.
	GuestCheckInProtocol protocol.ID = "/kith/guest/check-in/1"
	// GuestServiceProtocol is opened by the member, to reach a service of the guest.
	GuestServiceProtocol protocol.ID = "/kith/guest/service/1"
)

const (
	// maxGuests bounds the guests that are connected to one member.
	maxGuests = 512
	// guestConns bounds one guest's connections to one member. A new one displaces the oldest.
	guestConns = 2
)

// ErrGone is why a guest that has no record in the ledger is refused.
var ErrGone = api.Errorf(api.ErrDenied, "this guest is no longer admitted: it has left, was revoked, or was ephemeral and stayed away; to return, give --token from `peer invite`")

// Welcome decides whether to serve the guest on a connection, whose certificate is
// valid. If so, it returns what to call when the connection has closed.
type Welcome func(ctx context.Context, c network.Conn) (closed func(), err error)

// Guests holds the connections on which a guest was admitted. They are never in the
// link.Table, so nothing that serves members can find or count them.
type Guests struct {
	welcome atomic.Pointer[Welcome]

	mu    sync.Mutex
	conns map[peer.ID][]guestConn // the oldest first
}

type guestConn struct {
	network.Conn
	closed func()
}

// NewGuests returns a table that refuses every guest until Serve.
func NewGuests() *Guests { return &Guests{conns: map[peer.ID][]guestConn{}} }

// Serve lets welcome decide on guests from now on.
func (g *Guests) Serve(welcome Welcome) { g.welcome.Store(&welcome) }

// Conns returns a guest's connections, and none for any other peer.
func (g *Guests) Conns(id peer.ID) (conns []network.Conn) {
	g.mu.Lock()
	defer g.mu.Unlock()
	for _, c := range g.conns[id] {
		conns = append(conns, c.Conn)
	}
	return conns
}

// Closed is told of every connection that closes.
func (g *Guests) Closed(c network.Conn) {
	if closed := g.remove(c); closed != nil {
		closed()
	}
}

func (g *Guests) remove(c network.Conn) (closed func()) {
	g.mu.Lock()
	defer g.mu.Unlock()
	id := c.RemotePeer()
	i := slices.IndexFunc(g.conns[id], func(held guestConn) bool { return held.Conn == c })
	if i < 0 {
		return nil
	}
	closed = g.conns[id][i].closed
	if g.conns[id] = slices.Delete(g.conns[id], i, i+1); len(g.conns[id]) == 0 {
		delete(g.conns, id)
	}
	return closed
}

// admit returns the connections that c displaces.
func (g *Guests) admit(ctx context.Context, c network.Conn) (displaced []network.Conn, err error) {
	welcome := g.welcome.Load()
	if welcome == nil {
		return nil, api.Errorf(api.ErrUnavailable, "this member is still starting")
	}
	closed, err := (*welcome)(ctx, c)
	if err != nil {
		return nil, err
	}
	if err := g.add(guestConn{c, closed}); err != nil {
		closed()
		return nil, err
	}
	if c.IsClosed() {
		g.Closed(c)
	}
	conns := g.Conns(c.RemotePeer())
	return conns[:max(0, len(conns)-guestConns)], nil
}

func (g *Guests) add(c guestConn) error {
	g.mu.Lock()
	defer g.mu.Unlock()
	id := c.RemotePeer()
	if g.conns[id] == nil && len(g.conns) >= maxGuests {
		return api.Errorf(api.ErrUnavailable, "this member serves %d guests, which is the limit", maxGuests)
	}
	g.conns[id] = append(g.conns[id], c)
	return nil
}

// answerGuest answers the hello of a guest.
func (g *Greeter) answerGuest(s network.Stream, theirs *pb.Hello) error {
	c := s.Conn()
	reply := g.ownHello(c)
	err := g.admitGuest(c, theirs)
	if errors.Is(err, trust.ErrRevoked) {
		reply.Revocations = g.self.authority.Revocations()
	}
	if err != nil {
		reply.Refusal, reply.GuestGone = err.Error(), errors.Is(err, ErrGone)
		g.dialer.NoteRefusal(c.RemotePeer(), err)
	}
	return rpc.WriteReply(s, reply)
}

func (g *Greeter) admitGuest(c network.Conn, h *pb.Hello) error {
	if err := checkVersion(h.Version); err != nil {
		return err
	}
	// Each try may read the ledger, so a connection gets one.
	_, again := g.guestHellos.LoadOrStore(c, true)
	if c.IsClosed() {
		g.guestHellos.Delete(c)
	}
	if again || !g.links.IsStranger(c) {
		return errors.New("there has been a hello on this connection already")
	}
	id, _, err := g.self.authority.VerifyGuest(h.GuestChain)
	switch {
	case id != "" && id != c.RemotePeer():
		return errors.New("the certificate is another peer's")
	case err != nil:
		return err
	case !g.self.IsMember():
		return errors.New("this peer has not joined yet")
	}
	ctx, cancel := context.WithTimeout(g.workers.Context(), helloTimeout/2)
	defer cancel()
	displaced, err := g.guests.admit(ctx, c)
	if err != nil {
		return err
	}
	g.links.Remove(c, link.ErrNotMember)
	g.links.Close(displaced...)
	if g.self.IsRevoked(id) { // during the hello, when there was no connection to cut
		g.links.Close(c)
	}
	return nil
}

// Closed is told of each connection that has closed.
func (g *Greeter) Closed(c network.Conn) {
	g.guestHellos.Delete(c)
	g.guests.Closed(c)
}
