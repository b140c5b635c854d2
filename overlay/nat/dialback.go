package nat

import (
	"context"
	"slices"

	"github.com/libp2p/go-libp2p"
	"github.com/libp2p/go-libp2p/core/network"
	"github.com/libp2p/go-libp2p/core/peer"
	"github.com/libp2p/go-libp2p/core/peerstore"
	ma "github.com/multiformats/go-multiaddr"
	"golang.org/x/sync/semaphore"

	"example.com/kith/api"
	"example.com/kith/internal/platform"
	"example.com/kith/internal/run"
	"example.com/kith/overlay/internal/maddr"
	"example.com/kith/overlay/link"
	pb "example.com/kith/overlay/overlaypb"
	"example.com/kith/overlay/rpc"
)

const (
	maxDialBacks     = 8
	maxDialBackAddrs = 6
)

// askDialBack has a member dial this peer's ports at the IP address that the
// member sees, and returns the addresses that worked. That also finds a
// forwarded port, and the public address of a cloud machine.
func (d *Detector) askDialBack(ctx context.Context, helper *link.Link) ([]ma.Multiaddr, error) {
	ip := maddr.IP(helper.Observed)
	candidates := ma.FilterAddrs(maddr.OfHost(d.host), func(a ma.Multiaddr) bool { return !maddr.IsRelayed(a) && maddr.IP(a) == ip })
	for _, bound := range d.host.Network().ListenAddresses() {
		if own := maddr.IP(bound); own.IsValid() && own.Is4() == ip.Is4() && !own.IsLoopback() {
			candidates = append(candidates, slices.Concat(helper.Observed[:1], bound[1:]))
		}
	}
	candidates = maddr.Best(candidates, maxDialBackAddrs)
	ctx, cancel := context.WithTimeout(ctx, 2*detectTimeout)
	defer cancel()
	reply, err := rpc.Call[pb.DialBack](ctx, d.dialBack, helper.Peer(), &pb.DialBack{Addrs: maddr.EncodeAll(candidates)})
	return ma.FilterAddrs(maddr.DecodeAll(reply.GetAddrs()), func(a ma.Multiaddr) bool { return ma.Contains(candidates, a) }), err
}

// dialBackServer is the other end of askDialBack.
type dialBackServer struct {
	links        *link.Table
	wire         platform.Wire
	loopbackOnly bool
	slots        *semaphore.Weighted
}

func newDialBackServer(cfg Config) *dialBackServer {
	return &dialBackServer{links: cfg.Links, wire: cfg.Wire, loopbackOnly: cfg.LoopbackOnly, slots: semaphore.NewWeighted(maxDialBacks)}
}

func (s *dialBackServer) answer(ctx context.Context, from peer.ID, request *pb.DialBack) (*pb.DialBack, error) {
	l, ok := s.links.Get(from)
	if !ok || l.Relayed() || s.loopbackOnly {
		return nil, api.Errorf(api.ErrInvalid, "a dial-back needs a direct connection")
	}
	if !s.slots.TryAcquire(1) {
		return nil, api.Errorf(api.ErrUnavailable, "too many dial-backs at once")
	}
	defer s.slots.Release(1)
	ctx, cancel := context.WithTimeout(ctx, detectTimeout)
	defer cancel()
	// Only the asker's own address is dialled, so nobody else can be made a target.
	addrs := ma.FilterAddrs(maddr.DecodeAll(request.Addrs), func(a ma.Multiaddr) bool {
		return maddr.IP(a).IsValid() && maddr.IP(a) == maddr.IP(l.Conn.RemoteMultiaddr()) && !maddr.IsRelayed(a)
	})
	addrs = addrs[:min(len(addrs), maxDialBackAddrs)]
	run.Each(addrs, func(i int, addr ma.Multiaddr) {
		if !answersStrangers(ctx, s.wire, from, addr) {
			addrs[i] = nil
		}
	})
	return &pb.DialBack{Addrs: maddr.EncodeAll(maddr.Best(addrs, maxDialBackAddrs))}, nil
}

// answersStrangers dials from a new host, whose sockets no NAT has seen before.
func answersStrangers(ctx context.Context, wire platform.Wire, id peer.ID, addr ma.Multiaddr) bool {
	h, err := libp2p.New(libp2p.NoListenAddrs, libp2p.DisableMetrics(), libp2p.ResourceManager(&network.NullResourceManager{}),
		link.Transports(wire))
	if err != nil {
		return false
	}
	defer h.Close()
	h.Peerstore().AddAddr(id, addr, peerstore.TempAddrTTL)
	_, err = h.Network().DialPeer(ctx, id)
	return err == nil
}
