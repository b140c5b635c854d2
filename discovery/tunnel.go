package discovery

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"net/netip"
	"slices"
	"sync"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"
	"google.golang.org/protobuf/encoding/protodelim"
	"google.golang.org/protobuf/proto"

	"example.com/kith/api"
	"example.com/kith/discovery/locate/locatepb"
	"example.com/kith/internal/descriptors"
	"example.com/kith/overlay/rpc"
)

// handshakeTime bounds each step of reaching a holder's port.
const handshakeTime = 3 * time.Second

// tunnels carries TCP connections to services, on this peer and on others.
type tunnels struct {
	ctx    context.Context
	self   peer.ID
	tunnel *rpc.Tunnel
	portOf func(service string) int
	// check has the failure detector look at a peer.
	check func(peer.ID)

	mu sync.Mutex
	// forwarding has the service that each address of a Forward leads to.
	forwarding map[netip.AddrPort]string
}

// register keeps dialService from taking the listener for the service itself.
func (t *tunnels) register(service string, addr netip.AddrPort) (undo func()) {
	addr = netip.AddrPortFrom(addr.Addr().Unmap(), addr.Port())
	t.mu.Lock()
	defer t.mu.Unlock()
	t.forwarding[addr] = service
	return func() {
		t.mu.Lock()
		defer t.mu.Unlock()
		delete(t.forwarding, addr)
	}
}

// connect joins conn to a holder's port, and returns when both directions have
// ended. It fails only before taken, with nothing read from conn.
func (t *tunnels) connect(ctx context.Context, holder Resource, conn *net.TCPConn, taken func()) error {
	if holder.Peer == t.self {
		local, hangUp, err := t.openService(ctx, holder.Name)
		if err != nil {
			return err
		}
		defer hangUp()
		taken()
		splice(ctx, conn, local)
		return nil
	}
	opening, cancel := context.WithTimeout(ctx, handshakeTime)
	defer cancel()
	err := t.tunnel.Open(opening, holder.Peer, func(s rpc.Stream) error {
		_ = s.SetDeadline(time.Now().Add(2 * handshakeTime)) // a broken stream fails below
		if _, err := protodelim.MarshalTo(s, &locatepb.Dial{Name: holder.Name}); err != nil {
			return err
		}
		reply := &locatepb.Dialled{}
		if err := readHandshake(s, reply); err != nil {
			return err
		}
		if reply.GetRefusal() != "" {
			return errors.New(reply.GetRefusal())
		}
		_ = s.SetDeadline(time.Time{})
		taken()
		splice(ctx, conn, s)
		return nil
	})
	if err != nil {
		t.check(holder.Peer)
	}
	return err
}

// serveTunnel takes a name, never a port, so only what was published can be reached.
func (t *tunnels) serveTunnel(_ peer.ID, s rpc.Stream) error {
	_ = s.SetDeadline(time.Now().Add(3 * handshakeTime)) // a broken stream fails below
	request := &locatepb.Dial{}
	if err := readHandshake(s, request); err != nil {
		return err
	}
	local, hangUp, err := t.openService(t.ctx, request.GetName())
	if err != nil {
		_, err = protodelim.MarshalTo(s, &locatepb.Dialled{Refusal: err.Error()})
		return err
	}
	defer hangUp()
	if _, err := protodelim.MarshalTo(s, &locatepb.Dialled{}); err != nil {
		return err
	}
	_ = s.SetDeadline(time.Time{})
	splice(t.ctx, local, s)
	return nil
}

// openService connects to a service of this peer, if a descriptor can be spared.
func (t *tunnels) openService(ctx context.Context, name string) (conn *net.TCPConn, hangUp func(), err error) {
	release, err := descriptors.Process.Take(descriptors.Forward)
	if err != nil {
		return nil, nil, err
	}
	if conn, err = t.dialService(ctx, name); err != nil {
		release()
		return nil, nil, err
	}
	return conn, func() {
		defer release()
		_ = conn.Close() // both directions have ended
	}, nil
}

func (t *tunnels) dialService(ctx context.Context, name string) (*net.TCPConn, error) {
	port, hosts := t.portOf(name), loopback()
	t.mu.Lock()
	for addr, service := range t.forwarding {
		if service == name && int(addr.Port()) == port { // each connection would make another
			hosts = slices.DeleteFunc(hosts, func(host netip.Addr) bool { return host == addr.Addr() || addr.Addr().IsUnspecified() })
		}
	}
	t.mu.Unlock()
	if port == 0 {
		return nil, fmt.Errorf("it has no healthy service %.64q", name)
	}
	ctx, cancel := context.WithTimeout(ctx, handshakeTime)
	defer cancel()
	conn, err := dialFirst(ctx, hosts, port)
	switch {
	case conn != nil:
		return conn.(*net.TCPConn), nil
	case len(hosts) < len(loopback()):
		return nil, fmt.Errorf("its port %d is taken by `peer forward` for the same service; give that another --listen", port)
	}
	return nil, err
}

// readHandshake reads one message and not a byte more.
func readHandshake(r io.Reader, msg proto.Message) error {
	return protodelim.UnmarshalOptions{MaxSize: 2 * api.MaxNameBytes}.UnmarshalFrom(unbuffered{r}, msg)
}

type unbuffered struct{ io.Reader }

func (r unbuffered) ReadByte() (byte, error) {
	var b [1]byte
	_, err := io.ReadFull(r.Reader, b[:])
	return b[0], err
}

// duplex is a TCP connection or a stream of the overlay.
type duplex interface {
	io.ReadWriter
	CloseWrite() error
}

// splice copies both ways, and passes on the end of each. A failure resets
// both sides, so that neither takes a cut transfer for a whole one.
func splice(ctx context.Context, a, b duplex) {
	cut := func() {
		abort(a)
		abort(b)
	}
	defer context.AfterFunc(ctx, cut)()
	flow := func(to, from duplex) {
		// Between two bare sockets, Go would copy through a pipe, which holds two more descriptors.
		if _, err := io.Copy(struct{ io.Writer }{to}, struct{ io.Reader }{from}); err != nil {
			cut()
		}
		_ = to.CloseWrite() // the other direction will find it broken
	}
	done := make(chan struct{})
	go func() {
		defer close(done)
		flow(a, b)
	}()
	flow(b, a)
	<-done
}

func abort(side duplex) {
	switch side := side.(type) {
	case *net.TCPConn:
		_, _ = side.SetLinger(0), side.Close()
	case rpc.Stream:
		_ = side.Reset()
	}
}
