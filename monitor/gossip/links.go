package gossip

import (
	"cmp"
	"slices"
	"time"
)

const (
	// The first round trips may include a dial, or the rush of a start. So a
	// link begins with the least of several, and a round pings a few such links.
	warmUpSamples, warmUpPings = 3, 8
	// maxWarmUpTries ends that on a starved host, whose pauses spoil most samples.
	maxWarmUpTries = 5
	// maxWarming bounds the connected peers that wait for those pings.
	maxWarming = 64

	// Every scoutRounds, a peer that has none within nearEnough measures one more.
	scoutRounds = 60
	nearEnough  = 5 * time.Millisecond
)

// link is what the local peer has learned by talking to another itself.
type link struct {
	rtt, jitter time.Duration
	samples     int
	sampled     time.Duration // when the last one came
	tries       int           // pings sent to warm it up
	// open says that the peer has been heard since its last connection closed, so that no dial is needed.
	open        bool
	reliability float64
	confidence  float64
}

func (m *Machine) link(r *row) *link {
	l := m.links[r.key]
	if l == nil {
		l = &link{reliability: 1, confidence: m.cfg.Weights.Score(arpOf(r.vitals))}
		m.links[r.key] = l
	}
	return l
}

func (l *link) cold() bool { return l.samples < warmUpSamples && l.tries < maxWarmUpTries }

func (l *link) measure(sent, now time.Duration) {
	if l.samples < warmUpSamples && sent < l.sampled {
		return // it was held up by whatever held up the last
	}
	rtt := max(now-sent, time.Microsecond)
	l.samples, l.sampled = l.samples+1, now
	switch {
	case l.samples == 1, l.samples <= warmUpSamples && rtt < l.rtt:
		l.rtt, l.jitter = rtt, rtt/4
	case l.samples <= warmUpSamples:
	case rtt < l.rtt:
		l.jitter += (l.rtt - rtt - l.jitter) / 4
		l.rtt -= (l.rtt - rtt) / 2
	default:
		l.jitter += (rtt - l.rtt - l.jitter) / 4
		l.rtt += (rtt - l.rtt) / 8
	}
}

// Timed returns the peers, neighbours or not, whose round trips are known well.
// On a starved host, none is.
func (m *Machine) Timed() (timed []Member) {
	if m.health.starved() {
		return nil
	}
	for key, l := range m.links {
		if r := m.table.find(key); r != nil && l.samples >= warmUpSamples {
			timed = append(timed, m.member(r))
		}
	}
	slices.SortFunc(timed, func(a, b Member) int { return cmp.Compare(a.Key, b.Key) })
	return timed
}

// warm has the next rounds measure the round trip to r, if that is needed.
// Where it is crowded, they would measure only the load.
func (m *Machine) warm(r *row) {
	if m.crowded() {
		return
	}
	if m.link(r).cold() && len(m.warming) < maxWarming && !slices.Contains(m.warming, r) {
		m.warming = append(m.warming, r)
	}
}

// warmLinks pings without a check: it is a new connection that a busy host is slowest on.
func (m *Machine) warmLinks() {
	m.scout()
	m.warming = slices.DeleteFunc(m.warming, func(r *row) bool { return r.status != alive || !m.link(r).cold() })
	pings := 0
	for _, r := range slices.Concat(m.neighbours(), m.warming) {
		if pings < warmUpPings && m.link(r).cold() {
			pings++
			m.link(r).tries++
			m.ping(r)
		}
	}
}

// scout finds near peers for dissemination, as the neighbours lie anywhere.
func (m *Machine) scout() {
	if m.rounds%scoutRounds != 0 || m.health.starved() {
		return
	}
	for _, l := range m.links {
		if l.samples > 0 && l.rtt < nearEnough {
			return
		}
	}
	if r := m.randomRow(func(r *row) bool { return r.status == alive && m.links[r.key] == nil }); r != nil {
		m.warm(r)
	}
}
