// Package link keeps a peer's connections: the table of those that are open, the
// address book, and the dialling of members. It does not know how a member is admitted.
package link

import (
	"strings"
	"time"
	"unicode"

	"github.com/libp2p/go-libp2p/core/network"
	"github.com/libp2p/go-libp2p/core/peer"
	ma "github.com/multiformats/go-multiaddr"

	"example.com/kith/overlay/internal/maddr"
	pb "example.com/kith/overlay/overlaypb"
)

// Link is a connection on which a member was admitted.
type Link struct {
	Conn     network.Conn
	Chain    []*pb.Signed // the member's certificates
	Admin    bool
	Run      uint64 // tells two processes with one identity apart
	Software string
	// Observed is this peer's address as the member sees it.
	Observed ma.Multiaddr
	// BehindNAT says that a NAT lies at this end of the path; Translated, at either end.
	BehindNAT, Translated bool

	// Table.mu guards the rest.

	// superseded, if set, is closed when the member gets a better link.
	superseded chan struct{}
	// surplus says that the link is being given up for another to the same member.
	surplus bool
	// used is when it was admitted or last handed out.
	used time.Time
	// held, if set, is closed once it is decided whether the link closes.
	held chan struct{}
}

// Peer returns the member.
func (l *Link) Peer() peer.ID { return l.Conn.RemotePeer() }

// Relayed reports whether the connection is a circuit through another member.
func (l *Link) Relayed() bool { return maddr.IsRelayed(l.Conn.RemoteMultiaddr()) }

// Near reports whether both ends are on one private network.
func (l *Link) Near() bool { return maddr.IsLocal(l.Conn.RemoteMultiaddr()) && !l.Translated }

// cost orders a member's links: direct before relayed, LAN before internet,
// and TCP before QUIC, as only TCP tells at once that a process has died.
func (l *Link) cost() int {
	switch {
	case l.Relayed():
		return 5
	case l.surplus:
		return 4
	case l.Near() && maddr.IsQUIC(l.Conn.RemoteMultiaddr()):
		return 1
	case l.Near():
		return 0
	case maddr.IsQUIC(l.Conn.RemoteMultiaddr()):
		return 3
	}
	return 2
}

// Path is the way that messages to a member take.
type Path struct {
	Kind      string  // "lan", "direct" or "relayed"
	Relay     peer.ID // if relayed
	Transport string  // "tcp", "quic" or "websocket"; if relayed, to the relay
	Addr      ma.Multiaddr
}

// Path describes the connection.
func (l *Link) Path() Path {
	addr := l.Conn.RemoteMultiaddr()
	path := Path{Kind: "direct", Relay: maddr.Relay(addr), Transport: maddr.Transport(addr), Addr: addr}
	if l.Relayed() {
		path.Kind = "relayed"
	} else if l.Near() {
		path.Kind = "lan"
	}
	return path
}

// Printable makes another peer's text safe for a terminal or a log.
func Printable(text string) string {
	const maxText = 400
	return strings.Map(func(r rune) rune {
		if unicode.IsPrint(r) {
			return r
		}
		return '?'
	}, text[:min(len(text), maxText)])
}
