package overlay

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/libp2p/go-libp2p/core/network"
	"github.com/libp2p/go-libp2p/core/peer"
	"github.com/libp2p/go-libp2p/core/peerstore"
	"github.com/libp2p/go-libp2p/p2p/net/swarm"
	ma "github.com/multiformats/go-multiaddr"

	"example.com/kith/api"
	"example.com/kith/overlay/rpc"
)

const dialTimeout = 5 * time.Second

// Connect makes sure that there is a connection to a member.
func (n *Network) Connect(ctx context.Context, id peer.ID) error {
	if id == n.ID() {
		return nil
	}
	if _, err := n.connect(ctx, id); err != nil {
		return api.Errorf(api.ErrUnavailable, "cannot reach %s: %w", id, err)
	}
	return nil
}

// connect returns a link to id. Callers share one dial.
func (n *Network) connect(ctx context.Context, id peer.ID) (*link, error) {
	if l, ok := n.links.get(id); ok {
		return l, nil
	}
	flight, err := n.startDial(id)
	if err != nil {
		return nil, err
	}
	select {
	case <-flight:
	case <-ctx.Done():
		return nil, ctx.Err()
	}
	if l, ok := n.links.get(id); ok {
		return l, nil
	}
	if err := n.dials.state(id).err; err != nil {
		return nil, err
	}
	return nil, errHungUp
}

func (n *Network) startDial(id peer.ID) (<-chan struct{}, error) {
	switch {
	case n.IsRevoked(id):
		return nil, errors.New("it was revoked")
	case !n.self.isMember():
		return nil, errors.New("this peer has not joined a network")
	}
	flight, mine, err := n.dials.begin(id)
	if mine != nil && !n.workers.Go(func() { n.runDial(id, mine) }) {
		n.dials.end(mine, rpc.ErrClosed)
	}
	return flight, err
}

func (n *Network) runDial(id peer.ID, state *dialState) {
	err := n.dialMember(id)
	if errors.Is(err, swarm.ErrNoAddresses) && n.lookUp(id) {
		err = n.dialMember(id)
	}
	if errors.As(err, new(refusalError)) && n.dials.state(id).failures == 0 {
		n.log.Warn("a peer and this one do not accept each other", "peer", id, "error", err)
	}
	// In a small network, news of a member's move comes unasked.
	if n.dials.end(state, err) && len(n.Known()) > meshSize && n.lookUp(id) {
		n.dials.hasten(id)
	}
}

// dialMember dials id and waits for the hello.
func (n *Network) dialMember(id peer.ID) error {
	known, _ := n.book.get(id)
	n.host.Peerstore().AddAddrs(id, append(known.addrs(), n.policy.allowed(id)...), peerstore.TempAddrTTL)
	c, err := n.dialOnce(n.ctx, id)
	if err != nil {
		return err
	}
	if s := n.links.pending(c); s != nil {
		<-s.settled // within helloTime
		return s.refusal
	}
	return nil
}

// dialOnce returns a connection to id, on which nobody may have been admitted yet.
func (n *Network) dialOnce(ctx context.Context, id peer.ID) (network.Conn, error) {
	ctx, cancel := context.WithTimeout(ctx, dialTimeout+relayDelay)
	defer cancel()
	// A closed port says nothing about a path through a relay.
	if !slices.ContainsFunc(n.host.Peerstore().Addrs(id), isRelayed) {
		var done func()
		ctx, done = n.dials.watchRefusals(ctx, id)
		defer done()
	}
	n.swarm.Backoff().Clear(id)
	c, err := n.swarm.DialPeer(ctx, id)
	if err != nil {
		return nil, explainDial(ctx, err)
	}
	return c, nil
}

// explainDial shortens libp2p's list of errors, one for each address, to a line.
func explainDial(ctx context.Context, err error) error {
	var all *swarm.DialError
	switch {
	case errors.Is(context.Cause(ctx), errRefused):
		return errRefused
	case errors.Is(err, context.DeadlineExceeded):
		return errors.New("no answer at any of its addresses")
	case !errors.As(err, &all):
		return err
	}
	for _, e := range all.DialErrors {
		if !errors.Is(e.Cause, swarm.ErrGaterDisallowedConnection) && !errors.Is(e.Cause, swarm.ErrDialToSelf) {
			return fmt.Errorf("%s: %s", e.Address, printable(e.Cause.Error()))
		}
	}
	if len(all.DialErrors) > 0 {
		return errOutOfBounds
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
func (n *Network) rankAddrs(addrs []ma.Multiaddr) []network.AddrDelay {
	ranked := make([]network.AddrDelay, len(addrs))
	for i, addr := range addrs {
		ranked[i].Addr = addr
		switch {
		case isRelayed(addr) && n.Connected(relayOf(addr)):
			ranked[i].Delay = relayDelay
		case isRelayed(addr):
			// libp2p tries one relay at a time, so a dead one must not go first.
			ranked[i].Delay = 2 * relayDelay
		case transportOf(addr) != "tcp":
			ranked[i].Delay = fallbackDelay
		case !isLocal(addr) && ipOf(addr).Is6():
			// Only a connection over IPv4 tells a peer which site it is at.
			ranked[i].Delay = fallbackDelay / 3
		case !isLocal(addr) && slices.ContainsFunc(addrs, isLocal):
			ranked[i].Delay = fallbackDelay / 10
		}
	}
	return ranked
}

// noteRefusal keeps, for diagnosis, why a known member was turned away.
// Strangers are not noted: they could fill the log.
func (n *Network) noteRefusal(id peer.ID, err error) {
	if _, known := n.book.get(id); !known {
		n.log.Debug("refused a peer", "peer", id, "error", err)
		return
	}
	if _, mine, _ := n.dials.begin(id); mine != nil {
		if n.dials.state(id).failures == 0 {
			n.log.Warn("refused a peer", "peer", id, "error", err)
		}
		n.dials.end(mine, refusalError{err})
	}
}
