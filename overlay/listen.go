package overlay

import (
	"errors"
	"fmt"
	"slices"
	"strconv"

	"github.com/libp2p/go-libp2p/p2p/net/swarm"
	ma "github.com/multiformats/go-multiaddr"

	"example.com/kith/api"
	"example.com/kith/internal/errno"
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

func (n *Network) listen() error {
	if len(n.cfg.Listen) == 0 {
		return n.listenByDefault()
	}
	// Fixed ports go first, lest a remembered one take their place.
	addrs := ma.Unique(slices.Clone(n.cfg.Listen))
	slices.SortStableFunc(addrs, func(a, b ma.Multiaddr) int { return portOf(b) - portOf(a) })
	for _, addr := range addrs {
		if err := n.bind(addr, 0); err != nil {
			return explainBind(addr, err)
		}
	}
	return nil
}

func (n *Network) listenByDefault() error {
	for _, addr := range defaultListen {
		// Many machines have no IPv6.
		if err := n.bind(addr, defaultPort); err != nil && !has(addr, ma.P_IP6) {
			return explainBind(addr, err)
		}
	}
	return nil
}

// bind listens on addr. If its port is 0, bind prefers the port of the last
// run, where the others will look for this peer, and then the preferred one.
func (n *Network) bind(addr ma.Multiaddr, preferred int) (err error) {
	if portOf(addr) != 0 {
		return n.swarm.AddListenAddr(addr)
	}
	before := n.swarm.ListenAddresses()
	for _, port := range []int{n.book.lastPort(addr), preferred} {
		if port != 0 && n.swarm.AddListenAddr(withPort(addr, port)) == nil {
			n.book.notePort(addr, port)
			return nil
		}
	}
	if err := n.swarm.AddListenAddr(addr); err != nil {
		return err
	}
	for _, bound := range n.swarm.ListenAddresses() {
		if !ma.Contains(before, bound) {
			n.book.notePort(addr, portOf(bound))
		}
	}
	return nil
}

func explainBind(addr ma.Multiaddr, err error) error {
	switch {
	case errno.IsAddressInUse(err):
		return fmt.Errorf("cannot listen on %s: port %d is already in use; stop what holds it, or choose another with --listen", addr, portOf(addr))
	case errors.Is(err, swarm.ErrNoTransport):
		return api.Errorf(api.ErrInvalid, "cannot listen on %s; give --listen as /ip4/IP/tcp/PORT, /ip4/IP/udp/PORT/quic-v1 or /ip4/IP/tcp/PORT/ws", addr)
	}
	return fmt.Errorf("cannot listen on %s; choose another address with --listen: %w", addr, err)
}

func isPort(c ma.Component) bool { return c.Code() == ma.P_TCP || c.Code() == ma.P_UDP }

// portOf returns addr's first TCP or UDP port, or 0.
func portOf(addr ma.Multiaddr) int {
	i := slices.IndexFunc(addr, isPort)
	if i < 0 {
		return 0
	}
	port, _ := strconv.Atoi(addr[i].Value())
	return port
}

func withPort(addr ma.Multiaddr, port int) ma.Multiaddr {
	addr = slices.Clone(addr)
	if i := slices.IndexFunc(addr, isPort); i >= 0 {
		if c, err := ma.NewComponent(addr[i].Protocol().Name, strconv.Itoa(port)); err == nil {
			addr[i] = *c
		}
	}
	return addr
}
