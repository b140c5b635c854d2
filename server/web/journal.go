package web

import (
	"context"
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
	maxEvents = 100
)

// journal is what the server remembers of the past, also while nobody looks.
type journal struct {
	mu sync.Mutex
	// samples has the availability, reliability and performance of each member,
	// in percent: three bytes for each sample, the oldest first.
	samples map[string][]byte
	events  []event
}

// event has no room for a broadcast's payload, which may be a secret.
type event struct {
	Time time.Time        `json:"time"`
	Kind client.EventKind `json:"kind"`
	Peer string           `json:"peer"`
	// What is the member's new state, or the broadcast's name.
	What string `json:"what"`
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
	noted := event{Time: e.Time, Kind: e.Kind}
	switch {
	case e.Member != nil:
		noted.Peer, noted.What = e.Member.Name, string(e.Member.State)
	case e.Broadcast != nil:
		noted.Peer, noted.What = e.Broadcast.PeerName, e.Broadcast.Name
	default:
		return
	}
	j.mu.Lock()
	defer j.mu.Unlock()
	j.events = append(j.events[max(0, len(j.events)+1-maxEvents):], noted)
}

// latestEvents returns the newest first.
func (j *journal) latestEvents() []event {
	j.mu.Lock()
	defer j.mu.Unlock()
	events := append([]event{}, j.events...)
	slices.Reverse(events)
	return events
}

func (s *Server) recordHistory() {
	s.repeat(sampleEvery, func() {
		if members, err := s.cfg.Client.Members(s.ctx); err == nil {
			s.journal.sample(members)
		}
	})
}

func (s *Server) recordEvents() {
	current := true
	s.repeat(time.Second, func() { // the stream ends if a flood outruns it
		for e, err := range s.cfg.Client.Events(s.ctx, current) {
			current = false
			if err == nil {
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
