package nat

import (
	"context"
	"fmt"
	"math/rand/v2"
	"slices"
	"sync"
	"time"

	"github.com/libp2p/go-libp2p/core/host"
	"github.com/libp2p/go-libp2p/core/peer"
	"github.com/libp2p/go-libp2p/p2p/net/swarm"
	ma "github.com/multiformats/go-multiaddr"
	"golang.org/x/sync/semaphore"

	"example.com/kith/internal/run"
	"example.com/kith/overlay/internal/maddr"
	"example.com/kith/overlay/link"
	pb "example.com/kith/overlay/overlaypb"
	"example.com/kith/overlay/rpc"
)

const (
	detectPause = 10 * time.Minute
	// detectTimeout is the wait for packets that a firewall may be dropping.
	detectTimeout = 3 * time.Second
	// A NAT keeps an idle UDP mapping for 30 seconds or more.
	mappingLife = 15 * time.Second
)

// Detector tests this peer's reachability with the help of members at other sites.
// libp2p's AutoNAT needs several public peers to agree; this needs one member.
type Detector struct {
	host         host.Host
	links        *link.Table
	book         *link.Book
	reachability *Reachability
	dialBack     *rpc.Service
	wake         chan struct{}

	observing *semaphore.Weighted // guards the rest, while a member is asked
	mapped    ma.Multiaddr        // the QUIC socket, from outside
	mappedAt  time.Time
}

// NewDetector returns a detector, and begins to answer other members' requests for a dial-back.
func NewDetector(cfg Config) *Detector {
	return &Detector{
		host: cfg.Host, links: cfg.Links, book: cfg.Book, reachability: cfg.Reachability,
		dialBack:  cfg.Endpoint.Service("overlay.dialback", rpc.SmallMessage, rpc.Handle(newDialBackServer(cfg).answer)),
		observing: semaphore.NewWeighted(1), wake: make(chan struct{}, 1),
	}
}

// Wake says that there is a new link, whose member may be able to help.
func (d *Detector) Wake() { run.Wake(d.wake) }

// Run tests now and then, and whenever this peer's addresses change.
func (d *Detector) Run(ctx context.Context) {
	var due time.Time
	var tested string
	for pause := tick; rest(ctx, d.wake, pause) && run.Sleep(ctx, tick); {
		pause = slowTick
		own := ma.FilterAddrs(maddr.OfHost(d.host), func(a ma.Multiaddr) bool { return !maddr.IsRelayed(a) })
		if now := fmt.Sprint(d.book.Site(), own); now != tested || time.Now().After(due) {
			tested, due = now, time.Now().Add(detectPause)
			if !d.detect(ctx) {
				due = time.Now()
			}
			if len(d.outsiders()) > 0 {
				pause = time.Second // to try again, or to test what this one has changed
			}
		}
	}
}

// detect tests inbound connections and UDP, and reports whether anyone could help.
func (d *Detector) detect(ctx context.Context) bool {
	var both sync.WaitGroup
	defer both.Wait()
	both.Go(func() { d.observeUDP(ctx, 0) })
	answered := false
	var confirmed []ma.Multiaddr
	// Ask two, as the first helper's own firewall may be the obstacle.
	helpers := d.outsiders()
	for _, helper := range helpers[:min(len(helpers), 2)] {
		worked, err := d.askDialBack(ctx, helper)
		answered, confirmed = answered || err == nil, append(confirmed, worked...)
		if slices.ContainsFunc(confirmed, func(a ma.Multiaddr) bool { return !maddr.IsQUIC(a) }) {
			break
		}
	}
	if !answered {
		return false
	}
	inbound := pb.Reachability_INBOUND_CLOSED
	// UDP alone proves little: some NATs let in any port of a host that was sent to.
	if slices.ContainsFunc(confirmed, func(a ma.Multiaddr) bool { return !maddr.IsQUIC(a) || !d.listensOnTCP() }) {
		inbound = pb.Reachability_INBOUND_OPEN
	}
	d.reachability.setInbound(inbound, confirmed)
	return true
}

func (d *Detector) listensOnTCP() bool {
	return slices.ContainsFunc(d.host.Network().ListenAddresses(), func(a ma.Multiaddr) bool { return maddr.Has(a, ma.P_TCP) })
}

// outsiders returns the direct links to members at other sites, those over IPv4 first.
func (d *Detector) outsiders() []*link.Link {
	site := d.book.Site()
	var v4, v6 []*link.Link
	for _, l := range d.links.Best() {
		c, _ := d.book.Get(l.Peer())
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
func (d *Detector) observeUDP(ctx context.Context, maxAge time.Duration) ma.Multiaddr {
	if d.observing.Acquire(ctx, 1) != nil {
		return nil
	}
	defer d.observing.Release(1)
	if time.Since(d.mappedAt) < maxAge {
		return d.mapped
	}
	observers := d.observers()
	if len(observers) == 0 || !slices.ContainsFunc(d.host.Network().ListenAddresses(), maddr.IsQUIC) {
		return nil
	}
	var mapped ma.Multiaddr
	for _, observer := range observers[:min(len(observers), 2)] {
		mapped = d.askUDPAddr(ctx, observer)
		if mapped != nil {
			break
		}
	}
	if ctx.Err() != nil {
		return nil
	}
	d.mapped, d.mappedAt = mapped, time.Now()
	kept := slices.ContainsFunc(d.host.Network().ListenAddresses(), func(a ma.Multiaddr) bool { return maddr.IsQUIC(a) && maddr.Port(a) == maddr.Port(mapped) })
	switch {
	case mapped == nil:
		d.reachability.setUDP(pb.Reachability_UDP_BLOCKED)
	case kept:
		d.reachability.setUDP(pb.Reachability_UDP_OPEN)
	default:
		d.reachability.setUDP(pb.Reachability_UDP_REMAPPED)
	}
	return mapped
}

// observers returns, for each outside member that this peer could dial, a QUIC address.
func (d *Detector) observers() []peer.AddrInfo {
	var observers []peer.AddrInfo
	for _, l := range d.outsiders() {
		c, _ := d.book.Get(l.Peer())
		ip := maddr.IP(l.Conn.RemoteMultiaddr())
		i := slices.IndexFunc(c.Announced, func(a ma.Multiaddr) bool { return maddr.IsQUIC(a) && !maddr.IsRelayed(a) && maddr.IP(a) == ip })
		if i >= 0 && canRelay(c, l) {
			observers = append(observers, peer.AddrInfo{ID: c.ID, Addrs: c.Announced[i : i+1]})
		}
	}
	return observers
}

// askUDPAddr asks a member where a QUIC packet of this peer comes from. It goes
// around the swarm, which makes no second connection to a connected peer.
func (d *Detector) askUDPAddr(ctx context.Context, observer peer.AddrInfo) ma.Multiaddr {
	ctx, cancel := context.WithTimeout(ctx, detectTimeout)
	defer cancel()
	quic := d.host.Network().(*swarm.Swarm).TransportForDialing(observer.Addrs[0])
	if quic == nil {
		return nil
	}
	c, err := quic.Dial(ctx, observer.Addrs[0], observer.ID)
	if err != nil {
		return nil
	}
	defer c.Close()
	s, err := c.OpenStream(ctx)
	var reply pb.Probe
	if err != nil || rpc.ExchangeOn(ctx, s, rpc.ProbeProtocol, &pb.Probe{}, &reply, rpc.SmallMessage) != nil {
		return nil
	}
	return maddr.Decode(reply.Observed)
}
