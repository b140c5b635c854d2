package discovery

import (
	"context"
	"net/netip"
	"slices"
	"time"

	"example.com/kith/discovery/internal/sockets"
	"example.com/kith/discovery/locate/locatepb"
	"example.com/kith/internal/run"
)

// readTime bounds one reading of the machine's sockets.
const readTime = 5 * time.Second

// anywhere is the binding of a server that listens on all addresses.
var anywhere = []netip.Addr{netip.IPv6Unspecified()}

// bindings follows where on this machine the listed services listen. Kith reaches one
// on loopback, but DNS must not name the machine's other addresses unless it is there too.
// The registry's lock guards ports and portOf.
type bindings struct {
	reg *registry
	// changed is called, with that lock, for a listed service whose binding is new.
	changed func(Spec)
	wake    chan struct{}
	reading run.Mutex

	ports  map[sockets.Port]*binding
	portOf map[string]sockets.Port
}

type binding struct {
	names map[string]bool
	ips   []netip.Addr // nil until the sockets have been read
}

func newBindings(reg *registry, changed func(Spec)) *bindings {
	return &bindings{reg: reg, changed: changed, wake: make(chan struct{}, 1), ports: map[sockets.Port]*binding{}, portOf: map[string]sockets.Port{}}
}

// add follows a listed resource, and returns what is known of it now.
func (b *bindings) add(spec Spec) *locatepb.Bound {
	port := sockets.Port{Number: uint16(spec.Port), UDP: spec.UDP}
	if b.portOf[spec.Name] != port {
		b.remove(spec.Name)
	}
	switch {
	case spec.protocol() == "", spec.Open != nil && spec.Attrs["port"] != "": // the publisher's word is all there is
		return nil
	case spec.Port == 0:
		at, _ := netip.ParseAddrPort(spec.Address) // a host name, or no address, is none of the holder's
		return boundTo([]netip.Addr{at.Addr().Unmap()})
	case b.ports[port] == nil:
		b.ports[port] = &binding{names: map[string]bool{}}
		run.Wake(b.wake)
	}
	b.portOf[spec.Name], b.ports[port].names[spec.Name] = port, true
	return boundTo(b.ports[port].ips)
}

func (b *bindings) remove(name string) {
	port, followed := b.portOf[name]
	if !followed {
		return
	}
	delete(b.portOf, name)
	if delete(b.ports[port].names, name); len(b.ports[port].names) == 0 {
		delete(b.ports, port)
	}
}

func (b *bindings) follow(ctx context.Context) {
	for {
		var due <-chan time.Time
		if b.refresh(ctx) {
			due = time.After(sockets.Pause)
		}
		select {
		case <-due:
		case <-b.wake:
		case <-ctx.Done():
			return
		}
	}
}

// awaitCurrent reads the sockets, if a name's binding depends on them.
func (b *bindings) awaitCurrent(ctx context.Context, name string) {
	b.reg.mu.Lock()
	_, followed := b.portOf[name]
	b.reg.mu.Unlock()
	if followed {
		b.refresh(ctx)
	}
}

// refresh reads the sockets, and reports whether any service needs that.
func (b *bindings) refresh(ctx context.Context) (needed bool) {
	b.reading.Lock()
	defer b.reading.Unlock()
	b.reg.mu.Lock()
	needed = len(b.ports) > 0
	b.reg.mu.Unlock()
	if !needed {
		return false
	}
	ctx, cancel := context.WithTimeout(ctx, readTime)
	defer cancel()
	table, err := sockets.Listening(ctx)
	if err != nil {
		b.reg.log.Debug("cannot tell where services listen", "error", err)
	}
	b.reg.mu.Lock()
	defer b.reg.mu.Unlock()
	news := false
	for port, known := range b.ports {
		ips := slices.Compact(slices.SortedFunc(slices.Values(table[port]), netip.Addr.Compare))
		// Whether a server runs is for its check to say. One that is down is expected where it was.
		if len(ips) == 0 && known.ips == nil {
			ips = anywhere
		}
		if len(ips) == 0 || slices.Equal(ips, known.ips) {
			continue
		}
		known.ips, news = ips, true
		for name := range known.names {
			b.changed(b.reg.held[name].Spec)
		}
	}
	if news && b.reg.ctx.Err() == nil {
		b.reg.listing.flush()
	}
	return true
}

func boundTo(ips []netip.Addr) *locatepb.Bound {
	bound := &locatepb.Bound{}
	for _, ip := range ips {
		if ip.IsValid() {
			bound.Ips = append(bound.Ips, ip.AsSlice())
		}
	}
	return bound
}

// listensAt returns those of its holder's addresses at which a resource is.
func (r Resource) listensAt(holder []netip.Addr) []netip.Addr {
	if r.bound == nil { // it is no service, or its holder does not say
		return holder
	}
	return slices.DeleteFunc(slices.Clone(holder), func(ip netip.Addr) bool {
		return !slices.ContainsFunc(r.bound.GetIps(), func(raw []byte) bool {
			bound, _ := netip.AddrFromSlice(raw)
			return bound == ip || bound.IsUnspecified() && (bound.Is6() || ip.Is4())
		})
	})
}
