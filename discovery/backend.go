package discovery

import (
	"cmp"
	"context"
	"errors"
	"net"
	"net/netip"
	"slices"
	"strconv"
	"sync"
	"syscall"
	"time"

	"example.com/kith/api"
	"example.com/kith/internal/descriptors"
	"example.com/kith/internal/duplex"
)

// backendTime bounds connecting to a service of this peer.
const backendTime = 3 * time.Second

// backends connects to the services of this peer, at the addresses that its operator gave.
type backends struct {
	// admits reports whether one of a service's Allow names the caller.
	admits func(allow []string, c Caller) bool

	mu       sync.Mutex
	forwards map[*listening]bool
}

// listening is a forward of this peer.
type listening struct {
	Target
	addr netip.AddrPort
}

func (b *backends) avoid(t Target, addr netip.AddrPort) (undo func()) {
	forward := &listening{t, addr}
	b.mu.Lock()
	defer b.mu.Unlock()
	b.forwards[forward] = true
	return func() {
		b.mu.Lock()
		defer b.mu.Unlock()
		delete(b.forwards, forward)
	}
}

// open connects to what service returns: the healthy one of a name, or why there is none.
// It also returns the port that the service is published with. Only a member
// is told why a service fails, as that shows the holder's addresses and files.
func (b *backends) open(ctx context.Context, service func(name string) (Spec, error), t Target, caller Caller) (_ duplex.Stream, port int, _ error) {
	spec, err := service(t.Name)
	switch {
	case t.Peer != "" && isGuests(spec.Attrs):
		return nil, 0, api.Errorf(api.ErrNotFound, "it has no service %s of its own, and holds that one for a guest", t)
	case len(spec.Allow) > 0 && !b.admits(spec.Allow, caller):
		return nil, 0, api.Errorf(api.ErrDenied, "permission denied: its service %s does not allow the %s %.64q", t, caller.Role, cmp.Or(caller.Name, caller.ID))
	case err != nil && caller.Role != memberRole:
		return nil, 0, api.Errorf(api.ErrNotFound, "it has no healthy service %s", t)
	case err != nil:
		return nil, 0, err
	case spec.protocol() != t.protocol():
		return nil, 0, api.Errorf(api.ErrNotFound, "its service %s carries %s, not %s; see --udp", t, spec.protocol(), t.protocol())
	case t.Port != 0 && t.Port != spec.port():
		return nil, 0, api.Errorf(api.ErrNotFound, "its service %s no longer has the port %d", t, t.Port)
	}
	ctx, cancel := context.WithTimeout(ctx, backendTime)
	defer cancel()
	if spec.Open != nil {
		stream, err := spec.Open(ctx, caller)
		return stream, spec.port(), err
	}
	stream, err := b.dial(ctx, t, spec)
	if err != nil && caller.Role != memberRole {
		err = api.Errorf(api.ErrUnavailable, "it cannot connect to its service %s", t)
	}
	return stream, spec.port(), err
}

var errCircle = errors.New("its address is taken by `peer forward` for the same service; give that another --listen")

func (b *backends) dial(ctx context.Context, t Target, spec Spec) (duplex.Stream, error) {
	release, err := descriptors.Process.Take(descriptors.Forward)
	if err != nil {
		return nil, err
	}
	// Control sees each address that a host name leads to, before it is connected to.
	dialer := &net.Dialer{Control: func(_, address string, _ syscall.RawConn) error {
		if addr, err := netip.ParseAddrPort(address); err == nil && b.leadsBack(t, addr) {
			return errCircle
		}
		return nil
	}}
	conn, err := dialFirst(ctx, dialer, t.protocol(), spec.addresses())
	if err != nil {
		release()
		return nil, api.Errorf(api.ErrUnavailable, "%v", err)
	}
	if t.UDP {
		return duplex.OnEnd(duplex.UDP(conn.(*net.UDPConn)), release), nil
	}
	return duplex.OnEnd(duplex.TCP(conn.(*net.TCPConn)), release), nil
}

// leadsBack reports whether a forward of the same service listens at an address.
func (b *backends) leadsBack(t Target, to netip.AddrPort) bool {
	b.mu.Lock()
	defer b.mu.Unlock()
	for f := range b.forwards {
		if f.Name != t.Name || f.UDP != t.UDP || f.addr.Port() != to.Port() {
			continue
		}
		if host := f.addr.Addr().Unmap(); host == to.Addr().Unmap() || host.IsUnspecified() && isOwnAddress(to.Addr()) {
			return true
		}
	}
	return false
}

func isOwnAddress(ip netip.Addr) bool {
	own, _ := net.InterfaceAddrs() // loopback is known without them
	return ip.IsLoopback() || slices.ContainsFunc(own, func(a net.Addr) bool {
		subnet, ok := a.(*net.IPNet)
		return ok && subnet.IP.Equal(ip.AsSlice())
	})
}

// addresses lists where a service may listen.
func (s Spec) addresses() []string {
	if s.Address != "" {
		return []string{s.Address}
	}
	port := strconv.Itoa(s.Port)
	return []string{"127.0.0.1:" + port, "[::1]:" + port}
}

// dialFirst connects to the first address that answers, or fails as the first did.
func dialFirst(ctx context.Context, dialer *net.Dialer, network Protocol, addresses []string) (_ net.Conn, first error) {
	for _, address := range addresses {
		conn, err := dialer.DialContext(ctx, string(network), address)
		if err == nil {
			return conn, nil
		}
		first = cmp.Or(first, err)
	}
	return nil, first
}
