package overlay

import (
	"context"
	"fmt"
	"math/rand/v2"
	"slices"
	"sync"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"
	ma "github.com/multiformats/go-multiaddr"
	"google.golang.org/protobuf/proto"

	"example.com/kith/internal/run"
	"example.com/kith/overlay/internal/maddr"
	"example.com/kith/overlay/link"
	pb "example.com/kith/overlay/overlaypb"
	"example.com/kith/overlay/rpc"
)

const (
	surveyPause = 10 * time.Minute
	// surveyTime is the wait for packets that a firewall may be dropping.
	surveyTime = 3 * time.Second
	// A NAT keeps an idle UDP mapping for 30 seconds or more.
	mappingLife = 15 * time.Second
)

// place is what a peer has found out about how the internet reaches it.
// libp2p's AutoNAT needs several public peers to agree; this needs one member.
type place struct {
	dialBack, examine *rpc.Service
	helping           chan struct{} // one entry for each dial-back under way
	observing         sync.Mutex

	mu        sync.Mutex
	inbound   pb.Position_Inbound
	udp       pb.Position_Udp
	confirmed []ma.Multiaddr // a member has dialled these from outside
	circuits  []ma.Multiaddr
	mapped    ma.Multiaddr // the QUIC socket, from outside
	mappedAt  time.Time
}

func newPlace() *place { return &place{helping: make(chan struct{}, maxDialBacks)} }

func (n *Network) servePlace() {
	n.place.dialBack = n.Service("overlay.dialback", maxGreeting, n.answerDialBack)
	n.place.examine = n.Service("overlay.examine", maxGreeting, func(context.Context, peer.ID, []byte) ([]byte, error) {
		return proto.Marshal(n.place.position())
	})
}

func (p *place) addrs() []ma.Multiaddr {
	p.mu.Lock()
	defer p.mu.Unlock()
	return slices.Concat(p.confirmed, p.circuits)
}

func (p *place) position() *pb.Position {
	p.mu.Lock()
	defer p.mu.Unlock()
	return &pb.Position{Inbound: p.inbound, Udp: p.udp}
}

// needsRelay is false only with an open IPv4 port for TCP, which every member can dial.
func (p *place) needsRelay() bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	return !slices.ContainsFunc(p.confirmed, func(a ma.Multiaddr) bool { return maddr.IP(a).Is4() && !maddr.IsQUIC(a) })
}

func (p *place) setCircuits(circuits []ma.Multiaddr) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.circuits = circuits
}

// surveyPlace surveys now and then, and whenever this peer's addresses change.
func (n *Network) surveyPlace() {
	var due time.Time
	var surveyed string
	for run.Sleep(n.ctx, meshTick) {
		own := ma.FilterAddrs(n.Addrs(), func(a ma.Multiaddr) bool { return !maddr.IsRelayed(a) })
		if now := fmt.Sprint(n.book.Site(), own); now != surveyed || time.Now().After(due) {
			surveyed, due = now, time.Now().Add(surveyPause)
			if !n.survey(n.ctx) {
				due = time.Now().Add(time.Second)
			}
		}
	}
}

// survey tests the way in and the way out, and reports whether anyone could help.
func (n *Network) survey(ctx context.Context) bool {
	var both sync.WaitGroup
	defer both.Wait()
	both.Go(func() { n.observeUDP(ctx, 0) })
	answered := false
	var confirmed []ma.Multiaddr
	// A second opinion, as the first helper's own firewall may be the obstacle.
	helpers := n.outsiders()
	for _, helper := range helpers[:min(len(helpers), 2)] {
		worked, err := n.askDialBack(ctx, helper)
		answered, confirmed = answered || err == nil, append(confirmed, worked...)
		if slices.ContainsFunc(confirmed, func(a ma.Multiaddr) bool { return !maddr.IsQUIC(a) }) {
			break
		}
	}
	if !answered {
		return false
	}
	p := n.place
	p.mu.Lock()
	defer p.mu.Unlock()
	p.confirmed, p.inbound = confirmed, pb.Position_INBOUND_CLOSED
	// UDP alone proves little: some NATs let in any port of a host that was sent to.
	if slices.ContainsFunc(confirmed, func(a ma.Multiaddr) bool { return !maddr.IsQUIC(a) || !n.listensOnTCP() }) {
		p.inbound = pb.Position_INBOUND_OPEN
	}
	return true
}

