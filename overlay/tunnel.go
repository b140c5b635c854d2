package overlay

import (
	"context"
	"fmt"
	"io"
	"net/netip"
	"slices"
	"time"

	"github.com/libp2p/go-libp2p/core/network"
	"github.com/libp2p/go-libp2p/core/peer"
	"github.com/libp2p/go-libp2p/core/protocol"
	"github.com/multiformats/go-multistream"
)

const tunnelPrefix = "/kith/1/tunnel/"

// Stream is a flow of bytes in both directions, with flow control of its own.
type Stream interface {
	io.ReadWriteCloser
	CloseWrite() error
	// Reset aborts both directions.
	Reset() error
	SetDeadline(time.Time) error
}

// Tunnel opens streams to the tunnel of the same name on other members. The
// connection under an open stream is neither trimmed nor retired.
type Tunnel struct {
	net      *Network
	protocol protocol.ID
}

// Tunnel registers a tunnel. A stream is closed when serve returns, or reset if it fails.
func (n *Network) Tunnel(name string, serve func(from peer.ID, s Stream) error) *Tunnel {
	t := &Tunnel{n, protocol.ID(tunnelPrefix + name)}
	n.handle(t.protocol, func(s network.Stream) error {
		defer t.protect(s)()
		return serve(s.Conn().RemotePeer(), s)
	})
	return t
}

// Open connects to another member, and runs use on a new stream, which it then
// ends as Tunnel does. ctx bounds the opening only.
func (t *Tunnel) Open(ctx context.Context, to peer.ID, use func(Stream) error) error {
	l, err := t.net.connect(ctx, to)
	if err != nil {
		return err
	}
	s, err := openStream(ctx, l.conn, t.protocol)
	if err != nil {
		return err
	}
	defer t.protect(s)()
	opened := context.AfterFunc(ctx, func() { _ = s.Reset() })
	if err = multistream.SelectProtoOrFail(t.protocol, s); !opened() {
		return ctx.Err()
	}
	if err == nil {
		err = use(s)
	}
	if err != nil {
		_ = s.Reset()
		return err
	}
	_ = s.Close() // use has read and written all that it wanted
	return nil
}

func (t *Tunnel) protect(s network.Stream) (undo func()) {
	id, tag := s.Conn().RemotePeer(), fmt.Sprint("tunnel/", s.ID())
	t.net.Protect(id, tag)
	return func() { t.net.Unprotect(id, tag) }
}

// IPs returns the addresses of a member's machine, the one in use first. It
// leaves out relays, and loopback unless the member listens on nothing else.
func (n *Network) IPs(id peer.ID) (ips []netip.Addr) {
	addrs := n.Addrs()
	if id != n.ID() {
		known, _ := n.book.get(id)
		addrs = bestAddrs(known.addrs(), maxAddrs)
	}
	for _, addr := range addrs {
		if ip := ipOf(addr); ip.IsValid() && !isRelayed(addr) && !slices.Contains(ips, ip) {
			ips = append(ips, ip)
		}
	}
	if path, ok := n.Path(id); ok && path.Relay == "" {
		// An address that the member does not claim is its NAT's.
		if i := slices.Index(ips, ipOf(path.Addr)); i > 0 {
			ips[0], ips[i] = ips[i], ips[0]
		}
	}
	if slices.ContainsFunc(addrs, isRelayed) || slices.ContainsFunc(ips, func(ip netip.Addr) bool { return !ip.IsLoopback() }) {
		return slices.DeleteFunc(ips, netip.Addr.IsLoopback)
	}
	return ips
}
