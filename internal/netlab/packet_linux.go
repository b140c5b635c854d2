package netlab

import (
	"net/netip"

	"golang.org/x/sys/unix"
)

// packet is an IP packet. Its other methods need isIPv4.
type packet []byte

func (p packet) isIPv4() bool { return len(p) >= 20 && p[0]>>4 == 4 }

func (p packet) destination() netip.Addr { return netip.AddrFrom4([4]byte(p[16:20])) }

// continuesTCP reports whether the packet is of TCP, and does not open a connection.
func (p packet) continuesTCP() bool {
	const syn, ack = 0x02, 0x10
	flags := int(p[0]&0x0f)*4 + 13
	return p[9] == unix.IPPROTO_TCP && flags < len(p) && p[flags]&(syn|ack) != syn
}
