package nat

import (
	"context"
	"slices"
	"sync"
	"time"

	"github.com/libp2p/go-libp2p/core/host"
	"github.com/libp2p/go-libp2p/core/network"
	"github.com/libp2p/go-libp2p/core/peer"
	"github.com/libp2p/go-libp2p/core/peerstore"
	ma "github.com/multiformats/go-multiaddr"

	"example.com/kith/internal/run"
	"example.com/kith/overlay/internal/maddr"
	"example.com/kith/overlay/link"
	pb "example.com/kith/overlay/overlaypb"
	"example.com/kith/overlay/rpc"
)

const (
	punchTimeout = 4 * time.Second
	// maxUpgrades bounds the attempts at a direct path that run at once.
	maxUpgrades = 16
	// A circuit beside a direct connection is closed once the channels have
	// moved off it, but not before circuitGrace nor after circuitLimit.
	circuitGrace = 5 * time.Second
	circuitLimit = time.Minute
)

// Upgrader replaces circuits with direct connections where that is possible.
type Upgrader struct {
	workers  *run.Group
	host     host.Host
	links    *link.Table
	book     *link.Book
	detector *Detector
	punch    *rpc.Service
	wake     chan struct{}

	mu       sync.Mutex
	upgrades map[peer.ID]*upgrade
}

// NewUpgrader returns an upgrader, which answers requests for a hole punch at once.
func NewUpgrader(cfg Config, detector *Detector) *Upgrader {
	u := &Upgrader{
		workers: cfg.Workers, host: cfg.Host, links: cfg.Links, book: cfg.Book,
		detector: detector, wake: make(chan struct{}, 1), upgrades: map[peer.ID]*upgrade{},
	}
	u.punch = cfg.Endpoint.Service("overlay.punch", rpc.SmallMessage, rpc.Handle(u.answerPunch))
	return u
}

// upgrade is the history of the attempts to reach one relayed member directly.
type upgrade struct {
	running bool
	tries   int
	due     time.Time
}

// upgradePause grows quickly: between some NATs no attempt will ever succeed.
func upgradePause(tries int) time.Duration { return min(time.Second<<min(2*tries, 10), 10*time.Minute) }

// Hasten brings the next attempt forward, as id has new addresses.
func (u *Upgrader) Hasten(id peer.ID) {
	u.mu.Lock()
	defer u.mu.Unlock()
	if state := u.upgrades[id]; state != nil {
		state.tries, state.due = 0, time.Time{}
	}
}

// Wake says that there is a new link.
func (u *Upgrader) Wake() { run.Wake(u.wake) }

// Run works until the peer shuts down.
func (u *Upgrader) Run() {
	ctx := u.workers.Context()
	for circuits := true; (circuits || rest(ctx, u.wake, slowTick)) && run.Sleep(ctx, tick); {
		var relayed []peer.ID
		circuits = false
		for _, best := range u.links.Best() {
			circuits = circuits || slices.ContainsFunc(u.links.To(best.Peer()), (*link.Link).Relayed)
			if best.Relayed() {
				relayed = append(relayed, best.Peer())
			} else {
				u.closeCircuits(best)
			}
		}
		u.schedule(relayed)
	}
}

func (u *Upgrader) schedule(relayed []peer.ID) {
	u.mu.Lock()
	defer u.mu.Unlock()
	running := 0
	for id, state := range u.upgrades {
		if state.running {
			running++
		} else if !slices.Contains(relayed, id) {
			delete(u.upgrades, id)
		}
	}
	for _, id := range relayed {
		state := u.upgrades[id]
		if state == nil {
			state = new(upgrade)
			u.upgrades[id] = state
		}
		if state.running || running >= maxUpgrades || time.Now().Before(state.due) {
			continue
		}
		running++
		state.running = u.workers.Go(func() {
			u.upgrade(id)
			u.mu.Lock()
			defer u.mu.Unlock()
			state.running, state.due = false, time.Now().Add(upgradePause(state.tries))
			state.tries++
		})
	}
}

// closeCircuits closes the circuits beside a direct link. libp2p would leave
// the streams of pubsub and the DHT on them for ever.
func (u *Upgrader) closeCircuits(direct *link.Link) {
	for _, l := range u.links.To(direct.Peer()) {
		age := min(time.Since(direct.Conn.Stat().Opened), time.Since(l.Conn.Stat().Opened))
		if !l.Relayed() || age < circuitGrace {
			continue
		}
		channel, tunnel := rpc.InUse(l.Conn)
		// A channel can move to another connection; a tunnel cannot.
		if !tunnel && (!channel || age > circuitLimit) {
			u.links.Close(l.Conn)
		}
	}
}

// upgrade tries the member's own addresses, which finds a shared LAN, and then a punch.
func (u *Upgrader) upgrade(id peer.ID) {
	c, _ := u.book.Get(id)
	u.host.Peerstore().AddAddrs(id, c.Addrs(), peerstore.TempAddrTTL)
	// Both ends run this; one leads the punch.
	if u.dialDirect(u.workers.Context(), id) || u.host.ID() > id {
		return
	}
	ctx, cancel := context.WithTimeout(u.workers.Context(), 4*detectTimeout+2*punchTimeout)
	defer cancel()
	own := u.detector.observeUDP(ctx, mappingLife)
	if own == nil {
		return
	}
	reply, err := rpc.Call[pb.Punch](ctx, u.punch, id, &pb.Punch{})
	if err != nil || len(reply.Addrs) == 0 {
		return
	}
	l, ok := u.links.Get(id)
	if !ok || !l.Relayed() {
		return
	}
	rtt, _, err := rpc.Probe(ctx, l.Conn, punchTimeout)
	if err != nil {
		return
	}
	// The first packets should cross on the way: one that arrives before the
	// other side has sent makes some NATs give that side another port.
	var both sync.WaitGroup
	defer both.Wait()
	both.Go(func() {
		_, _ = rpc.Call[pb.Punch](ctx, u.punch, id, &pb.Punch{Addrs: [][]byte{own.Bytes()}, Start: true})
	})
	if run.Sleep(ctx, rtt/2) {
		u.dialHole(ctx, id, maddr.Decode(reply.Addrs[0]), false)
	}
}

func (u *Upgrader) answerPunch(ctx context.Context, from peer.ID, request *pb.Punch) (*pb.Punch, error) {
	reply := new(pb.Punch)
	if request.Start && len(request.Addrs) > 0 {
		u.dialHole(ctx, from, maddr.Decode(request.Addrs[0]), true)
	} else if own := u.detector.observeUDP(ctx, mappingLife); own != nil {
		reply.Addrs = [][]byte{own.Bytes()}
	}
	return reply, nil
}

// dialHole sends to addr from the QUIC socket. One end is the client of the
// handshake; the other's packets only open its NAT.
func (u *Upgrader) dialHole(ctx context.Context, id peer.ID, addr ma.Multiaddr, client bool) {
	if !maddr.IsQUIC(addr) || maddr.IsRelayed(addr) {
		return
	}
	store := u.host.Peerstore()
	store.AddAddr(id, addr, peerstore.TempAddrTTL)
	defer store.SetAddr(id, addr, 0)
	u.dialDirect(network.WithSimultaneousConnect(ctx, client, "hole punch"), id)
}

func (u *Upgrader) dialDirect(ctx context.Context, id peer.ID) bool {
	ctx, cancel := context.WithTimeout(ctx, punchTimeout)
	defer cancel()
	_, err := u.host.Network().DialPeer(network.WithForceDirectDial(ctx, "leave the relay"), id)
	return err == nil
}
