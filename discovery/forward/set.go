package forward

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"maps"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"example.com/kith/discovery"
	"example.com/kith/internal/run"
)

// bindPause is the time between tries of a port that is taken.
const bindPause = time.Second

var errNotLookedUp = errors.New("the service has not been looked up yet")

// Set runs the forwards of the configuration. Each waits for its port and its service.
type Set struct {
	dialer discovery.Dialer
	log    *slog.Logger

	applying run.Mutex
	mu       sync.Mutex // guards running, which changes only with applying held too
	running  map[string]*lasting
}

type lasting struct {
	Spec
	stop   func() // it returns when the port is free
	bound  atomic.Pointer[forward]
	failed atomic.Pointer[error] // why it is not bound
}

// Lasting is a forward of a Set.
type Lasting struct {
	// Key is its name in the configuration.
	Key    string
	Target discovery.Target
	Status
}

// NewSet returns a set with no forwards.
func NewSet(dialer discovery.Dialer, log *slog.Logger) *Set {
	return &Set{dialer: dialer, log: log, running: map[string]*lasting{}}
}

// Apply makes these valid forwards the set's. Those that have not changed keep
// their connections. It fails for those that cannot listen, which go on trying.
func (s *Set) Apply(specs map[string]Spec) (err error) {
	s.applying.Lock()
	defer s.applying.Unlock()
	next := map[string]*lasting{}
	for key, l := range s.running { // first, as a new forward may want the port of an old one
		if l.Spec == specs[key] && l.bound.Load() != nil {
			next[key] = l
		} else {
			l.stop()
		}
	}
	for _, key := range slices.Sorted(maps.Keys(specs)) {
		if next[key] == nil {
			l, failed := s.start(key, specs[key])
			next[key], err = l, errors.Join(err, failed)
		}
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	s.running = next
	return err
}

func (s *Set) start(key string, spec Spec) (*lasting, error) {
	workers, ctx := run.NewGroup()
	l := &lasting{Spec: spec, stop: func() { _ = workers.Close() }}
	err := l.bind(s.dialer)
	workers.Go(func() {
		for l.bound.Load() == nil {
			if !run.Sleep(ctx, bindPause) {
				return
			}
			_ = l.bind(s.dialer) // List shows the failure
		}
		_ = l.bound.Load().serve(ctx, func(status Status) error { // it ends only with ctx
			s.logChange(ctx, key, status)
			return nil
		})
	})
	if err != nil {
		return l, fmt.Errorf("%q cannot listen, and keeps trying: %w", key, err)
	}
	return l, nil
}

func (l *lasting) bind(dialer discovery.Dialer) error {
	f, err := listen(dialer, l.Spec)
	if err != nil {
		l.failed.Store(&err)
		return err
	}
	l.bound.Store(f)
	return nil
}

func (s *Set) logChange(ctx context.Context, key string, status Status) {
	if status.Holder == nil {
		s.log.WarnContext(ctx, "a forward leads nowhere for now", "forward", key, "listen", status.Listen, "error", status.Problem)
		return
	}
	s.log.InfoContext(ctx, "a forward has a holder", "forward", key, "listen", status.Listen, "holder", status.Holder.PeerName)
}

// List returns the forwards by key.
func (s *Set) List() (list []Lasting) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, key := range slices.Sorted(maps.Keys(s.running)) {
		l := s.running[key]
		list = append(list, Lasting{key, l.Target, l.status()})
	}
	return list
}

func (l *lasting) status() Status {
	f := l.bound.Load()
	if f == nil {
		return Status{Listen: l.Listen, Problem: *l.failed.Load()}
	}
	status := f.state.current()
	if status.Holder == nil && status.Problem == nil {
		status.Problem = errNotLookedUp
	}
	return status
}

// Close ends every forward and its connections.
func (s *Set) Close() error { return s.Apply(nil) }
