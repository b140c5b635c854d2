package gossip

import (
	"maps"
	"math"
	"time"
)

const (
	// minAnswerTime is the least wait for an answer. A peer that must be dialled has dialTime
	// and dialTrips, or slowDialTime in a large network, where many may be dialling at once.
	minAnswerTime          = 200 * time.Millisecond
	dialTime, slowDialTime = time.Second, 3 * time.Second
	dialTrips              = 6
	// A longer round trip is a pause of the other peer.
	maxRoundTrip = 5 * time.Second

	// maxRest is the longest time between two ticks.
	maxRest = 500 * time.Millisecond
	// A tick later than this means that the process was not running.
	pauseLateness = 150 * time.Millisecond
	lonePause     = 1500 * time.Millisecond
	maxLag        = 3 * time.Second
	// lagDecay is what each round leaves of the lag: half after 14 rounds.
	lagDecay = 0.95
	// The minimum suspicion has room for this much without any grace.
	covered  = 300 * time.Millisecond
	maxGrace = 30 * time.Second

	maxDoubt = 3
	// Doubt fades by one in so many rounds even if no check passes.
	doubtRounds = 10

	// Each peer but the first that has refuted a suspicion within unrestTime adds unrestStep to every timeout.
	unrestTime, unrestStep = time.Minute, 500 * time.Millisecond
	maxRefuters            = 16
)

// health is what a peer knows of its own slowness.
type health struct {
	lastTick time.Duration
	due      time.Duration // of the next tick
	resumed  time.Duration // when the latest pause ended, or 0
	lag      time.Duration // the worst recent lateness of a tick
	pace     time.Duration // the median round trip to the neighbours
	patience time.Duration // for peers that are starting
	// doubt rises with signs that the local peer is the one at fault.
	doubt int
	// refuters has, by key, when peers last refuted a suspicion.
	refuters map[uint64]time.Duration
}

func (h *health) noteRefutation(key uint64, now time.Duration) {
	if h.refuters == nil {
		h.refuters = map[uint64]time.Duration{}
	}
	if _, known := h.refuters[key]; known || len(h.refuters) < maxRefuters {
		h.refuters[key] = now
	}
}

// unrest is the extra time that everybody gets while several peers are being suspected in vain.
// The cause is then a shared one, such as a starved machine, and accusations only add to its load.
func (h *health) unrest() time.Duration { return time.Duration(max(len(h.refuters)-1, 0)) * unrestStep }

// allowance is what every timeout gets for the state of the whole network.
func (h *health) allowance() time.Duration { return max(h.unrest(), h.patience) }

func (h *health) starved() bool { return h.lag >= pauseLateness }

func (h *health) doubtMore() { h.doubt = min(h.doubt+1, maxDoubt) }
func (h *health) doubtLess() { h.doubt = max(h.doubt-1, 0) }

func (h *health) relax(round int, now time.Duration) {
	maps.DeleteFunc(h.refuters, func(_ uint64, at time.Duration) bool { return now-at > unrestTime })
	h.lag = time.Duration(float64(h.lag) * lagDecay)
	if round%doubtRounds == 0 {
		h.doubtLess()
	}
}

// noteLateness ignores a long pause that stands alone. That is a sleep or a
// debugger, and no reason for the others to wait longer next time.
func (h *health) noteLateness(late time.Duration) {
	if late < lonePause || h.resumed > 0 && h.lastTick-h.resumed < lonePause {
		h.lag = max(h.lag, min(late, maxLag))
	}
}

// stretch lengthens a timeout by the local peer's doubt and lag, and the network's allowance.
func (h *health) stretch(d time.Duration) time.Duration {
	return d*time.Duration(1+h.doubt) + h.lag + h.allowance()
}

// advance moves the clock. Time during which the process did not run, asleep
// or starved, is not held against anybody: their answers may be waiting unread.
func (m *Machine) advance(now time.Duration) {
	m.now = now
	m.health.patience = m.patience()
	late := now - m.health.due
	m.health.noteLateness(late)
	if late < pauseLateness {
		return
	}
	m.health.lastTick, m.health.due, m.health.resumed = now, now+TickInterval, now
	for _, c := range m.checks {
		c.deadline += late
	}
	for i := range m.relays {
		m.relays[i].deadline += late
	}
	for _, s := range m.suspects {
		if late > maxLag {
			s.began += late // after a sleep, even the verdict of others is old news
		} else {
			s.stalled += late
		}
	}
	if !m.shared(m.self) {
		m.publish()
	}
}

// answerTime is how long r may take to answer a ping.
func (m *Machine) answerTime(r *row) time.Duration {
	switch l := m.links[r.key]; {
	case l != nil && l.samples > 0 && (l.open || !m.Large()):
		return minAnswerTime + l.rtt + 4*l.jitter
	case m.Large():
		return slowDialTime + dialTrips*m.health.pace
	}
	return dialTime + dialTrips*m.health.pace
}

// grace is the time beyond the minimum that the local peer needs to refute a
// suspicion: for the rumour to cross the network and back, with retries, and
// for a few stalls of its own.
func (m *Machine) grace() time.Duration {
	hops := 1 + math.Log2(float64(len(m.table.rows)))
	needed := time.Duration(2*hops*float64(m.health.pace)) + 4*m.health.lag
	return min(max(needed-covered, 0), maxGrace)
}

func graceOf(r *row) time.Duration {
	return min(time.Duration(r.vitals.GetGraceMs())*time.Millisecond, maxGrace)
}
