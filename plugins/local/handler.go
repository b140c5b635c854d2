package local

import (
	"context"
	"slices"
	"strings"

	"example.com/kith/api"
	"example.com/kith/api/client"
)

// Handler acts on events.
type Handler interface {
	// HandleEvent gets one event at a time, in order, and each at most once. It
	// must return when ctx ends.
	HandleEvent(ctx context.Context, event client.Event) error
}

// maxBacklog is how far a handler may fall behind before events are dropped.
const maxBacklog = 1024

var memberStates = []client.State{client.Alive, client.Transit, client.Dead, client.Left}

// AddHandler gives a handler the events of opts from now on.
func (h *Host) AddHandler(name string, handler Handler, opts Options) (remove func(), err error) {
	if handler == nil {
		return nil, api.Errorf(api.ErrInvalid, "the handler %q is nil", name)
	}
	return h.add("handler", name, opts, func(p *plugin) error {
		p.events = make(chan client.Event, maxBacklog)
		p.runs.Go(func() {
			for p.ctx.Err() == nil {
				select {
				case <-p.ctx.Done():
				case event := <-p.events:
					_ = p.run(p.ctx, func(ctx context.Context) error { return handler.HandleEvent(ctx, event) }) // it is recorded
				}
			}
		})
		return nil
	})
}

// Notify passes an event to the handlers that want it. It does not block.
func (h *Host) Notify(event client.Event) {
	h.mu.Lock()
	defer h.mu.Unlock()
	for _, p := range h.plugins {
		if p.events == nil || !matches(p.Events, event) {
			continue
		}
		select {
		case p.events <- event:
		default:
			p.recordDrop()
		}
	}
}

func (p *plugin) recordDrop() {
	const reason = "it is more than 1,024 events behind, so some were dropped"
	p.mu.Lock()
	defer p.mu.Unlock()
	p.status.Failures++
	if p.status.Error != reason {
		p.status.Error = reason
		p.logger.Warn("a plugin failed", "plugin", p.source, "error", reason)
	}
}

func matches(filter []string, event client.Event) bool {
	kind, detail := string(event.Kind), ""
	if event.Member != nil {
		detail = string(event.Member.State)
	} else if event.Broadcast != nil {
		detail = event.Broadcast.Name
	}
	return len(filter) == 0 || slices.Contains(filter, kind) || slices.Contains(filter, kind+":"+detail)
}

func checkFilter(filter []string) error {
	for _, text := range filter {
		switch kind, detail, narrowed := strings.Cut(text, ":"); {
		case kind == "member" && (!narrowed || slices.Contains(memberStates, client.State(detail))):
		case kind == "broadcast" && (!narrowed || detail != ""):
		default:
			return api.Errorf(api.ErrInvalid, "%.64q is no event; choose from member, member:alive, member:transit, member:dead, member:left, broadcast and broadcast:NAME", text)
		}
	}
	return nil
}
