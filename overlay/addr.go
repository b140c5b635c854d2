package overlay

import (
	"net/netip"
	"slices"

	"github.com/libp2p/go-libp2p/core/peer"
	ma "github.com/multiformats/go-multiaddr"
)

// Bounds on what is kept of one member's addresses.
const (
	maxAddrs     = 24
	maxAddrBytes = 512
	maxSiteIPs   = 4
)

var carrierNAT = netip.MustParsePrefix("100.64.0.0/10")

func has(addr ma.Multiaddr, code int) bool {
	return slices.ContainsFunc(addr, func(c ma.Component) bool { return c.Code() == code })
}

func isRelayed(addr ma.Multiaddr) bool { return has(addr, ma.P_CIRCUIT) }

func isQUIC(addr ma.Multiaddr) bool { return has(addr, ma.P_QUIC_V1) }

func isWebSocket(addr ma.Multiaddr) bool { return has(addr, ma.P_WS) || has(addr, ma.P_WSS) }

// relayOf returns the relay that addr leads through, or "".
func relayOf(addr ma.Multiaddr) peer.ID {
	i := slices.IndexFunc(addr, func(c ma.Component) bool { return c.Code() == ma.P_CIRCUIT })
	if i < 1 || addr[i-1].Code() != ma.P_P2P {
		return ""
	}
	return peer.ID(addr[i-1].RawValue())
}

// ipOf returns the IP address that addr begins with, or the invalid one.
func ipOf(addr ma.Multiaddr) netip.Addr {
	if len(addr) > 1 && addr[0].Code() == ma.P_IP6ZONE {
		addr = addr[1:]
	}
	if len(addr) == 0 || (addr[0].Code() != ma.P_IP4 && addr[0].Code() != ma.P_IP6) {
		return netip.Addr{}
	}
	ip, _ := netip.AddrFromSlice(addr[0].RawValue())
	return ip.Unmap()
}

// isPublic reports whether ip means the same machine at every site.
func isPublic(ip netip.Addr) bool {
	return ip.IsGlobalUnicast() && !ip.IsPrivate() && !carrierNAT.Contains(ip)
}

// isLocal reports whether addr leads straight to an IP address that has a
// meaning only within one site or machine.
func isLocal(addr ma.Multiaddr) bool {
	ip := ipOf(addr)
	return ip.IsValid() && !isPublic(ip) && !isRelayed(addr)
}

func encodeAddrs(addrs []ma.Multiaddr) [][]byte {
	encoded := make([][]byte, len(addrs))
	for i, addr := range addrs {
		encoded[i] = addr.Bytes()
	}
	return encoded
}

// decodeAddr returns nil for what is no address.
func decodeAddr(encoded []byte) ma.Multiaddr {
	addr, err := ma.NewMultiaddrBytes(encoded)
	if err != nil || len(encoded) > maxAddrBytes {
		return nil
	}
	return addr
}

func decodeAddrs(encoded [][]byte) []ma.Multiaddr {
	var addrs []ma.Multiaddr
	for _, b := range encoded[:min(len(encoded), 4*maxAddrs)] {
		addrs = append(addrs, decodeAddr(b))
	}
	return bestAddrs(addrs, maxAddrs)
}

// bestAddrs returns up to limit of addrs without their peer ID, those that
// work from the most places first.
func bestAddrs(addrs []ma.Multiaddr, limit int) []ma.Multiaddr {
	var best []ma.Multiaddr
	for _, addr := range addrs {
		if addr, _ = peer.SplitAddr(addr); len(addr) > 0 && !ma.Contains(best, addr) {
			best = append(best, addr)
		}
	}
	rank := func(addr ma.Multiaddr) int {
		switch ip := ipOf(addr); {
		case !isLocal(addr) && (isRelayed(addr) || !ip.Is6()):
			return 0
		case !isLocal(addr):
			return 1
		case !ip.IsLoopback():
			return 2
		}
		return 3
	}
	slices.SortStableFunc(best, func(a, b ma.Multiaddr) int { return rank(a) - rank(b) })
	return best[:min(len(best), limit)]
}

func sameAddrs(a, b []ma.Multiaddr) bool { return slices.EqualFunc(a, b, ma.Multiaddr.Equal) }

func encodeIPs(ips []netip.Addr) [][]byte {
	encoded := make([][]byte, len(ips))
	for i, ip := range ips {
		encoded[i] = ip.AsSlice()
	}
	return encoded
}

func decodeIPs(encoded [][]byte) []netip.Addr {
	var ips []netip.Addr
	for _, b := range encoded[:min(len(encoded), maxSiteIPs)] {
		if ip, ok := netip.AddrFromSlice(b); ok {
			ips = append(ips, ip)
		}
	}
	return ips
}

func transportOf(addr ma.Multiaddr) string {
	switch {
	case isQUIC(addr):
		return "quic"
	case isWebSocket(addr):
		return "websocket"
	}
	return "tcp"
}
