package link

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"slices"
	"sync/atomic"
	"time"

	"github.com/libp2p/go-libp2p"
	"github.com/libp2p/go-libp2p/core/host"
	"github.com/libp2p/go-libp2p/core/network"
	"github.com/libp2p/go-libp2p/core/peer"
	"github.com/libp2p/go-libp2p/core/peerstore"
	"github.com/libp2p/go-libp2p/p2p/net/swarm"
	ma "github.com/multiformats/go-multiaddr"

	"example.com/kith/internal/platform"
	"example.com/kith/internal/run"
	"example.com/kith/overlay/internal/maddr"
)

// DialTimeout bounds the wait for an answer at one address.
const DialTimeout = 5 * time.Second

// ErrClosed is the error of work that this peer's shutdown has ended.
var ErrClosed = errors.New("the peer is shutting down")

// ErrHungUp is why a connection is removed when nothing else is known.
var ErrHungUp = errors.New("the connection closed before the hello ended")

// RefusalError is a hello that ended with a reason, given by either side.
type RefusalError struct{ Reason error }

func (e RefusalError) Error() string { return e.Reason.Error() }

func (e RefusalError) Unwrap() error { return e.Reason }

// DialerConfig is what a Dialer uses.
type DialerConfig struct {
	Workers *run.Group
	Logger  *slog.Logger
	Wire    platform.Wire
	Links   *Table
	Book    *Book
	Policy  *Policy
	// MayDial returns why a peer is not to be dialled, or nil.
	MayDial func(peer.ID) error
	// LookUp searches for a member's addresses, and reports whether it has added any that the host lacked.
	LookUp func(peer.ID) bool
}

// Dialer connects to members. It makes one dial of a member at a time, and backs off after failures.
type Dialer struct {
	cfg     DialerConfig
	host    host.Host
	backoff *backoff
	wake    chan struct{}
	// yielding has, for FillMesh, since when each protected member has been missing.
	yielding map[peer.ID]time.Time
	// first are the members that FillMesh begins with.
	first atomic.Pointer[[]peer.ID]
}

// NewDialer returns a dialer, which needs SetHost with a host that was built with its HostOptions.
func NewDialer(cfg DialerConfig) *Dialer {
	return &Dialer{cfg: cfg, backoff: newBackoff(), wake: make(chan struct{}, 1)}
}

// HostOptions gives a host its transports, and says which addresses it dials and in what order.
func (d *Dialer) HostOptions() libp2p.Option {
	return libp2p.ChainOptions(
		libp2p.ConnectionGater(gater{d.cfg.Policy}),
		libp2p.MultiaddrResolver(d.cfg.Policy.resolver()),
		libp2p.Transport(d.newTCPTransport),
		otherTransports(d.cfg.Wire, d.backoff),
		libp2p.SwarmOpts(swarm.WithDialRanker(d.rankAddrs), swarm.WithDialTimeout(handshakeTimeout), swarm.WithDialTimeoutLocal(handshakeTimeout)),
	)
}

// SetHost comes before the first dial.
func (d *Dialer) SetHost(h host.Host) { d.host = h }

// Hasten lets id be dialled at once, as there is news of it.
func (d *Dialer) Hasten(id peer.ID) { d.backoff.hasten(id) }

// Forget wipes the history of dialling id, and releases those who wait for a
// dial: a connection may have come from the other side.
func (d *Dialer) Forget(id peer.ID) { d.backoff.forget(id) }

// LastError returns why the last dial of id failed, unless it has been connected since.
func (d *Dialer) LastError(id peer.ID) error { return d.backoff.state(id).err }

// Connected is Table.Connected.
func (d *Dialer) Connected(id peer.ID) bool { return d.cfg.Links.Connected(id) }

// Conn is Connect as package rpc needs it. superseded is closed once there is a better connection.
func (d *Dialer) Conn(ctx context.Context, id peer.ID) (_ network.Conn, superseded <-chan struct{}, _ error) {
	l, err := d.Connect(ctx, id)
	if err != nil {
		return nil, nil, err
	}
	return l.Conn, d.cfg.Links.supersession(l), nil
}

// Connect returns a link to id. Callers share one dial.
func (d *Dialer) Connect(ctx context.Context, id peer.ID) (*Link, error) {
	if l, err := d.cfg.Links.use(ctx, id); l != nil || err != nil {
		return l, err
	}
	flight, err := d.startDial(id)
	if err != nil {
		return nil, err
	}
	select {
	case <-flight:
	case <-ctx.Done():
		return nil, ctx.Err()
	}
	if l, err := d.cfg.Links.use(ctx, id); l != nil || err != nil {
		return l, err
	}
	if err := d.backoff.state(id).err; err != nil {
		return nil, err
	}
	return nil, ErrHungUp
}

func (d *Dialer) startDial(id peer.ID) (<-chan struct{}, error) {
	if err := d.cfg.MayDial(id); err != nil {
		return nil, err
	}
	flight, mine, err := d.backoff.begin(id)
	if mine == nil {
		return flight, err
	}
	if started := d.cfg.Workers.Go(func() { d.runDial(id, mine) }); !started {
		d.backoff.end(mine, ErrClosed)
	}
	return flight, nil
}

func (d *Dialer) runDial(id peer.ID, state *dialState) {
	err := d.dialMember(id)
	if errors.Is(err, swarm.ErrNoAddresses) && d.cfg.LookUp(id) {
		err = d.dialMember(id)
	}
	if errors.As(err, new(RefusalError)) && d.backoff.state(id).failures == 0 {
		d.cfg.Logger.Warn("a peer and this one do not accept each other", "peer", id, "error", err)
	}
	search := d.backoff.end(state, err)
	if search && d.cfg.LookUp(id) {
		d.backoff.hasten(id)
		d.Seek(id)
	}
}

