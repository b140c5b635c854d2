// Package web serves what people and monitoring systems may see of a peer over
// HTTP: the dashboard, Prometheus metrics, and health checks. It can change
// nothing, and is never given an object's value, a token or a key.
package web

import (
	"context"
	"embed"
	"fmt"
	"io/fs"
	"iter"
	"log/slog"
	"net"
	"net/http"
	"time"

	"golang.org/x/sync/semaphore"

	"example.com/kith/api/client"
	kithv1 "example.com/kith/api/kith/v1"
	"example.com/kith/internal/access"
	"example.com/kith/internal/descriptors"
	"example.com/kith/internal/run"
	"example.com/kith/replication/compute"
	"example.com/kith/replication/groups"
	"example.com/kith/tasks"
	"example.com/kith/tasks/allot"
)

//go:embed assets
var assets embed.FS

// askTimeout bounds whatever one request asks of the peer.
const askTimeout = 8 * time.Second

// maxConnections bounds the visitors, however many descriptors there are.
const maxConnections = 256

// Client is the part of client.Client that the dashboard uses.
type Client interface {
	Status(context.Context) (client.Status, error)
	Members(context.Context) ([]client.Member, error)
	Events(ctx context.Context, current bool) iter.Seq2[client.Event, error]
	Findings(context.Context) ([]client.Finding, error)
	Resources(context.Context) ([]client.HeldResource, error)
	AllResources(context.Context) (_ []client.HeldResource, unheard []string, _ error)
	AllAccess(context.Context) ([]client.Access, error)
	Locks(context.Context, ...client.Option) (_ []client.LockState, more bool, _ error)
	StandingTasks(ctx context.Context, name string) ([]client.StandingTask, error)
	Find(ctx context.Context, expression string, limit int) (client.Found, error)
	Query(ctx context.Context, name string, args []byte, to client.Audience, each func(client.Reply)) (client.QueryResult, error)
}

// Groups is what the dashboard asks of replication.
type Groups interface {
	Survey(context.Context) []groups.Health
	Health(ctx context.Context, group string) groups.Health
	HeldHealth() []groups.Health
	Traces() []compute.Trace
}

// Tasks is the part of tasks.Service that the dashboard uses.
type Tasks interface {
	List(ctx context.Context, id, from string) (page []*kithv1.Task, next string, err error)
	Usage() allot.Usage
	Totals() tasks.Totals
	Waiting() int
	Draining() bool
}

// Disk is the part of the store that the metrics use.
type Disk interface {
	FreeBytes() uint64
	TableBytes() uint64
}

// Config says where to serve, and what.
type Config struct {
	Access
	Client Client
	Groups Groups
	Tasks  Tasks
	Disk   Disk
	// Standing, if set, describes the schedules and kept tasks that this peer drives.
	Standing func() []tasks.StandingFigures
	// Ready says why the peer is not a working member, or returns nil.
	Ready    func() error
	Meter    *Meter
	Refusals *access.Refusals
	Logger   *slog.Logger
}

// Server is a peer's HTTP listener.
type Server struct {
	cfg     Config
	http    *http.Server
	addr    net.Addr
	journal journal
	// searches bounds those that are under way.
	searches *semaphore.Weighted
	// survey and states each serve several panels.
	survey func() ([]groups.Health, error)
	states func() (peerStates, error)

	workers *run.Group
	ctx     context.Context // ends with Close
}

