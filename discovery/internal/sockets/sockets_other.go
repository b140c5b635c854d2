//go:build !linux

package sockets

import (
	"context"
	"net/netip"
	"syscall"
	"time"

	"github.com/shirou/gopsutil/v4/net"
)

// Pause is the least time between two calls of Listening that keeps their cost negligible.
const Pause = 30 * time.Second

// Listening returns the servers that the system shows to this user.
func Listening(ctx context.Context) (Table, error) {
	all, err := net.ConnectionsWithContext(ctx, "inet")
	if err != nil {
		return nil, err
	}
	t := Table{}
	for _, c := range all {
		ip, err := netip.ParseAddr(c.Laddr.IP)
		if err != nil { // it is *
			if ip = netip.IPv6Unspecified(); c.Family == syscall.AF_INET {
				ip = netip.IPv4Unspecified()
			}
		}
		if udp := c.Type == syscall.SOCK_DGRAM; c.Status == "LISTEN" || udp && c.Raddr.Port == 0 {
			t.add(netip.AddrPortFrom(ip, uint16(c.Laddr.Port)), udp)
		}
	}
	return t, nil
}
