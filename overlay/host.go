package overlay

import (
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/libp2p/go-libp2p"
	"github.com/libp2p/go-libp2p/core/network"
	"github.com/libp2p/go-libp2p/p2p/net/connmgr"
	"github.com/libp2p/go-libp2p/p2p/net/swarm"
	"github.com/libp2p/go-libp2p/p2p/security/noise"
	libp2ptls "github.com/libp2p/go-libp2p/p2p/security/tls"
	ma "github.com/multiformats/go-multiaddr"

	"example.com/kith/overlay/internal/maddr"
	"example.com/kith/overlay/link"
	"example.com/kith/overlay/nat"
	pb "example.com/kith/overlay/overlaypb"
	"example.com/kith/overlay/rpc"
)

// Past manyConnections, the least useful are closed until fewConnections remain.
const (
	fewConnections  = 64
	manyConnections = 96
)

// startHost builds the libp2p host and what runs on it. It listens last, so
// that the first connection finds every handler in place.
func (n *Network) startHost() error {
	options, err := n.hostOptions()
	if err != nil {
		return err
	}
	if n.host, err = libp2p.New(options...); err != nil {
		return err
	}
	n.swarm = n.host.Network().(*swarm.Swarm)
	n.dialer.SetHost(n.host)
	n.swarm.Notify(&network.NotifyBundle{
		ConnectedF:    func(_ network.Network, c network.Conn) { n.opened(c) },
		DisconnectedF: func(_ network.Network, c network.Conn) { n.links.Remove(c, link.ErrHungUp) },
		ListenCloseF: func(_ network.Network, addr ma.Multiaddr) {
			if n.ctx.Err() == nil && n.cfg.Fail != nil {
				n.cfg.Fail(fmt.Errorf("the listener on %s has stopped", addr))
			}
		},
	})
	n.Endpoint = rpc.NewEndpoint(n.workers, n.host, n.dialer)
	n.Handle(helloProtocol, n.answerHello)
	n.Handle(joinProtocol, n.answerJoin)
	n.ServeProbes(n.cfg.Clock, func(p *pb.Probe) { n.heardOfTwin(p.Twins) })
	n.Handle(leaveProtocol, n.answerLeave)
	n.news = n.Channel("overlay.news", rpc.ChannelConfig{MaxMessage: maxNews, QueueBytes: 8 * maxNews, Receive: n.receiveNews})
	n.redeem = n.Service("overlay.redeem", maxNews, n.answerRedeem)
	if err := n.startNAT(); err != nil {
		return err
	}
	if err := n.startDHT(); err != nil {
		return err
	}
	if err := n.startPubsub(); err != nil {
		return err
	}
	return link.Listen(n.swarm, n.book, n.cfg.Listen)
}

func (n *Network) startNAT() (err error) {
	cfg := nat.Config{
		Workers: n.workers, Logger: n.log, Clock: n.cfg.Clock, Wire: n.cfg.Wire, LoopbackOnly: n.policy.LoopbackOnly,
		Host: n.host, Endpoint: n.Endpoint, Links: n.links, Book: n.book, Dialer: n.dialer, Reachability: &n.reachability,
	}
	n.detector = nat.NewDetector(cfg)
	n.upgrader = nat.NewUpgrader(cfg, n.detector)
	if n.relays, err = nat.NewRelays(cfg, 2*manyConnections); err != nil {
		return err
	}
	n.Diagnoser = nat.NewDiagnoser(cfg, n.detector, n.relays, softwareVersion(), func() []string { return slices.Sorted(maps.Values(n.allTwins())) })
	return nil
}

func (n *Network) hostOptions() ([]libp2p.Option, error) {
	limits, err := link.NewResourceManager(n.cfg.Wire)
	if err != nil {
		return nil, err
	}
	n.gate = newGate(limits, n.links)
	trimmer, err := connmgr.NewConnManager(fewConnections, manyConnections, connmgr.WithGracePeriod(30*time.Second))
	if err != nil {
		return nil, err
	}
	options := []libp2p.Option{
		libp2p.Identity(n.self.key),
		libp2p.UserAgent("kith/" + softwareVersion()),
		libp2p.NoListenAddrs,
		libp2p.EnableRelay(),
		libp2p.AddrsFactory(n.advertise),
		n.dialer.HostOptions(),
		libp2p.Security(libp2ptls.ID, libp2ptls.New),
		libp2p.Security(noise.ID, noise.New),
		libp2p.ResourceManager(n.gate),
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
