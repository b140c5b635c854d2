package overlay

import (
	"context"
	"slices"
	"sync"

	"github.com/libp2p/go-libp2p"
	"github.com/libp2p/go-libp2p/core/network"
	"github.com/libp2p/go-libp2p/core/peer"
	"github.com/libp2p/go-libp2p/core/peerstore"
	ma "github.com/multiformats/go-multiaddr"
	"google.golang.org/protobuf/proto"

	"example.com/kith/api"
	"example.com/kith/internal/platform"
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
func (n *Network) askDialBack(ctx context.Context, helper *link.Link) ([]ma.Multiaddr, error) {
	ip := maddr.IP(helper.Observed)
	candidates := ma.FilterAddrs(n.Addrs(), func(a ma.Multiaddr) bool { return !maddr.IsRelayed(a) && maddr.IP(a) == ip })
	for _, bound := range n.swarm.ListenAddresses() {
		if own := maddr.IP(bound); own.IsValid() && own.Is4() == ip.Is4() && !own.IsLoopback() {
			candidates = append(candidates, slices.Concat(helper.Observed[:1], bound[1:]))
		}
	}
	candidates = maddr.Best(candidates, maxDialBackAddrs)
	ctx, cancel := context.WithTimeout(ctx, 2*surveyTime)
	defer cancel()
	var reply pb.DialBack
	err := callProto(ctx, n.place.dialBack, helper.Peer(), &pb.DialBack{Addrs: maddr.EncodeAll(candidates)}, &reply)
	return ma.FilterAddrs(maddr.DecodeAll(reply.Addrs), func(a ma.Multiaddr) bool { return ma.Contains(candidates, a) }), err
}

func (n *Network) answerDialBack(ctx context.Context, from peer.ID, msg []byte) ([]byte, error) {
	var request pb.DialBack
	l, ok := n.links.Get(from)
	if !ok || l.Relayed() || n.policy.LoopbackOnly || proto.Unmarshal(msg, &request) != nil {
		return nil, api.Errorf(api.ErrInvalid, "a dial-back needs a direct connection")
	}
	select {
	case n.place.helping <- struct{}{}:
		defer func() { <-n.place.helping }()
	default:
		return nil, api.Errorf(api.ErrUnavailable, "too many dial-backs at once")
	}
	ctx, cancel := context.WithTimeout(ctx, surveyTime)
	defer cancel()
	// Only the asker's own address is dialled, so nobody else can be made a target.
	addrs := ma.FilterAddrs(maddr.DecodeAll(request.Addrs), func(a ma.Multiaddr) bool {
		return maddr.IP(a).IsValid() && maddr.IP(a) == maddr.IP(l.Conn.RemoteMultiaddr()) && !maddr.IsRelayed(a)
	})
	addrs = addrs[:min(len(addrs), maxDialBackAddrs)]
	var dialling sync.WaitGroup
	for i, addr := range addrs {
		dialling.Go(func() {
			if !answersStrangers(ctx, n.cfg.Wire, from, addr) {
				addrs[i] = nil
			}
		})
	}
	dialling.Wait()
	return proto.Marshal(&pb.DialBack{Addrs: maddr.EncodeAll(maddr.Best(addrs, maxDialBackAddrs))})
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

func callProto(ctx context.Context, s *rpc.Service, to peer.ID, request, reply proto.Message) error {
	msg, err := proto.Marshal(request)
	if err != nil {
		return err
	}
	if msg, err = s.Call(ctx, to, msg); err != nil {
		return err
	}
	return proto.Unmarshal(msg, reply)
}
