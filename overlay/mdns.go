package overlay

import (
	"github.com/libp2p/go-libp2p/core/peer"
	"github.com/libp2p/go-libp2p/p2p/discovery/mdns"
	ma "github.com/multiformats/go-multiaddr"

	"example.com/kith/overlay/internal/maddr"
	"example.com/kith/overlay/link"
)

// foundPeers takes what mDNS finds, and drops what it has no room for.
type foundPeers chan peer.AddrInfo

func (s foundPeers) HandlePeerFound(info peer.AddrInfo) {
	select {
	case s <- info:
	default:
	}
}

// browseLAN announces this peer by mDNS, and dials the others that do so.
// Anyone may answer, so only addresses in this machine's subnets are tried, one
// peer at a time, and the hello decides as always.
func (n *Network) browseLAN() {
	found := make(foundPeers, 64)
	service := mdns.NewMdnsService(n.host, "_kith-"+n.NetworkID()[:10]+"._udp", found)
	defer service.Close()
	if err := service.Start(); err != nil {
		n.log.Warn("mDNS does not work on this machine", "error", err)
		return
	}
	for {
		select {
		case info := <-found:
			info.Addrs = ma.FilterAddrs(info.Addrs, func(a ma.Multiaddr) bool {
				return link.SubnetsOn(n.cfg.Wire).Contain(maddr.IP(a)) && !maddr.IsRelayed(a)
			})
			n.policy.Allow(info)
			n.dialer.Hasten(info.ID)
			if _, err := n.dialer.Connect(n.ctx, info.ID); err != nil {
				if _, known := n.book.Get(info.ID); !known {
					n.policy.Disallow(info.ID)
					n.dialer.Forget(info.ID)
				}
			}
		case <-n.ctx.Done():
			return
		}
	}
}
