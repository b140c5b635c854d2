package guest

import (
	"context"
	"errors"
	"log/slog"
	"math/rand/v2"
	"slices"
	"sync"
	"time"

	"github.com/libp2p/go-libp2p"
	"github.com/libp2p/go-libp2p/core/host"
	"github.com/libp2p/go-libp2p/core/network"
	"github.com/libp2p/go-libp2p/core/peer"
	"github.com/libp2p/go-libp2p/p2p/security/noise"
	libp2ptls "github.com/libp2p/go-libp2p/p2p/security/tls"
	ma "github.com/multiformats/go-multiaddr"

	"example.com/kith/api"
	"example.com/kith/internal/run"
	"example.com/kith/overlay"
	"example.com/kith/overlay/admission"
	"example.com/kith/overlay/internal/maddr"
	"example.com/kith/overlay/link"
	pb "example.com/kith/overlay/overlaypb"
	"example.com/kith/overlay/rpc"
)

const (
	dialTick = 250 * time.Millisecond
	// parallelDials is how many members are dialled at once. The first to answer, which is the nearest, is used.
	parallelDials = 4
	// maxRemembered bounds the members whose addresses a guest keeps.
	maxRemembered = 4 * maxContacts
)

// NetworkConfig is what a guest's Network uses. Of Listen it takes only whether the
// guest keeps to loopback: nobody dials a guest.
type NetworkConfig struct {
	overlay.Config
	Name string
	// Ended is called when CheckMembership has begun to fail.
	Ended func()
}

// Network is a guest's end of the overlay. It is safe for concurrent use.
type Network struct {
	*Members
	cfg       NetworkConfig
	log       *slog.Logger
	self      *admission.Identity
	bootstrap []peer.AddrInfo
	workers   *run.Group

	host   host.Host
	links  *link.Table
	book   *link.Book
	policy *link.Policy
	dialer *link.Dialer
	joiner *admission.Joiner

	mu    sync.Mutex
	dials map[peer.ID]*dial
}

// dial is the history of dialling one member.
type dial struct {
	running  bool
	failures int
	since    time.Time
	due      time.Time
}

// Open loads the guest's identity, and contacts nobody.
func Open(cfg NetworkConfig) (_ *Network, err error) {
	n := &Network{cfg: cfg, log: cfg.Logger, dials: map[peer.ID]*dial{}}
	for _, addr := range cfg.Bootstrap {
		info, err := maddr.ParsePeer(addr)
		if err != nil {
			return nil, err
		}
		n.bootstrap = append(n.bootstrap, info)
	}
	if n.self, err = admission.LoadIdentity(cfg.Dir, cfg.Token); err != nil {
		return nil, err
	}
	n.workers, _ = run.NewGroup()
	n.Members = &Members{workers: n.workers, log: n.log, briefed: n.briefed}
	n.book = link.NewBook(cfg.Dir, n.ID(), n.self.IsRevoked)
	if err := n.book.Load(); err != nil {
		n.log.Warn("cannot read the remembered members; give --bootstrap", "error", err)
	}
	n.links = link.NewTable(n.workers, func(peer.ID) bool { return false }, func(peer.ID, bool) {})
	n.policy = link.NewPolicy(n.ID(), cfg.Listen, cfg.Wire, n.book)
	n.dialer = link.NewDialer(link.DialerConfig{
		Workers: n.workers, Logger: n.log, Wire: cfg.Wire, Links: n.links, Book: n.book, Policy: n.policy,
		MayDial: func(peer.ID) error { return n.self.CheckMembership() }, LookUp: func(peer.ID) bool { return false },
	})
	if err := n.buildHost(); err != nil {
		return nil, err
	}
	n.joiner = admission.NewGuestJoiner(admission.Config{
		Self: n.self, Workers: n.workers, Logger: n.log, Wire: cfg.Wire, Host: n.host, Links: n.links, Book: n.book, Policy: n.policy, Dialer: n.dialer,
	}, cfg.Name, n.bootstrap)
	return n, nil
}

func (n *Network) buildHost() error {
	limits, err := link.NewResourceManager(n.cfg.Wire)
	if err != nil {
		return err
	}
	n.host, err = libp2p.New(
		libp2p.Identity(n.self.Key()), libp2p.NoListenAddrs, libp2p.EnableRelay(), n.dialer.HostOptions(),
		libp2p.Security(libp2ptls.ID, libp2ptls.New), libp2p.Security(noise.ID, noise.New),
		libp2p.ResourceManager(admission.NewGuestGate(limits, n.links)), libp2p.DisableMetrics(),
		libp2p.UDPBlackHoleSuccessCounter(nil), libp2p.IPv6BlackHoleSuccessCounter(nil),
	)
	if err != nil {
		return err
	}
	n.dialer.SetHost(n.host)
	n.host.Network().Notify(&network.NotifyBundle{
		ConnectedF: func(_ network.Network, c network.Conn) {
			n.links.Arrive(c, silentAfter)
			if n.self.IsMember() {
				n.workers.Go(func() { n.greet(c) })
			}
		},
		DisconnectedF: func(_ network.Network, c network.Conn) {
			n.links.Remove(c, link.ErrHungUp)
			n.closed(c)
		},
	})
	return nil
}

// ServeServices gives serve each stream that a member opens to reach a service. Call it before Join.
func (n *Network) ServeServices(serve func(rpc.Stream) error) {
	n.host.SetStreamHandler(admission.GuestServiceProtocol, func(s network.Stream) {
		if !n.workers.Enter() {
			_ = s.Reset()
			return
		}
		defer n.workers.Leave()
		defer n.keep(s.Conn())()
		if serve(s) != nil {
			_ = s.Reset()
		}
		_ = s.Close()
	})
}

