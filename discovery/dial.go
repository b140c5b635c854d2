package discovery

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/netip"
	"time"

	"example.com/kith/api"
	"example.com/kith/internal/access"
	"example.com/kith/internal/duplex"
	"example.com/kith/internal/run"
)

// lateAfter, beside four round trips, is how long a holder has to take a
// connection before the next is asked as well.
const lateAfter = 500 * time.Millisecond

// Conn is a connection to a service. It must be closed or reset.
type Conn struct {
	duplex.Stream
	Holder Resource
}

// Dialer reaches services, for forwards, the proxy and programs.
type Dialer interface {
	// Dial connects to the best holder that takes the connection. ctx bounds the
	// connecting only, and says for whom it is (access.CallerOf). The connection is
	// reset when that caller loses its grant.
	Dial(ctx context.Context, t Target) (*Conn, error)
	// Holders looks up those that Dial may choose, best first. With none it fails.
	Holders(ctx context.Context, t Target) ([]Resource, error)
	// Avoid says that an address of this machine leads to a service. If this peer
	// has published that address for it, each connection would make another.
	Avoid(t Target, listen netip.AddrPort) (undo func())
}

// dialer is a member's Dialer. A client's bytes travel only once a holder has
// connected to its service, so any number of holders can be tried and none is
// sent twice. That takes one round trip, as the handshake of TCP does.
type dialer struct {
	workers *run.Group
	holders *holderCache
	tunnels *tunnels
}

func (d *dialer) Avoid(t Target, listen netip.AddrPort) (undo func()) {
	return d.tunnels.backends.avoid(t, listen)
}

func (d *dialer) Holders(ctx context.Context, t Target) (holders []Resource, err error) {
	if err := checkTarget(ctx, t); err != nil {
		return nil, err
	}
	matches, err := d.holders.lookUp(ctx, t)
	return resourcesOf(matches), err
}

func (d *dialer) Dial(ctx context.Context, t Target) (*Conn, error) {
	if err := checkTarget(ctx, t); err != nil {
		return nil, err
	}
	conn, err := d.reach(ctx, t)
	if err != nil {
		return nil, err
	}
	if conn.Stream, err = whileGranted(ctx, access.CallerOf(ctx), access.Service, conn.Holder.Name, conn.Stream); err != nil {
		return nil, err
	}
	return conn, nil
}

// checkTarget refuses what it can before a lookup has told the service's exact name.
func checkTarget(ctx context.Context, t Target) error {
	if err := t.Validate(); err != nil || t.Name == "" || t.AnyCase {
		return err
	}
	return access.CallerOf(ctx).Check(access.Service, "", t.Name)
}

// whileGranted returns a stream that is reset when the caller loses its grant of a service.
func whileGranted(ctx context.Context, caller *access.Caller, kind access.Kind, service string, stream duplex.Stream) (duplex.Stream, error) {
	granted, release, err := caller.While(context.WithoutCancel(ctx), kind, "", service)
	stream = duplex.OnEnd(stream, release)
	if err != nil { // the grant was taken away meanwhile
		_ = stream.Reset()
		return nil, err
	}
	context.AfterFunc(granted, func() {
		if !errors.Is(context.Cause(granted), context.Canceled) {
			_ = stream.Reset()
		}
	})
	return stream, nil
}

// reach tries the holders that are known, and then those that a lookup finds.
func (d *dialer) reach(ctx context.Context, t Target) (*Conn, error) {
	var failure error
	if known := d.holders.known(ctx, t); len(known) > 0 {
		conn, err := d.race(ctx, t, known)
		if err == nil || ctx.Err() != nil {
			return conn, err
		}
		failure = err
	}
	found, err := d.holders.lookUp(ctx, t)
	if err != nil && t.Peer != "" {
		return nil, cmp.Or(failure, err) // the holder's own word says more
	} else if err != nil {
		return nil, err
	}
	return d.race(ctx, t, found)
}

// race asks one holder after another, and does not wait for one that is late.
func (d *dialer) race(ctx context.Context, t Target, holders []Match) (*Conn, error) {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	type attempt struct {
		conn *Conn
		err  error
	}
	attempts := make(chan attempt)
	try := func(holder Resource) {
		conn, err := d.tunnels.connect(ctx, t, holder)
		if err != nil && ctx.Err() == nil && !errors.Is(err, api.ErrDenied) {
			d.holders.demote(holder)
		}
		if err != nil {
			err = fmt.Errorf("%s did not take a connection: %w", holder.PeerName, err)
		}
		select {
		case attempts <- attempt{conn, err}:
		case <-ctx.Done():
			if conn != nil {
				_ = conn.Reset() // another was quicker
			}
		}
	}
	var failure error
	for next, pending := 0, 0; next < len(holders) || pending > 0; {
		var late <-chan time.Time
		if next < len(holders) {
			holder := holders[next]
			if !d.workers.Go(func() { try(holder.Resource) }) {
				return nil, checkOpen(d.workers.Context())
			}
			next, pending, late = next+1, pending+1, time.After(lateAfter+4*max(holder.RTT, 0))
		}
		select {
		case a := <-attempts:
			if a.err == nil {
				return a.conn, nil
			}
			failure, pending = cmp.Or(failure, a.err), pending-1
		case <-late:
			d.holders.demote(holders[next-1].Resource)
		case <-ctx.Done():
			return nil, api.Errorf(api.ErrUnavailable, "no holder of %s took the connection in time: %w", t, ctx.Err())
		}
	}
	return nil, failure
}