func (n *Network) listensOnTCP() bool {
	return slices.ContainsFunc(n.swarm.ListenAddresses(), func(a ma.Multiaddr) bool { return maddr.Has(a, ma.P_TCP) })
}

// outsiders returns the direct links to members at other sites, those over IPv4 first.
func (n *Network) outsiders() []*link.Link {
	site := n.book.Site()
	var v4, v6 []*link.Link
	for _, l := range n.links.Best() {
		c, _ := n.book.Get(l.Peer())
		switch ip := maddr.IP(l.Observed); {
		case l.Relayed() || l.Near() || !ip.IsValid() || ip.IsLoopback() || maddr.Overlap(site, c.Site):
		case ip.Is4():
			v4 = append(v4, l)
		default:
			v6 = append(v6, l)
		}
	}
	rand.Shuffle(len(v4), func(i, j int) { v4[i], v4[j] = v4[j], v4[i] })
	return append(v4, v6...)
}

// observeUDP returns the outside address of this peer's QUIC socket, or nil if
// it has none. An answer younger than maxAge is used again.
func (n *Network) observeUDP(ctx context.Context, maxAge time.Duration) ma.Multiaddr {
	p := n.place
	p.observing.Lock()
	defer p.observing.Unlock()
	if time.Since(p.mappedAt) < maxAge {
		return p.mapped
	}
	mirrors := n.mirrors()
	if len(mirrors) == 0 || !slices.ContainsFunc(n.swarm.ListenAddresses(), maddr.IsQUIC) {
		return nil
	}
	var mapped ma.Multiaddr
	for _, mirror := range mirrors[:min(len(mirrors), 2)] {
		if mapped = n.reflect(ctx, mirror); mapped != nil {
			break
		}
	}
	if ctx.Err() != nil {
		return nil
	}
	p.mapped, p.mappedAt = mapped, time.Now()
	kept := slices.ContainsFunc(n.swarm.ListenAddresses(), func(a ma.Multiaddr) bool { return maddr.IsQUIC(a) && maddr.Port(a) == maddr.Port(mapped) })
	p.mu.Lock()
	defer p.mu.Unlock()
	switch {
	case mapped == nil:
		p.udp = pb.Position_UDP_BLOCKED
	case kept:
		p.udp = pb.Position_UDP_OPEN
	default:
		p.udp = pb.Position_UDP_REMAPPED
	}
	return mapped
}

// mirrors returns, for each outside member that this peer could dial, a QUIC address.
func (n *Network) mirrors() []peer.AddrInfo {
	var mirrors []peer.AddrInfo
	for _, l := range n.outsiders() {
		c, _ := n.book.Get(l.Peer())
		ip := maddr.IP(l.Conn.RemoteMultiaddr())
		i := slices.IndexFunc(c.Announced, func(a ma.Multiaddr) bool { return maddr.IsQUIC(a) && !maddr.IsRelayed(a) && maddr.IP(a) == ip })
		if i >= 0 && canRelay(c, l) {
			mirrors = append(mirrors, peer.AddrInfo{ID: c.ID, Addrs: c.Announced[i : i+1]})
		}
	}
	return mirrors
}

// reflect asks a member where a QUIC packet of this peer comes from. It goes
// around the swarm, which makes no second connection to a connected peer.
func (n *Network) reflect(ctx context.Context, mirror peer.AddrInfo) ma.Multiaddr {
	ctx, cancel := context.WithTimeout(ctx, surveyTime)
	defer cancel()
	quic := n.swarm.TransportForDialing(mirror.Addrs[0])
	if quic == nil {
		return nil
	}
	c, err := quic.Dial(ctx, mirror.Addrs[0], mirror.ID)
	if err != nil {
		return nil
	}
	defer c.Close()
	s, err := c.OpenStream(ctx)
	var reply pb.Probe
	if err != nil || rpc.ExchangeOn(ctx, s, probeProtocol, &pb.Probe{}, &reply, maxGreeting) != nil {
		return nil
	}
	return maddr.Decode(reply.Observed)
}
