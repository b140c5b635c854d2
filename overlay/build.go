package overlay

import (
	"errors"

	"github.com/libp2p/go-libp2p/core/peer"

	"example.com/kith/overlay/admission"
	"example.com/kith/overlay/link"
	"example.com/kith/overlay/nat"
	"example.com/kith/overlay/rpc"
)

// maxCircuits bounds the circuits that one member has through this peer.
const maxCircuits = 192

// build makes the parts, from the bottom up. It listens last, so that the first
// connection finds every handler in place.
func (n *Network) build() (err error) {
	n.buildLinks()
	if err := n.buildHost(); err != nil {
		return err
	}
	n.Endpoint = rpc.NewEndpoint(n.workers, n.host, n.dialer)
	news := n.Channel("overlay.news", rpc.ChannelConfig{
		MaxMessage: admission.MaxNews, QueueBytes: 8 * admission.MaxNews, Receive: rpc.Receive(n.mesh.receiveNews),
	})
	revocations := n.buildAdmission(news)
	if err := n.buildNAT(); err != nil {
		return err
	}
	n.mesh = mesh{
		self: n.self, log: n.log, host: n.host, news: news, links: n.links, book: n.book, dialer: n.dialer,
		reachability: &n.reachability, relays: n.relays, upgrader: n.upgrader, revocations: revocations, events: &n.events,
		closer: newCloser(n.workers, n.ID(), n.Endpoint, n.links, n.dialer.Wanted),
	}
	if n.DHT, err = newDHT(n.host, n.dialer, n.book, n.NetworkID(), n.self.IsRevoked); err != nil {
		return err
	}
	if n.PubSub, err = newPubSub(n.workers, n.host, n.self.IsRevoked); err != nil {
		return err
	}
	n.Watch(func(e Event) {
		if e.Kind == AddrsChanged {
			n.provideAgain(addressKey(n.ID()))
		}
	})
	n.watchHost()
	return link.Listen(n.swarm, n.book, n.cfg.Listen)
}

func (n *Network) buildLinks() {
	n.links = link.NewTable(n.workers, n.hasConn, n.linkChanged)
	n.guests = admission.NewGuests()
	n.policy = link.NewPolicy(n.ID(), n.cfg.Listen, n.cfg.Wire, n.book)
	n.dialer = link.NewDialer(link.DialerConfig{
		Workers: n.workers, Logger: n.log, Wire: n.cfg.Wire, Links: n.links, Book: n.book, Policy: n.policy,
		MayDial: n.mayDial, LookUp: func(id peer.ID) bool { return n.lookUp(n.ctx, id) },
	})
}

func (n *Network) linkChanged(id peer.ID, connected bool) {
	if connected {
		n.emit(Event{Kind: Connected, Peer: id})
		return
	}
	n.relays.SetClient(id, false)
	n.dialer.Wake()
	if n.ctx.Err() == nil {
		n.emit(Event{Kind: Disconnected, Peer: id})
	}
}

func (n *Network) mayDial(id peer.ID) error {
	switch {
	case n.IsRevoked(id):
		return errors.New("it was revoked")
	case !n.self.IsMember():
		return errors.New("this peer has not joined a network")
	}
	return nil
}

func (n *Network) buildAdmission(news *rpc.Channel) *admission.Revocations {
	cfg := admission.Config{
		Self: n.self, Workers: n.workers, Logger: n.log, Clock: n.cfg.Clock, Wire: n.cfg.Wire,
		Host: n.host, Endpoint: n.Endpoint, Links: n.links, Book: n.book, Policy: n.policy, Dialer: n.dialer, News: news, Guests: n.guests,
	}
	revocations := admission.NewRevocations(cfg, func(id peer.ID) {
		n.Forget(id)
		n.emit(Event{Kind: Revoked, Peer: id})
	})
	n.duplicates = admission.NewDuplicates(cfg, func(id peer.ID, detail string) {
		n.emit(Event{Kind: Duplicated, Peer: id, Detail: detail})
	})
	n.greeter = admission.NewGreeter(cfg, revocations, n.duplicates, func(id peer.ID) {
		n.mesh.introduce(id)
		n.relays.Wake()
		n.detector.Wake()
		n.upgrader.Wake()
		n.dialer.Wake()
	})
	n.joiner = admission.NewJoiner(cfg, n.greeter, n.bootstrap)
	n.Admin = admission.NewAdmin(cfg, revocations, n.mesh.contacts)
	n.Leaver = admission.NewLeaver(cfg, n.Admin)
	n.Roles = admission.NewRoles(cfg, n.Admin, n.Leaver)
	n.upkeep = admission.NewGuestUpkeep(cfg, n.Admin)
	admission.ServeJoins(cfg, n.Admin)
	return revocations
}

func (n *Network) buildNAT() (err error) {
	cfg := nat.Config{
		Workers: n.workers, Logger: n.log, Clock: n.cfg.Clock, Wire: n.cfg.Wire, LoopbackOnly: n.policy.LoopbackOnly,
		Host: n.host, Endpoint: n.Endpoint, Links: n.links, Book: n.book, Dialer: n.dialer, Reachability: &n.reachability,
	}
	n.detector = nat.NewDetector(cfg)
	n.upgrader = nat.NewUpgrader(cfg, n.detector)
	if n.relays, err = nat.NewRelays(cfg, maxCircuits); err != nil {
		return err
	}
	n.Diagnoser = nat.NewDiagnoser(cfg, n.detector, n.relays, Version(), n.duplicates.All)
	return nil
}
