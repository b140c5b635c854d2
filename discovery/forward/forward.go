// Package forward carries the connections and datagrams that arrive at a local
// port to a service of the network.
package forward

import (
	"cmp"
	"context"
	"fmt"
	"io"
	"net"
	"net/netip"
	"sync"
	"time"

	"example.com/kith/api"
	"example.com/kith/discovery"
	"example.com/kith/internal/descriptors"
	"example.com/kith/internal/duplex"
	"example.com/kith/internal/run"
)

const (
	defaultIdle = time.Minute
	// A forward looks its service up at pauses that grow from firstLook to
	// lastLook, so that its Status stays true while no connection comes.
	firstLook, lastLook = 500 * time.Millisecond, 5 * time.Second
)

// Spec describes a forward.
type Spec struct {
	discovery.Target
	// Listen is a HOST:PORT of this machine. Port 0 picks a free one.
	Listen string
	// Idle is how long a UDP client keeps its session without a datagram either way.
	// The default is a minute.
	Idle time.Duration
}

// Validate reports the first mistake, as api.ErrInvalid.
func (s Spec) Validate() error {
	switch {
	case s.Idle != 0 && !s.UDP:
		return api.Errorf(api.ErrInvalid, "the idle timeout is for UDP; a TCP connection lasts until one side ends it")
	case s.Idle != 0 && s.Idle < 100*time.Millisecond:
		return api.Errorf(api.ErrInvalid, "the idle timeout is %v; give 100ms or more", s.Idle)
	}
	return cmp.Or(s.Target.Validate(), discovery.CheckListen(s.Listen))
}

// Run forwards until ctx ends or report fails. Unless wait is set, it fails at
// once if nobody offers the service.
func Run(ctx context.Context, dialer discovery.Dialer, spec Spec, wait bool, report func(Status) error) error {
	if err := spec.Validate(); err != nil {
		return err
	}
	holders, absent := dialer.Holders(ctx, spec.Target)
	if absent != nil && !wait {
		return absent
	}
	f, err := listen(dialer, spec)
	if err != nil {
		return fmt.Errorf("%w; choose another address with --listen", err)
	}
	f.state.noteLookup(holders, absent)
	return f.serve(ctx, report)
}

// forward has bound its port, and must be served.
type forward struct {
	Spec
	dialer discovery.Dialer
	state  *state
	socket io.Closer // a *net.TCPListener or a *net.UDPConn
	undo   func()
}

func listen(dialer discovery.Dialer, spec Spec) (*forward, error) {
	release, err := descriptors.Process.Take(descriptors.Forward)
	if err != nil {
		return nil, err
	}
	socket, bound, err := bind(spec)
	if err != nil {
		release()
		return nil, err
	}
	forget := dialer.Avoid(spec.Target, bound)
	return &forward{spec, dialer, newState(bound.String()), socket, func() { forget(); release() }}, nil
}

func bind(spec Spec) (io.Closer, netip.AddrPort, error) {
	var socket io.Closer
	var bound netip.AddrPort
	if spec.UDP {
		packets, err := net.ListenPacket("udp", spec.Listen)
		if err != nil {
			return nil, bound, err
		}
		socket, bound = packets, packets.LocalAddr().(*net.UDPAddr).AddrPort()
	} else {
		listener, err := net.Listen("tcp", spec.Listen)
		if err != nil {
			return nil, bound, err
		}
		socket, bound = listener, listener.Addr().(*net.TCPAddr).AddrPort()
	}
	return socket, netip.AddrPortFrom(bound.Addr().Unmap(), bound.Port()), nil
}

// serve returns when every connection has ended and the port is free.
func (f *forward) serve(ctx context.Context, report func(Status) error) error {
	defer f.undo()
	ctx, stop := context.WithCancel(ctx)
	var workers sync.WaitGroup
	defer workers.Wait()
	defer f.socket.Close()
	defer stop()
	workers.Go(func() { f.keepLooking(ctx) })
	workers.Go(func() {
		if packets, ok := f.socket.(*net.UDPConn); ok {
			newSessions(packets, f.dial, cmp.Or(f.Idle, defaultIdle)).serve(ctx, f.state.noteProblem)
		} else {
			Accept(f.socket.(*net.TCPListener), func(conn *net.TCPConn) { f.carry(ctx, conn) }, f.state.noteProblem)
		}
	})
	for {
		select {
		case <-ctx.Done():
			return ctx.Err()
		case <-f.state.changed:
			if err := report(f.state.current()); err != nil {
				return err
			}
		}
	}
}

func (f *forward) keepLooking(ctx context.Context) {
	for pause := firstLook; run.Sleep(ctx, pause); pause = min(2*pause, lastLook) {
		if holders, err := f.dialer.Holders(ctx, f.Target); ctx.Err() == nil {
			f.state.noteLookup(holders, err)
		}
	}
}

func (f *forward) dial(ctx context.Context) (*discovery.Conn, error) {
	conn, err := f.dialer.Dial(ctx, f.Target)
	if err == nil {
		f.state.noteHolder(conn.Holder)
	} else if ctx.Err() == nil {
		f.state.noteProblem(err)
	}
	return conn, err
}

func (f *forward) carry(ctx context.Context, conn *net.TCPConn) {
	client := duplex.TCP(conn)
	service, err := f.dial(ctx)
	if err != nil {
		_ = client.Reset()
		return
	}
	duplex.Splice(ctx, client, service)
}
