// Package maddr classifies, ranks and encodes multiaddresses.
package maddr

import (
	"net/netip"
	"slices"
	"strconv"

	"github.com/libp2p/go-libp2p/core/host"
	"github.com/libp2p/go-libp2p/core/peer"
	ma "github.com/multiformats/go-multiaddr"

	"example.com/kith/api"
)

// Bounds on what is kept of one member's addresses.
const (
	MaxAddrs     = 24
	maxAddrBytes = 512
	MaxSiteIPs   = 4
)

var carrierNAT = netip.MustParsePrefix("100.64.0.0/10")

// Has reports whether addr has a component of that protocol.
func Has(addr ma.Multiaddr, code int) bool {
	return slices.ContainsFunc(addr, func(c ma.Component) bool { return c.Code() == code })
}

// IsRelayed reports whether addr leads through a relay.
func IsRelayed(addr ma.Multiaddr) bool { return Has(addr, ma.P_CIRCUIT) }

// IsQUIC reports whether addr is dialled with QUIC.
func IsQUIC(addr ma.Multiaddr) bool { return Has(addr, ma.P_QUIC_V1) }

func isWebSocket(addr ma.Multiaddr) bool { return Has(addr, ma.P_WS) || Has(addr, ma.P_WSS) }

// Relay returns the relay that addr leads through, or "".
func Relay(addr ma.Multiaddr) peer.ID {
	i := slices.IndexFunc(addr, func(c ma.Component) bool { return c.Code() == ma.P_CIRCUIT })
	if i < 1 || addr[i-1].Code() != ma.P_P2P {
		return ""
	}
	return peer.ID(addr[i-1].RawValue())
}

// IP returns the IP address that addr begins with, or the invalid one.
func IP(addr ma.Multiaddr) netip.Addr {
	if len(addr) > 1 && addr[0].Code() == ma.P_IP6ZONE {
		addr = addr[1:]
	}
	if len(addr) == 0 || (addr[0].Code() != ma.P_IP4 && addr[0].Code() != ma.P_IP6) {
		return netip.Addr{}
	}
	ip, _ := netip.AddrFromSlice(addr[0].RawValue())
	return ip.Unmap()
}

// IsPublic reports whether ip means the same machine at every site.
func IsPublic(ip netip.Addr) bool {
	return ip.IsGlobalUnicast() && !ip.IsPrivate() && !carrierNAT.Contains(ip)
}

// IsLocal reports whether addr leads straight to an IP address that has a
// meaning only within one site or machine.
func IsLocal(addr ma.Multiaddr) bool {
	ip := IP(addr)
	return ip.IsValid() && !IsPublic(ip) && !IsRelayed(addr)
}

// EncodeAll returns addrs as a repeated bytes field holds them.
func EncodeAll(addrs []ma.Multiaddr) [][]byte {
	encoded := make([][]byte, len(addrs))
	for i, addr := range addrs {
		encoded[i] = addr.Bytes()
	}
	return encoded
}

// Decode returns nil for what is no address.
func Decode(encoded []byte) ma.Multiaddr {
	addr, err := ma.NewMultiaddrBytes(encoded)
	if err != nil || len(encoded) > maxAddrBytes {
		return nil
	}
	return addr
}

// DecodeAll returns the best MaxAddrs of those that are addresses.
func DecodeAll(encoded [][]byte) []ma.Multiaddr {
	var addrs []ma.Multiaddr
	for _, b := range encoded[:min(len(encoded), 4*MaxAddrs)] {
		addrs = append(addrs, Decode(b))
	}
	return Best(addrs, MaxAddrs)
}

// Best returns up to limit of addrs without their peer ID, those that
// work from the most places first.
func Best(addrs []ma.Multiaddr, limit int) []ma.Multiaddr {
	var best []ma.Multiaddr
	for _, addr := range addrs {
		if addr, _ = peer.SplitAddr(addr); len(addr) > 0 && !ma.Contains(best, addr) {
			best = append(best, addr)
		}
	}
	rank := func(addr ma.Multiaddr) int {
		switch ip := IP(addr); {
		case !IsLocal(addr) && (IsRelayed(addr) || !ip.Is6()):
			return 0
		case !IsLocal(addr):
			return 1
		case !ip.IsLoopback():
			return 2
		}
		return 3
	}
	slices.SortStableFunc(best, func(a, b ma.Multiaddr) int { return rank(a) - rank(b) })
	return best[:min(len(best), limit)]
}

// Equal reports whether two lists have the same addresses in the same order.
func Equal(a, b []ma.Multiaddr) bool { return slices.EqualFunc(a, b, ma.Multiaddr.Equal) }

// EncodeIPs returns ips as a repeated bytes field holds them.
func EncodeIPs(ips []netip.Addr) [][]byte {
	encoded := make([][]byte, len(ips))
	for i, ip := range ips {
		encoded[i] = ip.AsSlice()
	}
	return encoded
}

// DecodeIPs returns up to MaxSiteIPs of those that are IP addresses.
func DecodeIPs(encoded [][]byte) []netip.Addr {
	var ips []netip.Addr
	for _, b := range encoded[:min(len(encoded), MaxSiteIPs)] {
		if ip, ok := netip.AddrFromSlice(b); ok {
			ips = append(ips, ip)
		}
	}
	return ips
}

// Transport returns "tcp", "quic" or "websocket".
func Transport(addr ma.Multiaddr) string {
	switch {
	case IsQUIC(addr):
		return "quic"
	case isWebSocket(addr):
		return "websocket"
	}
	return "tcp"
}

// Overlap reports whether two lists have an IP address in common.
func Overlap(a, b []netip.Addr) bool {
	return slices.ContainsFunc(a, func(ip netip.Addr) bool { return slices.Contains(b, ip) })
}

func isPort(c ma.Component) bool { return c.Code() == ma.P_TCP || c.Code() == ma.P_UDP }

// Port returns addr's first TCP or UDP port, or 0.
func Port(addr ma.Multiaddr) int {
	i := slices.IndexFunc(addr, isPort)
	if i < 0 {
		return 0
	}
	port, _ := strconv.Atoi(addr[i].Value())
	return port
}

// WithPort replaces the port that Port returns.
func WithPort(addr ma.Multiaddr, port int) ma.Multiaddr {
	addr = slices.Clone(addr)
	if i := slices.IndexFunc(addr, isPort); i >= 0 {
		if c, err := ma.NewComponent(addr[i].Protocol().Name, strconv.Itoa(port)); err == nil {
			addr[i] = *c
		}
	}
	return addr
}

// ParsePeer splits an address that a user gave as ADDRESS/p2p/ID.
func ParsePeer(addr ma.Multiaddr) (peer.AddrInfo, error) {
	info, err := peer.AddrInfoFromP2pAddr(addr)
	if err != nil || len(info.Addrs) == 0 {
		return peer.AddrInfo{}, api.Errorf(api.ErrInvalid, "the address %s is not of the form ADDRESS/p2p/ID; `peer status` on that peer prints its addresses", addr)
	}
	return *info, nil
}

// OfHost returns the best addresses at which a host may be dialled.
func OfHost(h host.Host) []ma.Multiaddr { return Best(h.Addrs(), MaxAddrs) }
