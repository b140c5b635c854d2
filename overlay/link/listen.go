package link

import (
	"errors"
	"fmt"
	"slices"

	"github.com/libp2p/go-libp2p/p2p/net/swarm"
	ma "github.com/multiformats/go-multiaddr"

	"example.com/kith/api"
	"example.com/kith/internal/errno"
	"example.com/kith/overlay/internal/maddr"
)

// defaultPort is tried first when no listen address is given, so that a
// firewall rule can be written in advance.
const defaultPort = 4747

var defaultListen = []ma.Multiaddr{
	ma.StringCast("/ip4/0.0.0.0/tcp/0"),
	ma.StringCast("/ip4/0.0.0.0/udp/0/quic-v1"),
	ma.StringCast("/ip6/::/tcp/0"),
	ma.StringCast("/ip6/::/udp/0/quic-v1"),
}

// Listen binds addrs, or the default ones if there are none. The book remembers the ports.
func Listen(s *swarm.Swarm, book *Book, addrs []ma.Multiaddr) error {
	if len(addrs) == 0 {
		return listenByDefault(s, book)
	}
	// Fixed ports go first, lest a remembered one take their place.
	addrs = ma.Unique(slices.Clone(addrs))
	slices.SortStableFunc(addrs, func(a, b ma.Multiaddr) int { return maddr.Port(b) - maddr.Port(a) })
	for _, addr := range addrs {
		if err := bind(s, book, addr, 0); err != nil {
			return explainBind(addr, err)
		}
	}
	return nil
}

func listenByDefault(s *swarm.Swarm, book *Book) error {
	for _, addr := range defaultListen {
		// Many machines have no IPv6.
		if err := bind(s, book, addr, defaultPort); err != nil && !maddr.Has(addr, ma.P_IP6) {
			return explainBind(addr, err)
		}
	}
	return nil
}

// bind listens on addr. If its port is 0, bind prefers the port of the last
// run, where the others will look for this peer, and then the preferred one.
func bind(s *swarm.Swarm, book *Book, addr ma.Multiaddr, preferred int) (err error) {
	if maddr.Port(addr) != 0 {
		return s.AddListenAddr(addr)
	}
	before := s.ListenAddresses()
	for _, port := range []int{book.lastPort(addr), preferred} {
		if port != 0 && s.AddListenAddr(maddr.WithPort(addr, port)) == nil {
			book.notePort(addr, port)
			return nil
		}
	}
	if err := s.AddListenAddr(addr); err != nil {
		return err
	}
	for _, bound := range s.ListenAddresses() {
		if !ma.Contains(before, bound) {
			book.notePort(addr, maddr.Port(bound))
		}
	}
	return nil
}

func explainBind(addr ma.Multiaddr, err error) error {
	switch {
	case errno.IsAddressInUse(err):
		return fmt.Errorf("cannot listen on %s: port %d is already in use; stop what holds it, or choose another with --listen", addr, maddr.Port(addr))
	case errors.Is(err, swarm.ErrNoTransport):
		return api.Errorf(api.ErrInvalid, "cannot listen on %s; give --listen as /ip4/IP/tcp/PORT, /ip4/IP/udp/PORT/quic-v1 or /ip4/IP/tcp/PORT/ws", addr)
	}
	return fmt.Errorf("cannot listen on %s; choose another address with --listen: %w", addr, err)
}
