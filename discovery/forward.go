package discovery

import (
	"context"
	"errors"
	"fmt"
	"net"
	"slices"
	"strconv"
	"sync"
	"sync/atomic"
	"time"

	"example.com/kith/api"
	"example.com/kith/internal/descriptors"
	"example.com/kith/internal/run"
	"example.com/kith/monitor"
)

const (
	// maxForwarded bounds the open connections of one Forward.
	maxForwarded = 1024
	// chooseTime bounds the lookup of a service's holders.
	chooseTime = 5 * time.Second
)

// ForwardEvent is the state of a Forward.
type ForwardEvent struct {
	// Listen is the address that was bound.
	Listen string
	// Holder takes new connections. If it is nil, Problem says why nobody does.
	Holder  *Resource
	Problem error
}

// CheckListen refuses, as api.ErrInvalid, an address that is not HOST:PORT.
func CheckListen(addr string) error {
	_, port, err := net.SplitHostPort(addr)
	if err == nil {
		_, err = strconv.ParseUint(port, 10, 16)
	}
	if err != nil {
		return api.Errorf(api.ErrInvalid, "%.100q is no address to listen on; write it like 127.0.0.1:8600", addr)
	}
	return nil
}

// forwarder stays with one holder for as long as that takes connections.
type forwarder struct {
	peers   *peers
	tunnels *tunnels
	locate  func(ctx context.Context, name string) ([]Resource, error)
	service string
	changed chan struct{}

	mu     sync.Mutex
	status ForwardEvent
	// holder is status.Holder, but outlasts a refusal that was not its doing.
	holder *Resource
}

// Forward listens on a TCP address and carries each connection to a holder of
// a service, until ctx ends or report fails. Unless wait is set, it fails at
// once if nobody offers the service.
func (d *Directory) Forward(ctx context.Context, name, listen string, wait bool, report func(ForwardEvent) error) error {
	if err := errors.Join(api.CheckName("resource", name), CheckListen(listen)); err != nil {
		return err
	}
	f := &forwarder{peers: d.peers, tunnels: d.tunnels, locate: d.Locate, service: name, changed: make(chan struct{}, 1)}
	holders, err := f.holders(ctx)
	if err == nil {
		f.note(&holders[0].Resource, nil)
	} else if wait {
		f.note(nil, err)
	} else {
		return err
	}
	release, err := descriptors.Process.Take(descriptors.Forward)
	if err != nil {
		return err
	}
	defer release()
	listener, err := new(net.ListenConfig).Listen(ctx, "tcp", listen)
	if err != nil {
		return fmt.Errorf("%w; choose another address with --listen", err)
	}
	f.status.Listen = listener.Addr().String()
	ctx, stop := context.WithCancel(ctx)
	var workers sync.WaitGroup
	defer workers.Wait()
	defer listener.Close()
	defer d.tunnels.register(name, listener.Addr().(*net.TCPAddr).AddrPort())()
	defer stop()
	workers.Go(func() { f.accept(ctx, listener.(*net.TCPListener), &workers) })
	for {
		select {
		case <-ctx.Done():
			return ctx.Err()
		case <-f.changed:
			if err := report(f.current()); err != nil {
				return err
			}
		}
	}
}

func (f *forwarder) accept(ctx context.Context, listener *net.TCPListener, workers *sync.WaitGroup) {
	var open atomic.Int32
	for ctx.Err() == nil {
		conn, err := listener.AcceptTCP()
		if err != nil {
			time.Sleep(stepInterval) // out of descriptors, or closed
			continue
		}
		release, err := admitForwarded(int(open.Load()))
		if err != nil {
			abort(conn)
			f.noteRefusal(err)
			continue
		}
		open.Add(1)
		workers.Go(func() {
			defer open.Add(-1)
			defer release()
			defer conn.Close()
			if err := f.carry(ctx, conn); err != nil {
				abort(conn)
				f.note(nil, err)
			}
		})
	}
}

// admitForwarded admits one more connection to a Forward that has so many open.
func admitForwarded(open int) (release func(), err error) {
	if open >= maxForwarded {
		return nil, api.Errorf(api.ErrUnavailable, "this forward has reached its limit of %d connections", maxForwarded)
	}
	return descriptors.Process.Take(descriptors.Forward)
}

// carry fails only if no holder took the connection.
func (f *forwarder) carry(ctx context.Context, conn *net.TCPConn) error {
	var failure error
	try := func(holder Resource) bool {
		err := f.tunnels.connect(ctx, holder, conn, func() { f.note(&holder, nil) })
		if err != nil {
			failure = fmt.Errorf("%s did not take a connection: %w", holder.PeerName, err)
		}
		return err == nil
	}
	last := f.chosen()
	if last != nil {
		if m, _ := f.peers.monitor.Member(last.Peer); m.State != monitor.Alive {
			last = nil
		} else if try(*last) {
			return nil
		}
	}
	holders, err := f.holders(ctx)
	if err != nil {
		return err
	}
	// Another connection may have chosen meanwhile, and the holder that has just failed goes last.
	chosen := f.chosen()
	preference := func(m Match) int {
		switch {
		case last != nil && m.Peer == last.Peer:
			return 1
		case chosen != nil && m.Peer == chosen.Peer && !m.suspect:
			return -1
		}
		return 0
	}
	slices.SortStableFunc(holders, func(a, b Match) int { return preference(a) - preference(b) })
	if slices.ContainsFunc(holders, func(m Match) bool { return try(m.Resource) }) {
		return nil
	}
	return failure
}

// holders returns those that publish a port, best first.
func (f *forwarder) holders(ctx context.Context) ([]Match, error) {
	ctx, cancel := context.WithTimeout(ctx, chooseTime)
	defer cancel()
	found, err := f.locate(ctx, f.service)
	if err != nil {
		return nil, err
	}
	found = slices.DeleteFunc(found, func(r Resource) bool { return r.Port == 0 })
	if len(found) == 0 {
		return nil, api.Errorf(api.ErrNotFound, "no holder of %q publishes a port; add it there with --port", f.service)
	}
	return f.peers.ranked(found, byLoadAndDistance), nil
}

func (f *forwarder) current() ForwardEvent {
	f.mu.Lock()
	defer f.mu.Unlock()
	return f.status
}

func (f *forwarder) chosen() *Resource {
	f.mu.Lock()
	defer f.mu.Unlock()
	return f.holder
}

// note records the holder in use, or why there is none.
func (f *forwarder) note(holder *Resource, problem error) {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.holder = holder
	f.setStatus(holder, problem)
}

// noteRefusal records why this peer itself takes no more connections.
func (f *forwarder) noteRefusal(problem error) {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.setStatus(nil, problem)
}

// setStatus needs f.mu.
func (f *forwarder) setStatus(holder *Resource, problem error) {
	was := f.status
	if holder != nil && was.Holder != nil && holder.Peer == was.Holder.Peer ||
		problem != nil && was.Problem != nil && problem.Error() == was.Problem.Error() {
		return
	}
	f.status.Holder, f.status.Problem = holder, problem
	run.Wake(f.changed)
}
