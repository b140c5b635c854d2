package gossip

import (
	"maps"
	"slices"
	"time"
)

const (
	// A refill is given up once no remembered member has turned up for refillQuiet, or after maxRefill.
	refillQuiet, maxRefill = 20 * time.Second, 2 * time.Minute
	// maxPatience is what a refill adds to every timeout.
	maxPatience = 10 * time.Second
)

// refill is the time after a start in a large network until the table has the remembered
// members again. Rings through a part of them would change with every arrival, and each change
// costs a handshake. So the peer dials only the neighbours that it will have in the end, and
// meanwhile gossips with whoever is connected.
type refill struct {
	missing map[uint64]bool // nil once it has ended
	// neighbours are those on the rings through all remembered members.
	neighbours []ID
	connected  map[uint64]bool
	began      time.Duration
	// arrived is when the latest missing member turned up, or 0.
	arrived, ended time.Duration
}

func newRefill(self uint64, remembered []ID, now time.Duration) refill {
	if len(remembered) < smallNetwork {
		return refill{}
	}
	f := refill{missing: map[uint64]bool{}, connected: map[uint64]bool{}, began: now}
	ids := map[uint64]ID{}
	for _, id := range remembered {
		ids[KeyOf(id)], f.missing[KeyOf(id)] = id, true
	}
	for _, key := range onRings(self, slices.Sorted(maps.Keys(ids)), func(key uint64) uint64 { return key }) {
		f.neighbours = append(f.neighbours, ids[key])
	}
	return f
}

// Refilling reports whether the peer has restarted in a large network, and still waits to hear of some members.
func (m *Machine) Refilling() bool { return m.refill.missing != nil }

// Expected returns the peers to dial during a refill.
func (m *Machine) Expected() []ID { return m.refill.neighbours }

// noteConnection keeps track of the peers that a refill may gossip with.
func (m *Machine) noteConnection(id ID, open bool) {
	if !m.Refilling() {
		return
	}
	if m.chosen.current = false; open {
		m.refill.connected[KeyOf(id)] = true
	} else {
		delete(m.refill.connected, KeyOf(id))
	}
}

func (m *Machine) noteArrival(key uint64) {
	if f := &m.refill; f.missing[key] {
		delete(f.missing, key)
		if f.arrived = m.now; len(f.missing) == 0 {
			m.endRefill()
		}
	}
}

func (m *Machine) expireRefill() {
	if f := &m.refill; m.Refilling() && (f.arrived > 0 && m.now-f.arrived > refillQuiet || m.now-f.began > maxRefill) {
		m.endRefill()
	}
}

func (m *Machine) endRefill() {
	m.refill = refill{began: m.refill.began, arrived: m.refill.arrived, ended: m.now}
	m.chosen.current = false
}

// RefillTime is how long the remembered members took to turn up. It is short if
// this peer restarted alone, and long if all did.
func (m *Machine) RefillTime() time.Duration { return max(m.refill.arrived-m.refill.began, 0) }

// patience is the extra time that peers get while they are probably busy
// starting: during a refill, and for as long again.
func (m *Machine) patience() time.Duration {
	switch {
	case m.Refilling():
		return maxPatience
	case m.now < m.refill.ended+m.RefillTime():
		return min(m.RefillTime(), maxPatience)
	}
	return 0
}

// crowded reports whether the peers of a large network are probably short of CPU.
func (m *Machine) crowded() bool { return m.Large() && (m.health.patience > 0 || m.health.starved()) }