// Start listens at once, so that health checks are answered while the peer joins.
func Start(cfg Config) (*Server, error) {
	listener, err := net.Listen("tcp", cfg.Addr)
	if err != nil {
		return nil, fmt.Errorf("cannot serve the dashboard: %w; choose another --http address", err)
	}
	// A hosts file can make even localhost lead elsewhere.
	if err := (Access{Addr: listener.Addr().String(), Password: cfg.Password}).Check(); err != nil {
		listener.Close()
		return nil, err
	}
	s := &Server{cfg: cfg, addr: listener.Addr(), searches: semaphore.NewWeighted(maxSearches)}
	s.workers, s.ctx = run.NewGroup()
	s.http = &http.Server{
		Handler:        descriptors.CloseSurplus(s.routes()),
		ConnContext:    descriptors.ConnContext,
		BaseContext:    func(net.Listener) context.Context { return s.ctx },
		ReadTimeout:    10 * time.Second,
		WriteTimeout:   30 * time.Second,
		IdleTimeout:    2 * time.Minute,
		MaxHeaderBytes: 32 << 10,
		ErrorLog:       slog.NewLogLogger(cfg.Logger.Handler(), slog.LevelWarn),
	}
	listener = descriptors.Process.Listener(listener, descriptors.Dashboard, maxConnections)
	s.workers.Go(func() { _ = s.http.Serve(listener) }) // it ends only with Close: the listener retries after every failure
	s.workers.Go(s.recordHistory)
	s.workers.Go(s.recordEvents)
	return s, nil
}

// views are the documents under /data/. Those that ask other peers are kept for longer.
func (s *Server) views() map[string]view {
	const near, far = time.Second, 3 * time.Second
	s.survey = cached(s.ctx, near, func(ctx context.Context) ([]groups.Health, error) { return s.cfg.Groups.Survey(ctx), nil })
	s.states = cached(s.ctx, far, s.askStates)
	return map[string]view{
		"network":    plainView(cached(s.ctx, near/2, s.network)),
		"findings":   plainView(prompt(s.workers, cached(s.ctx, far, s.findings))),
		"links":      plainView(prompt(s.workers, cached(s.ctx, far, s.links))),
		"peer-links": s.peerLinks,
		"history":    s.history,
		"traffic":    s.traffic,
		"groups":     s.panelView(near, s.groups),
		"events":     s.panelView(near/2, s.events),
		"resources":  s.orExpression(s.panelView(far, s.resources)),
		"forwards":   s.panelView(near, s.forwards),
		"tasks":      s.panelView(near, s.tasks),
		"schedules":  s.panelView(far, s.schedules),
		"workers":    s.panelView(near, s.taskWorkers),
		"calls":      s.panelView(near, s.calls),
		"locks":      s.panelView(far, s.locks),
		"guests":     s.panelView(far, s.guests),
	}
}

func (s *Server) routes() http.Handler {
	files, _ := fs.Sub(assets, "assets") // the folder is embedded
	private := http.NewServeMux()
	private.Handle("GET /", http.FileServerFS(files))
	private.Handle("GET /metrics", s.metrics())
	for name, show := range s.views() {
		private.Handle("GET /data/"+name, s.serveData(show))
	}

	guard := newGuard(s.cfg.Access)
	all := http.NewServeMux()
	all.Handle("GET /", guard.askPassword(refuseSurplus(private)))
	all.Handle("GET /healthz", serveCheck(func() error { return nil }))
	all.Handle("GET /readyz", serveCheck(s.cfg.Ready))
	all.Handle("GET /readyz/quorum", serveCheck(s.quorumCheck()))
	return guard.refuseForeign(all)
}

// refuseSurplus answers the requests on connections beyond the limits.
// Health checks do not pass here, lest a flood of visitors get the peer restarted.
func refuseSurplus(next http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if err := descriptors.Refusal(r.Context()); err != nil {
			http.Error(w, err.Error(), http.StatusServiceUnavailable)
			return
		}
		next.ServeHTTP(w, r)
	})
}

// URL is where the dashboard can be opened on this machine.
func (s *Server) URL() string {
	addr := s.addr.(*net.TCPAddr)
	if addr.IP.IsUnspecified() {
		return fmt.Sprintf("http://localhost:%d/", addr.Port)
	}
	return fmt.Sprintf("http://%s/", addr)
}

// Close ends the requests under way, and waits a moment for their handlers.
func (s *Server) Close() error {
	s.workers.Stop()
	ctx, cancel := context.WithTimeout(context.Background(), time.Second)
	defer cancel()
	if s.http.Shutdown(ctx) != nil {
		_ = s.http.Close() // its only error is the listener's, which Shutdown has closed
	}
	s.workers.Wait()
	return nil
}
