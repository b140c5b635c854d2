package guest

import (
	"context"
	"errors"
	"log/slog"
	"net"
	"net/http"
	"slices"
	"sync"

	"github.com/libp2p/go-libp2p/core/network"
	"github.com/libp2p/go-libp2p/core/peer"

	"example.com/kith/internal/access"
	"example.com/kith/internal/run"
	"example.com/kith/overlay"
	"example.com/kith/overlay/admission"
	"example.com/kith/overlay/admission/trust"
	pb "example.com/kith/overlay/overlaypb"
)

// HostConfig is what a Host uses.
type HostConfig struct {
	Network *overlay.Network
	Ledger  Ledger
	// Dir is the data directory, and Name the member's name.
	Dir, Name string
	Logger    *slog.Logger
	// Services returns what holds a guest's services, which open leads to.
	Services func(caller *access.Caller, open Opener) Holder
}

// Host is a member's side: it serves the guests that dial it.
type Host struct {
	cfg      HostConfig
	overlay  overlay.ForGuests
	known    *known
	workers  *run.Group
	unwatch  func()
	api      *http.Server
	listener *listener

	mu     sync.Mutex
	visits map[network.Conn]*visit
}

// NewHost returns a Host that refuses guests until Serve.
func NewHost(cfg HostConfig) *Host {
	h := &Host{cfg: cfg, overlay: cfg.Network.ForGuests(), known: loadKnown(cfg.Ledger, cfg.Dir, cfg.Logger), visits: map[network.Conn]*visit{}}
	h.workers, _ = run.NewGroup()
	h.listener = &listener{ctx: h.workers.Context(), conns: make(chan net.Conn)}
	h.unwatch = cfg.Network.Watch(func(e overlay.Event) {
		if e.Kind == overlay.Revoked {
			h.known.forget(e.Peer)
		}
	})
	return h
}

// Serve begins to admit guests. api returns the control API as a caller may use it.
func (h *Host) Serve(api func(*access.Caller) http.Handler) {
	h.api = &http.Server{
		Protocols: plainHTTP2(), HTTP2: &http.HTTP2Config{MaxReceiveBufferPerConnection: window, WriteByteTimeout: 4 * silentAfter},
		ReadHeaderTimeout: silentAfter, ErrorLog: slog.NewLogLogger(h.cfg.Logger.Handler(), slog.LevelDebug),
		ConnContext: func(ctx context.Context, c net.Conn) context.Context {
			return access.WithCaller(ctx, c.(*apiConn).caller)
		},
		Handler: http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) { api(access.CallerOf(r.Context())).ServeHTTP(w, r) }),
	}
	h.workers.Go(func() { _ = h.api.Serve(h.listener) }) // until Close
	h.workers.Start(h.known.follow)
	h.workers.Start(func(ctx context.Context) { renew(ctx, h.overlay.Upkeep, h.known) })
	h.workers.Start(func(ctx context.Context) { sweep(ctx, h.cfg.Ledger, h.overlay.Upkeep, h.overlay.Self.IsAdmin) })
	h.cfg.Network.Handle(admission.GuestAPIProtocol, h.ofVisit(h.serveAPI))
	h.cfg.Network.Handle(admission.GuestCheckInProtocol, h.ofVisit((*visit).answerCheckIn))
	h.overlay.Guests.Serve(h.welcome)
}

// Close disconnects the guests.
func (h *Host) Close() (err error) {
	h.unwatch()
	h.workers.Stop()
	if h.api != nil {
		err = h.api.Close()
	}
	h.workers.Wait()
	h.known.save()
	return err
}

// Guests lists the network's guests. It needs a quorum of the main group.
func (h *Host) Guests(ctx context.Context) ([]*pb.Guest, error) {
	guests, err := listGuests(ctx, h.cfg.Ledger)
	// An admin that knows no guests revokes one without deleting its record.
	return slices.DeleteFunc(guests, func(g *pb.Guest) bool { return h.overlay.Self.IsRevoked(peer.ID(g.Id)) }), err
}

// Admins lists the network's admins. It needs a quorum too.
func (h *Host) Admins(ctx context.Context) ([]peer.ID, error) {
	rosters, err := h.cfg.Ledger.ListLedger(ctx, trust.RosterPrefix)
	if err != nil {
		return nil, err
	}
	return h.overlay.Self.Admins(rosters)
}

func (h *Host) welcome(ctx context.Context, c network.Conn) (closed func(), err error) {
	id := c.RemotePeer()
	caller, err := h.known.arrive(ctx, id)
	if err != nil {
		return nil, err
	}
	v := newVisit(h, c, caller)
	h.mu.Lock()
	h.visits[c] = v
	h.mu.Unlock()
	release := h.overlay.Keep(c)
	end := func() {
		release()
		h.known.depart(caller, id)
		h.mu.Lock()
		defer h.mu.Unlock()
		delete(h.visits, c)
	}
	if !h.workers.Go(func() { defer end(); v.run() }) {
		end()
		return nil, errors.New("this member is shutting down")
	}
	return v.end, nil
}

// ofVisit serves a protocol on guests' connections only. The gate would let a member through too.
func (h *Host) ofVisit(serve func(*visit, network.Stream) error) func(network.Stream) error {
	return func(s network.Stream) error {
		h.mu.Lock()
		v := h.visits[s.Conn()]
		h.mu.Unlock()
		if v == nil || !h.workers.Enter() {
			return errors.New("no guest was admitted on this connection")
		}
		defer h.workers.Leave()
		defer context.AfterFunc(v.ctx, func() { _ = s.Reset() })()
		return serve(v, s)
	}
}

func (h *Host) serveAPI(v *visit, s network.Stream) error {
	ctx, done := context.WithCancel(v.ctx)
	defer done()
	select {
	case h.listener.conns <- &apiConn{&stream{s, s}, v.caller, done}:
	case <-ctx.Done():
	}
	<-ctx.Done()
	return nil
}

// apiConn is a stream that carries a guest's calls.
type apiConn struct {
	*stream
	caller *access.Caller
	done   func()
}

func (c *apiConn) Close() error {
	c.done()
	return c.stream.Close()
}

// listener hands streams to an http.Server until ctx ends.
type listener struct {
	ctx   context.Context
	conns chan net.Conn
}

func (l *listener) Accept() (net.Conn, error) {
	select {
	case c := <-l.conns:
		return c, nil
	case <-l.ctx.Done():
		return nil, net.ErrClosed
	}
}

func (*listener) Close() error   { return nil }
func (*listener) Addr() net.Addr { return address("guests") }
