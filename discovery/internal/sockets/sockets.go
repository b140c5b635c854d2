// Package sockets tells where this machine's servers listen, without connecting to them.
package sockets

import "net/netip"

// Port is a port of TCP or of UDP.
type Port struct {
	Number uint16
	UDP    bool
}

// Table has the addresses at which each port is bound. They may be 0.0.0.0 and ::.
type Table map[Port][]netip.Addr

func (t Table) add(at netip.AddrPort, udp bool) {
	port := Port{at.Port(), udp}
	t[port] = append(t[port], at.Addr().Unmap())
}