// Join is as for a member. From then on the guest stays connected by itself.
func (n *Network) Join(ctx context.Context) error {
	if err := n.joiner.Join(ctx); err != nil {
		return err
	}
	for _, info := range n.bootstrap {
		n.policy.Allow(info)
		n.book.AddGossiped(info.ID, info.Addrs)
	}
	n.workers.Start(n.run)
	return nil
}

// Close disconnects, and waits for the network's goroutines.
func (n *Network) Close() error {
	n.workers.Stop()
	err := n.host.Close()
	n.workers.Wait()
	return errors.Join(err, n.book.Save())
}

// ID returns the guest's peer ID.
func (n *Network) ID() peer.ID { return n.self.ID() }

// NetworkID returns a short name that all peers of the network share.
func (n *Network) NetworkID() string { return n.self.NetworkID() }

// IsEphemeral reports whether the guest's record goes when it stays away.
func (n *Network) IsEphemeral() bool { return n.self.IsEphemeral() }

// CheckMembership returns why this peer is no longer a guest, or nil if it knows of no reason.
func (n *Network) CheckMembership() error { return n.self.CheckMembership() }

// Leave deletes the guest's record, and gives up its certificate. With force it
// does that even if no member confirms, and recorded is then false.
func (n *Network) Leave(ctx context.Context, force bool) (recorded bool, err error) {
	m, done, err := n.Pick(ctx, nil)
	if err == nil {
		defer done()
		_, err = m.checkIn(ctx, &pb.CheckIn{Leave: true})
	}
	if err != nil && !force {
		return false, api.Errorf(api.ErrUnavailable, "no member has confirmed that this guest leaves: %v; try again, or leave with --force and revoke it on an admin", err)
	}
	return err == nil, n.self.LeaveAsGuest(admission.ErrLeft)
}

func (n *Network) greet(c network.Conn) {
	l, err := n.self.GreetAsGuest(n.workers.Context(), c)
	if err != nil {
		n.dialer.HelloFailed(c, err)
		n.noteFailure(err)
		n.checkEnded()
		return
	}
	n.book.AddLink(l)
	n.links.Admit(l)
	n.dialer.Forget(l.Peer())
	n.add(l)
}

func (n *Network) checkEnded() {
	if err := n.self.CheckMembership(); err != nil {
		n.end(err)
		n.cfg.Ended()
	}
}

// briefed takes in what a member has said.
func (n *Network) briefed(news *pb.News) {
	if err := n.self.Hear(news); err != nil {
		n.log.Warn("cannot save a revocation", "error", err)
	}
	n.checkEnded()
	for _, l := range n.links.Best() {
		if n.self.IsRevoked(l.Peer()) {
			n.links.Close(l.Conn)
		}
	}
	named := map[peer.ID]bool{}
	for _, encoded := range news.GetContacts() {
		if c, ok := link.DecodeContact(encoded); ok {
			n.book.Add(c)
			named[c.ID] = true
		}
	}
	known := n.book.IDs()
	surplus := len(known) - maxRemembered
	for _, id := range known {
		if n.self.IsRevoked(id) || surplus > 0 && !named[id] && !n.links.Connected(id) {
			n.book.Forget(id)
			surplus--
		}
	}
}

// run dials members whenever there are too few good ones.
func (n *Network) run(ctx context.Context) {
	for {
		if direct, relayed := n.wantMore(); direct {
			for _, id := range n.due(relayed) {
				n.workers.Go(func() { n.dial(ctx, id) })
			}
		}
		if err := n.book.Save(); err != nil {
			n.log.Warn("cannot save the remembered members", "error", err)
		}
		if !run.Sleep(ctx, dialTick) {
			return
		}
	}
}

// worthDialling leaves a hidden member alone unless a relayed connection will do. If there is
// no other way to it, it waits until a relay has admitted this guest.
func (n *Network) worthDialling(id peer.ID, relayed bool) bool {
	c, _ := n.book.Get(id)
	if !slices.ContainsFunc(c.Addrs(), maddr.IsRelayed) {
		return true
	}
	return relayed && slices.ContainsFunc(c.Addrs(), func(a ma.Multiaddr) bool { return !maddr.IsRelayed(a) || n.links.Connected(maddr.Relay(a)) })
}

// due returns the members to dial now.
func (n *Network) due(relayed bool) (due []peer.ID) {
	known := n.book.IDs()
	rand.Shuffle(len(known), func(i, j int) { known[i], known[j] = known[j], known[i] })
	n.mu.Lock()
	defer n.mu.Unlock()
	for id, d := range n.dials {
		if !d.running && !slices.Contains(known, id) {
			delete(n.dials, id)
		}
	}
	for _, id := range known {
		if n.dials[id] == nil {
			n.dials[id] = new(dial)
		}
		if d := n.dials[id]; len(due) < parallelDials && !d.running && !time.Now().Before(d.due) && !n.links.Connected(id) && n.worthDialling(id, relayed) {
			d.running, due = true, append(due, id)
		}
	}
	return due
}

func (n *Network) dial(ctx context.Context, id peer.ID) {
	_, err := n.dialer.Connect(ctx, id)
	n.mu.Lock()
	defer n.mu.Unlock()
	if err == nil {
		n.dials[id] = &dial{due: time.Now().Add(checkInPause)}
		return
	}
	n.noteFailure(err)
	d := n.dials[id]
	if d.failures++; d.failures == 1 {
		d.since = time.Now()
	}
	d.running, d.due = false, time.Now().Add(link.RedialPause(d.failures, time.Since(d.since)))
}
