package overlay

import (
	"fmt"
	"slices"
	"time"

	"github.com/libp2p/go-libp2p"
	"github.com/libp2p/go-libp2p/core/network"
	"github.com/libp2p/go-libp2p/core/peer"
	"github.com/libp2p/go-libp2p/p2p/net/connmgr"
	"github.com/libp2p/go-libp2p/p2p/net/swarm"
	"github.com/libp2p/go-libp2p/p2p/security/noise"
	libp2ptls "github.com/libp2p/go-libp2p/p2p/security/tls"
	ma "github.com/multiformats/go-multiaddr"

	"example.com/kith/overlay/admission"
	"example.com/kith/overlay/internal/maddr"
	"example.com/kith/overlay/link"
)

// Idle connections are closed in good order. Past manyConnections, others that are
// not protected are cut until fewConnections remain.
const (
	fewConnections  = 2048
	manyConnections = 3072
)

func (n *Network) buildHost() error {
	options, err := n.hostOptions()
	if err != nil {
		return err
	}
	if n.host, err = libp2p.New(options...); err != nil {
		return err
	}
	n.swarm = n.host.Network().(*swarm.Swarm)
	n.dialer.SetHost(n.host)
	return nil
}

func (n *Network) watchHost() {
	n.swarm.Notify(&network.NotifyBundle{
		ConnectedF: func(_ network.Network, c network.Conn) { n.greeter.Opened(c) },
		DisconnectedF: func(_ network.Network, c network.Conn) {
			n.links.Remove(c, link.ErrHungUp)
			n.greeter.Closed(c)
		},
		ListenCloseF: func(_ network.Network, addr ma.Multiaddr) {
			if n.ctx.Err() == nil && n.cfg.Fail != nil {
				n.cfg.Fail(fmt.Errorf("the listener on %s has stopped", addr))
			}
		},
	})
}

func (n *Network) hostOptions() ([]libp2p.Option, error) {
	limits, err := link.NewResourceManager(n.cfg.Wire)
	if err != nil {
		return nil, err
	}
	trimmer, err := connmgr.NewConnManager(fewConnections, manyConnections, connmgr.WithGracePeriod(30*time.Second))
	if err != nil {
		return nil, err
	}
	options := []libp2p.Option{
		libp2p.Identity(n.self.Key()),
		libp2p.UserAgent("kith/" + admission.SoftwareVersion()),
		libp2p.NoListenAddrs,
		libp2p.EnableRelay(),
		libp2p.AddrsFactory(n.advertise),
		n.dialer.HostOptions(),
		libp2p.Security(libp2ptls.ID, libp2ptls.New),
		libp2p.Security(noise.ID, noise.New),
		libp2p.ResourceManager(admission.NewGate(limits, n.links, n.guests)),
		libp2p.ConnectionManager(trimmer),
		libp2p.DisableMetrics(),
		libp2p.DisableIdentifyAddressDiscovery(),
		// In a small network, a few dead members look like a broken UDP or IPv6.
		libp2p.UDPBlackHoleSuccessCounter(nil),
		libp2p.IPv6BlackHoleSuccessCounter(nil),
	}
	if n.cfg.PortMapping && !n.policy.LoopbackOnly {
		options = append(options, libp2p.NATPortMap())
	}
	return options, nil
}

// advertise turns the addresses that libp2p knows of into those that members are told.
func (n *Network) advertise(bound []ma.Multiaddr) []ma.Multiaddr {
	usable := ma.FilterAddrs(bound, func(a ma.Multiaddr) bool { return !maddr.IP(a).IsLinkLocalUnicast() })
	return maddr.Best(slices.Concat(n.cfg.Announce, n.reachability.Addrs(), usable), maddr.MaxAddrs)
}

func (n *Network) hasConn(id peer.ID) bool {
	return slices.ContainsFunc(n.swarm.ConnsToPeer(id), func(c network.Conn) bool { return !c.IsClosed() })
}
