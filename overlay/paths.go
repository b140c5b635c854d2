package overlay

import (
	"context"
	"slices"
	"sync"
	"time"

	"github.com/libp2p/go-libp2p/core/network"
	"github.com/libp2p/go-libp2p/core/peer"
	"github.com/libp2p/go-libp2p/core/peerstore"
	ma "github.com/multiformats/go-multiaddr"
	"google.golang.org/protobuf/proto"

	"example.com/kith/api"
	"example.com/kith/internal/run"
	"example.com/kith/overlay/internal/maddr"
	"example.com/kith/overlay/link"
	pb "example.com/kith/overlay/overlaypb"
	"example.com/kith/overlay/rpc"
)

const (
	punchTime = 4 * time.Second
	// maxUpgrades bounds the attempts at a direct path that run at once.
	maxUpgrades = 16
	// A circuit beside a direct connection is closed once the channels have
	// moved off it, but not before circuitGrace nor after circuitLimit.
	circuitGrace = staleTime + time.Second
	circuitLimit = time.Minute
)

// paths replaces circuits with direct connections where that is possible.
type paths struct {
	net   *Network
	punch *rpc.Service

	mu       sync.Mutex
	upgrades map[peer.ID]*upgrade
}

// upgrade is the history of the attempts to reach one relayed member directly.
type upgrade struct {
	running bool
	tries   int
	due     time.Time
}

func newPaths(n *Network) *paths {
	p := &paths{net: n, upgrades: map[peer.ID]*upgrade{}}
	p.punch = n.Service("overlay.punch", maxGreeting, p.answerPunch)
	return p
}

// upgradePause grows quickly: between some NATs no attempt will ever succeed.
func upgradePause(tries int) time.Duration { return min(time.Second<<min(2*tries, 10), 10*time.Minute) }

// hasten brings the next attempt forward, as id has new addresses.
func (p *paths) hasten(id peer.ID) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if u := p.upgrades[id]; u != nil {
		u.tries, u.due = 0, time.Time{}
	}
}

func (p *paths) run() {
	for run.Sleep(p.net.ctx, meshTick) {
		var relayed []peer.ID
		for _, best := range p.net.links.Best() {
			if best.Relayed() {
				relayed = append(relayed, best.Peer())
			} else {
				p.retireCircuits(best)
			}
		}
		p.schedule(relayed)
	}
}

func (p *paths) schedule(relayed []peer.ID) {
	p.mu.Lock()
	defer p.mu.Unlock()
	running := 0
	for id, u := range p.upgrades {
		if u.running {
			running++
		} else if !slices.Contains(relayed, id) {
			delete(p.upgrades, id)
		}
	}
	for _, id := range relayed {
		u := p.upgrades[id]
		if u == nil {
			u = new(upgrade)
			p.upgrades[id] = u
		}
		if u.running || running >= maxUpgrades || time.Now().Before(u.due) {
			continue
		}
		running++
		u.running = p.net.workers.Go(func() {
			p.goDirect(id)
			p.mu.Lock()
			defer p.mu.Unlock()
			u.running, u.due = false, time.Now().Add(upgradePause(u.tries))
			u.tries++
		})
	}
}

// retireCircuits closes the circuits beside a direct link. libp2p would leave
// the streams of pubsub and the DHT on them for ever.
func (p *paths) retireCircuits(direct *link.Link) {
	for _, l := range p.net.links.To(direct.Peer()) {
		age := min(time.Since(direct.Conn.Stat().Opened), time.Since(l.Conn.Stat().Opened))
		if !l.Relayed() || age < circuitGrace {
			continue
		}
		channel, tunnel := rpc.InUse(l.Conn)
		// A channel can move to another connection; a tunnel cannot.
		if !tunnel && (!channel || age > circuitLimit) {
			p.net.links.Close(l.Conn)
		}
	}
}

// goDirect tries the member's own addresses, which finds a shared LAN, and then a punch.
func (p *paths) goDirect(id peer.ID) {
	n := p.net
	c, _ := n.book.Get(id)
	n.host.Peerstore().AddAddrs(id, c.Addrs(), peerstore.TempAddrTTL)
	// Both ends run this; one leads the punch.
	if p.dialDirect(n.ctx, id) || n.ID() > id {
		return
	}
	ctx, cancel := context.WithTimeout(n.ctx, 4*surveyTime+2*punchTime)
	defer cancel()
	own := n.observeUDP(ctx, mappingLife)
	var reply pb.Punch
	if own == nil || callProto(ctx, p.punch, id, &pb.Punch{}, &reply) != nil || len(reply.Addrs) == 0 {
		return
	}
	l, ok := n.links.Get(id)
	if !ok || !l.Relayed() {
		return
	}
	rtt, _, err := n.probe(ctx, l.Conn, punchTime)
	if err != nil {
		return
	}
	// The first packets should cross in mid-air: one that arrives before the
	// other side has sent makes some NATs give that side another port.
	var both sync.WaitGroup
	defer both.Wait()
	both.Go(func() {
		_ = callProto(ctx, p.punch, id, &pb.Punch{Addrs: [][]byte{own.Bytes()}, Start: true}, &pb.Punch{})
	})
	if run.Sleep(ctx, rtt/2) {
		p.dialHole(ctx, id, maddr.Decode(reply.Addrs[0]), false)
	}
}

func (p *paths) answerPunch(ctx context.Context, from peer.ID, msg []byte) ([]byte, error) {
	var request, reply pb.Punch
	if err := proto.Unmarshal(msg, &request); err != nil {
		return nil, api.Errorf(api.ErrInvalid, "malformed punch: %w", err)
	}
	if request.Start && len(request.Addrs) > 0 {
		p.dialHole(ctx, from, maddr.Decode(request.Addrs[0]), true)
	} else if own := p.net.observeUDP(ctx, mappingLife); own != nil {
		reply.Addrs = [][]byte{own.Bytes()}
	}
	return proto.Marshal(&reply)
}

// dialHole sends to addr from the QUIC socket. One end is the client of the
// handshake; the other's packets only open its NAT.
func (p *paths) dialHole(ctx context.Context, id peer.ID, addr ma.Multiaddr, client bool) {
	if !maddr.IsQUIC(addr) || maddr.IsRelayed(addr) {
		return
	}
	store := p.net.host.Peerstore()
	store.AddAddr(id, addr, peerstore.TempAddrTTL)
	defer store.SetAddr(id, addr, 0)
	p.dialDirect(network.WithSimultaneousConnect(ctx, client, "hole punch"), id)
}

func (p *paths) dialDirect(ctx context.Context, id peer.ID) bool {
	ctx, cancel := context.WithTimeout(ctx, punchTime)
	defer cancel()
	_, err := p.net.swarm.DialPeer(network.WithForceDirectDial(ctx, "leave the relay"), id)
	return err == nil
}
