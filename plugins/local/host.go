// Package local supervises a peer's own plugins: probes, which report metrics
// and resources, handlers of events, and responders to queries. Each is a Go
// value, or an Executable from the local configuration. None of them travels.
package local

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"maps"
	"slices"
	"strings"
	"sync"
	"time"

	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/timestamppb"

	"example.com/kith/api"
	"example.com/kith/api/client"
	kithv1 "example.com/kith/api/kith/v1"
	"example.com/kith/discovery"
	"example.com/kith/internal/run"
	"example.com/kith/overlay/fleet"
)

const (
	defaultInterval, defaultTimeout = 30 * time.Second, 10 * time.Second
	minInterval                     = 100 * time.Millisecond
)

// Config names what a Host is built on.
type Config struct {
	// Publish replaces the resources of a source.
	Publish    func(source string, specs []discovery.Spec) error
	Responders *fleet.Responders
	Logger     *slog.Logger
}

// Options tune one plugin. Every field is optional.
type Options struct {
	// Timeout bounds one run. The default is 10 s.
	Timeout time.Duration
	// Interval is a probe's pause between runs. The default is 30 s.
	Interval time.Duration
	// Events are what a handler gets: "member", "member:STATE", "broadcast" or
	// "broadcast:NAME". The default is all.
	Events []string
}

// Validate reports the first mistake, as api.ErrInvalid.
func (o Options) Validate() error {
	switch {
	case o.Timeout < 0:
		return api.Errorf(api.ErrInvalid, "the timeout is %v; give a positive time", o.Timeout)
	case o.Interval != 0 && o.Interval < minInterval:
		return api.Errorf(api.ErrInvalid, "the interval is %v; give %v or more", o.Interval, minInterval)
	}
	return checkFilter(o.Events)
}

// Host runs plugins. Each Add method returns a function that removes the plugin
// and waits for its runs to end, so the plugin itself must not call that.
type Host struct {
	cfg Config

	mu      sync.Mutex
	plugins map[string]*plugin
	closed  bool
}

// plugin is what the kinds have in common.
type plugin struct {
	logger *slog.Logger
	source string // its kind and name
	Options
	ctx    context.Context
	runs   *run.Group
	remove func()
	events chan client.Event // nil unless it is a handler

	mu     sync.Mutex // is taken after Host.mu
	status *kithv1.LocalPlugin
}

// New returns a host with no plugins, which costs nothing.
func New(cfg Config) *Host { return &Host{cfg: cfg, plugins: map[string]*plugin{}} }

// add registers a plugin, and calls start with h.mu held.
func (h *Host) add(kind, name string, opts Options, start func(*plugin) error) (remove func(), err error) {
	if err := cmp.Or(api.CheckName(kind, name), opts.Validate()); err != nil {
		return nil, err
	}
	opts.Timeout, opts.Events = cmp.Or(opts.Timeout, defaultTimeout), slices.Clone(opts.Events)
	p := &plugin{logger: h.cfg.Logger, source: kind + " " + name, Options: opts, status: &kithv1.LocalPlugin{Kind: kind, Name: name}}
	h.mu.Lock()
	defer h.mu.Unlock()
	if h.closed {
		return nil, api.Errorf(api.ErrUnavailable, "the peer is shutting down")
	}
	if h.plugins[p.source] != nil {
		return nil, api.Errorf(api.ErrCondition, "there is already a %s named %q; choose another name", kind, name)
	}
	p.runs, p.ctx = run.NewGroup()
	p.remove = sync.OnceFunc(func() {
		p.runs.Stop()
		p.runs.Wait()
		h.mu.Lock()
		defer h.mu.Unlock()
		delete(h.plugins, p.source)
	})
	if err := start(p); err != nil {
		p.runs.Stop()
		return nil, err
	}
	h.plugins[p.source] = p
	return p.remove, nil
}

// run calls fn under the time limit, and records how it went.
func (p *plugin) run(ctx context.Context, fn func(context.Context) error) (err error) {
	overdue := fmt.Errorf("it was stopped: it ran for longer than its limit of %v", p.Timeout)
	ctx, cancel := context.WithTimeoutCause(ctx, p.Timeout, overdue)
	defer cancel()
	defer func() {
		if r := recover(); r != nil {
			err = fmt.Errorf("it crashed: %v", r)
		} else if errors.Is(err, context.DeadlineExceeded) && ctx.Err() != nil {
			err = context.Cause(ctx)
		}
		if p.ctx.Err() == nil {
			p.record(err)
		}
	}()
	return fn(ctx)
}

// record logs only a change, so that a plugin that always fails fills no log.
func (p *plugin) record(err error) {
	reason := ""
	p.mu.Lock()
	p.status.Runs++
	if err != nil {
		p.status.Failures++
		reason = strings.ToValidUTF8(cmp.Or(err.Error(), "it failed"), "\uFFFD")
	}
	before := p.status.Error
	p.status.Error, p.status.LastRun = reason, timestamppb.Now()
	p.mu.Unlock()
	if err != nil && reason != before {
		p.logger.Warn("a plugin failed", "plugin", p.source, "error", reason)
	} else if reason != before {
		p.logger.Info("a plugin works again", "plugin", p.source)
	}
}

// Statuses tells how each plugin has fared, by kind and name.
func (h *Host) Statuses() (statuses []*kithv1.LocalPlugin) {
	h.mu.Lock()
	defer h.mu.Unlock()
	for _, source := range slices.Sorted(maps.Keys(h.plugins)) {
		p := h.plugins[source]
		p.mu.Lock()
		statuses = append(statuses, proto.CloneOf(p.status))
		p.mu.Unlock()
	}
	return statuses
}

// Close removes every plugin.
func (h *Host) Close() error {
	h.mu.Lock()
	h.closed = true
	all := slices.Collect(maps.Values(h.plugins))
	h.mu.Unlock()
	run.Each(all, func(_ int, p *plugin) { p.remove() })
	return nil
}