// dialMember dials id and waits for the hello.
func (d *Dialer) dialMember(id peer.ID) error {
	d.recallAddrs(id)
	// libp2p dials a relay that is not connected by itself, and the circuit names only one of its addresses.
	relays := d.unconnectedRelays(id)
	for _, relay := range relays {
		d.recallAddrs(relay)
		d.host.Network().(*swarm.Swarm).Backoff().Clear(relay)
	}
	c, err := d.DialOnce(d.cfg.Workers.Context(), id)
	if err != nil {
		// A silent relay may have used up the time. Those that answer now go first in the next dial.
		for _, relay := range relays {
			d.Seek(relay)
		}
		return err
	}
	if s := d.cfg.Links.pending(c); s != nil {
		<-s.settled // the table closes a stranger's connection in time
		return s.refusal
	}
	if d.Connected(id) {
		return nil
	}
	return d.backoff.state(id).helloErr // the hello ended before the dial returned
}

// unconnectedRelays returns those of a member's relays that would have to be dialled.
func (d *Dialer) unconnectedRelays(id peer.ID) (relays []peer.ID) {
	for _, addr := range d.host.Peerstore().Addrs(id) {
		relay := maddr.Relay(addr)
		if _, known := d.cfg.Book.Get(relay); known && !d.Connected(relay) {
			relays = append(relays, relay)
		}
	}
	return relays
}

// recallAddrs gives the host a member's addresses, which it forgets soon after a connection.
func (d *Dialer) recallAddrs(id peer.ID) {
	known, _ := d.cfg.Book.Get(id)
	d.host.Peerstore().AddAddrs(id, append(known.Addrs(), d.cfg.Policy.allowed(id)...), peerstore.TempAddrTTL)
}

// HelloFailed closes a connection that this peer opened, and fails the dial that waits for it.
func (d *Dialer) HelloFailed(c network.Conn, why error) {
	d.backoff.noteHello(c.RemotePeer(), why)
	d.cfg.Links.Remove(c, why)
	_ = c.Close()
}

// DialOnce returns a connection to id, on which nobody may have been admitted yet.
func (d *Dialer) DialOnce(ctx context.Context, id peer.ID) (network.Conn, error) {
	known, _ := d.cfg.Book.Get(id)
	ctx, done := d.backoff.beginAttempt(ctx, id, attemptRules{
		// A closed port says nothing about a path through a relay.
		refusalEnds: !slices.ContainsFunc(d.host.Peerstore().Addrs(id), maddr.IsRelayed),
		patient:     !d.cfg.Book.Small() && !known.overQUIC,
	})
	defer done()
	d.host.Network().(*swarm.Swarm).Backoff().Clear(id)
	c, err := d.host.Network().DialPeer(ctx, id)
	if err != nil {
		return nil, explainDial(ctx, err)
	}
	return c, nil
}

// explainDial shortens libp2p's list of errors, one for each address, to a line.
func explainDial(ctx context.Context, err error) error {
	var all *swarm.DialError
	switch {
	case errors.Is(context.Cause(ctx), ErrRefused):
		return ErrRefused
	case errors.Is(err, context.DeadlineExceeded), errors.Is(context.Cause(ctx), context.DeadlineExceeded):
		return errors.New("no answer at any of its addresses")
	case !errors.As(err, &all):
		return err
	}
	for _, e := range all.DialErrors {
		if !errors.Is(e.Cause, swarm.ErrGaterDisallowedConnection) && !errors.Is(e.Cause, swarm.ErrDialToSelf) {
			return fmt.Errorf("%s: %s", e.Address, Printable(e.Cause.Error()))
		}
	}
	if len(all.DialErrors) > 0 {
		return ErrOutOfBounds
	}
	return all.Cause
}

// How long each kind of address waits for the kinds before it, unless they fail first.
const (
	fallbackDelay = 300 * time.Millisecond
	relayDelay    = 600 * time.Millisecond
)

// rankAddrs prefers TCP: it is faster than QUIC here, and when a process dies
// its kernel closes the connection, where QUIC needs a timeout.
func (d *Dialer) rankAddrs(addrs []ma.Multiaddr) []network.AddrDelay {
	ranked := make([]network.AddrDelay, len(addrs))
	for i, addr := range addrs {
		ranked[i].Addr = addr
		switch {
		case maddr.IsRelayed(addr) && d.Connected(maddr.Relay(addr)):
			ranked[i].Delay = relayDelay
		case maddr.IsRelayed(addr):
			// libp2p tries one relay at a time, so a dead one must not go first.
			ranked[i].Delay = 2 * relayDelay
		case maddr.Transport(addr) != "tcp":
			ranked[i].Delay = fallbackDelay
		case !maddr.IsLocal(addr) && maddr.IP(addr).Is6():
			// Only a connection over IPv4 tells a peer which site it is at.
			ranked[i].Delay = fallbackDelay / 3
		case !maddr.IsLocal(addr) && slices.ContainsFunc(addrs, maddr.IsLocal):
			ranked[i].Delay = fallbackDelay / 10
		}
	}
	return ranked
}

// NoteRefusal keeps, for diagnosis, why a known member was turned away.
// Strangers are not noted: they could fill the log.
func (d *Dialer) NoteRefusal(id peer.ID, err error) {
	if _, known := d.cfg.Book.Get(id); !known {
		d.cfg.Logger.Debug("refused a peer", "peer", id, "error", err)
		return
	}
	if _, mine, _ := d.backoff.begin(id); mine != nil {
		if d.backoff.state(id).failures == 0 {
			d.cfg.Logger.Warn("refused a peer", "peer", id, "error", err)
		}
		d.backoff.end(mine, RefusalError{Reason: err})
	}
}
