package web

import (
	"cmp"
	"context"
	"fmt"
	"math"
	"net/url"
	"slices"
	"sync"
	"time"

	"example.com/kith/api/client"
)

const (
	// Ten minutes of history take 360 bytes for each member.
	sampleEvery, maxSamples = 5 * time.Second, 120
	// absent stands in a sample for the figures of a member that was not alive.
	absent    = 255
	maxEvents = 500
)

// journal is what the server remembers of the past, also while nobody looks.
type journal struct {
	mu sync.Mutex
	// samples has the availability, reliability and performance of each member,
	// in percent: three bytes for each sample, the oldest first.
	samples map[string][]byte
	events  []event
	dropped bool // older events

	traffic []trafficSample
	tally   tally
	tallied time.Time
}

// event has no room for a broadcast's payload, which may be a secret.
type event struct {
	time     time.Time
	id, name string
	// A broadcast has a name, and no state.
	state     client.State
	broadcast string
}

func (j *journal) sample(members []client.Member) {
	percent := func(figure float64) byte { return byte(math.Round(100 * figure)) }
	j.mu.Lock()
	defer j.mu.Unlock()
	samples := make(map[string][]byte, len(members)) // without those who are forgotten
	for _, m := range members {
		past := j.samples[m.ID]
		if len(past) == 3*maxSamples {
			past = slices.Delete(past, 0, 3)
		}
		if m.State == client.Alive {
			samples[m.ID] = append(past, percent(m.ARP.Availability), percent(m.ARP.Reliability), percent(m.ARP.Performance))
		} else {
			samples[m.ID] = append(past, absent, absent, absent)
		}
	}
	j.samples = samples
}

func (j *journal) note(e client.Event) {
	var noted event
	switch {
	case e.Member != nil:
		noted = event{time: cmp.Or(e.Member.Since, e.Time), id: e.Member.ID, name: e.Member.Name, state: e.Member.State}
	case e.Broadcast != nil:
		noted = event{time: e.Time, id: e.Broadcast.PeerID, name: e.Broadcast.PeerName, broadcast: e.Broadcast.Name}
	default:
		return
	}
	j.mu.Lock()
	defer j.mu.Unlock()
	j.dropped = j.dropped || len(j.events) == maxEvents
	j.events = append(j.events[max(0, len(j.events)+1-maxEvents):], noted)
}

var eventMarks = map[client.State]mark{
	client.Alive: {neutral, "answered"}, client.Transit: {warning, "stopped answering"}, client.Dead: {bad, "was declared dead"}, client.Left: {neutral, "left"},
}

// events lists the newest first.
func (s *Server) events(ctx context.Context) (p panel, _ error) {
	names := s.names(ctx)
	s.journal.mu.Lock()
	defer s.journal.mu.Unlock()
	for _, e := range slices.Backward(s.journal.events) {
		r := row{Title: cmp.Or(names[e.id], e.name), Status: eventMarks[e.state], At: e.time}
		if e.state == "" {
			r.Status, r.Tags = mark{busy, "broadcast"}, []string{e.broadcast}
		}
		p.Rows = append(p.Rows, r)
	}
	slices.SortStableFunc(p.Rows, func(a, b row) int { return b.At.Compare(a.At) })
	if s.journal.dropped {
		p.Gaps = []string{fmt.Sprintf("Only the last %d are kept.", maxEvents)}
	}
	return p, nil
}

func (s *Server) recordHistory() {
	s.repeat(sampleEvery, func() {
		s.journal.sampleTraffic(time.Now(), s.cfg.Meter.tally())
		if members, err := s.cfg.Client.Members(s.ctx); err == nil {
			s.journal.sample(members)
		}
	})
}

// recordEvents begins with the members that are dead already. Those that a peer
// has yet to hear from when it starts are no news.
func (s *Server) recordEvents() {
	began, current := time.Now(), true
	s.repeat(time.Second, func() { // the stream ends if a flood outruns it
		for e, err := range s.cfg.Client.Events(s.ctx, current) {
			current = false
			if m := e.Member; err == nil && (m == nil || m.State == client.Dead || m.Since.After(began)) {
				s.journal.note(e)
			}
		}
	})
}

func (s *Server) repeat(every time.Duration, do func()) {
	ticker := time.NewTicker(every)
	defer ticker.Stop()
	for s.ctx.Err() == nil {
		do()
		select {
		case <-ticker.C:
		case <-s.ctx.Done():
		}
	}
}

// history returns the samples of the members that the page has on show.
func (s *Server) history(_ context.Context, query url.Values) (any, error) {
	samples := map[string][]byte{}
	s.journal.mu.Lock()
	defer s.journal.mu.Unlock()
	for _, id := range query["peer"] {
		if past, known := s.journal.samples[id]; known {
			samples[id] = slices.Clone(past)
		}
	}
	return samples, nil
}
