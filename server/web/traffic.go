package web

import (
	"context"
	"net/url"
	"time"
)

// tally is what a Meter has counted, for all methods together.
type tally struct {
	byDuration [len(durationBounds) + 1]uint64
	failed     uint64
	spent      time.Duration
}

func (m *Meter) tally() (t tally) {
	for _, method := range m.byProcedure {
		t.spent += time.Duration(method.spent.Load())
		for outcome, name := range outcomes {
			for bucket := range t.byDuration {
				n := method.counts[outcome][bucket].Load()
				t.byDuration[bucket] += n
				if name == "error" || name == "unavailable" || name == "unknown" {
					t.failed += n
				}
			}
		}
	}
	return t
}

// trafficSample describes the requests that ended in one interval.
type trafficSample struct {
	At     time.Time `json:"at"`
	Rate   float64   `json:"rate"`
	Failed float64   `json:"failed"`
	// Mean and Slow are in milliseconds, and 0 without requests. 99% took no longer than Slow,
	// unless it is the highest of durationBounds.
	Mean float64 `json:"mean"`
	Slow float64 `json:"slow"`
}

func (t tally) since(before tally, elapsed time.Duration) trafficSample {
	var count, below uint64
	for bucket := range t.byDuration {
		t.byDuration[bucket] -= before.byDuration[bucket]
		count += t.byDuration[bucket]
	}
	sample := trafficSample{Rate: float64(count) / elapsed.Seconds(), Failed: float64(t.failed-before.failed) / elapsed.Seconds()}
	if count > 0 {
		sample.Mean = 1000 * (t.spent - before.spent).Seconds() / float64(count)
	}
	for bucket := 0; 100*below < 99*count; bucket++ {
		below += t.byDuration[bucket]
		sample.Slow = 1000 * durationBounds[min(bucket, len(durationBounds)-1)].Seconds()
	}
	return sample
}

func (j *journal) sampleTraffic(now time.Time, counted tally) {
	j.mu.Lock()
	defer j.mu.Unlock()
	if !j.tallied.IsZero() {
		sample := counted.since(j.tally, now.Sub(j.tallied))
		sample.At = now
		j.traffic = append(j.traffic[max(0, len(j.traffic)+1-maxSamples):], sample)
	}
	j.tally, j.tallied = counted, now
}

func (s *Server) traffic(context.Context, url.Values) (any, error) {
	s.journal.mu.Lock()
	defer s.journal.mu.Unlock()
	return append([]trafficSample{}, s.journal.traffic...), nil
}
