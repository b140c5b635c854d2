package spread

import (
	"bytes"
	"crypto/sha256"
	"encoding/binary"
	"slices"
	"time"
)

// A summary tells which attributes lie beyond the horizon, in which direction
// and how far. It is a Bloom filter whose cells hold nearness instead of bits.
// Taking maxima counts nothing twice, whatever cycles the graph has, and what
// is withdrawn fades by one at each exchange.
const (
	summaryCells  = 2048
	summaryHashes = 3
	maxNearness   = 15
	// The summary is resent at this interval, in case a change was lost.
	summaryRepeat = 5 * time.Minute
)

type summary struct {
	packed []byte // nil if every cell is 0
	stale  bool
	sentAt time.Duration
}

func cellsOf(key, value string) (cells [summaryHashes]int) {
	sum := sha256.Sum256([]byte(key + "=" + value))
	for i := range cells {
		cells[i] = int(binary.BigEndian.Uint16(sum[2*i:])) % summaryCells
	}
	return cells
}

func nearnessAt(packed []byte, cell int) byte {
	if len(packed) == 0 {
		return 0
	}
	return packed[cell/2] >> (cell % 2 * 4) & 0xf
}

// summarise rebuilds the local summary from the local resources and the links' summaries.
func (m *Machine) summarise() {
	packed := m.summary.packed
	if m.summary.stale {
		packed, m.summary.stale = m.buildSummary(), false
	}
	if bytes.Equal(packed, m.summary.packed) && (packed == nil || m.now < m.summary.sentAt+summaryRepeat) {
		return
	}
	m.summary.packed, m.summary.sentAt = packed, m.now
	for _, l := range m.links {
		l.toldSummary = false
	}
}

func (m *Machine) buildSummary() []byte {
	var cells [summaryCells]byte
	for _, l := range m.links {
		for i := range 2 * len(l.cells) {
			cells[i] = max(cells[i], max(nearnessAt(l.cells, i), 1)-1)
		}
	}
	for _, e := range m.own {
		for k, v := range e.update.GetAttrs() {
			for _, i := range cellsOf(k, v) {
				cells[i] = maxNearness
			}
		}
	}
	if slices.Max(cells[:]) == 0 {
		return nil
	}
	packed := make([]byte, summaryCells/2)
	for i := range packed {
		packed[i] = cells[2*i] | cells[2*i+1]<<4
	}
	return packed
}

// Direction says that attributes probably lie behind a link.
type Direction struct {
	Via Peer
	// Hops is the least distance at which they can be.
	Hops int
}

// Toward returns the links behind which all of attrs lie, nearest first. It
// may name one in error, and the attributes may belong to different resources.
func (m *Machine) Toward(attrs map[string]string) []Direction {
	var directions []Direction
	for _, l := range m.links {
		nearness := byte(maxNearness)
		for k, v := range attrs {
			for _, i := range cellsOf(k, v) {
				nearness = min(nearness, nearnessAt(l.cells, i))
			}
		}
		if nearness > 0 && len(attrs) > 0 {
			directions = append(directions, Direction{l.peer, maxNearness - int(nearness) + 1})
		}
	}
	slices.SortStableFunc(directions, func(a, b Direction) int { return a.Hops - b.Hops })
	return directions
}
