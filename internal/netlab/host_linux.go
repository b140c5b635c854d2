package netlab

import (
	"math/rand/v2"
	"net/netip"
	"os"
	"slices"
	"sync"
	"sync/atomic"
	"time"
)

// Path is the way between two hosts, alike in both directions.
type Path struct {
	RoundTrip time.Duration
	// Loss is the share of packets that is dropped in each direction. 1 cuts the path.
	Loss float64
}

// Host is a machine on a Network, or the router of a site.
type Host struct {
	*Namespace
	IP netip.Addr

	device     *os.File
	firewalled atomic.Bool

	mu     sync.Mutex
	uplink uplinkQueue
	paths  map[*Host]Path
	lines  map[*Host]*line
}

// SetPath sets the path between two hosts.
func (h *Host) SetPath(other *Host, p Path) {
	h.setPathTo(other, p)
	other.setPathTo(h, p)
}

func (h *Host) setPathTo(to *Host, p Path) {
	h.mu.Lock()
	defer h.mu.Unlock()
	if h.paths == nil {
		h.paths = map[*Host]Path{}
	}
	h.paths[to] = p
}

// SetUplink limits what the host sends, to all others together.
func (h *Host) SetUplink(u Uplink) {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.uplink.Uplink = u
}

// Traffic returns what the host has sent to others so far.
func (h *Host) Traffic() Traffic {
	h.mu.Lock()
	defer h.mu.Unlock()
	return h.uplink.traffic
}

// SetFirewall lets nothing reach the host but TCP connections that it opened, so
// that two such hosts need a relay.
func (h *Host) SetFirewall(on bool) { h.firewalled.Store(on) }

func (h *Host) admits(p packet) bool { return !h.firewalled.Load() || p.continuesTCP() }

func (h *Host) send(p packet, to *Host, workers *sync.WaitGroup) {
	h.mu.Lock()
	defer h.mu.Unlock()
	path := h.paths[to]
	leaves, ok := h.uplink.enqueue(time.Now(), len(p))
	if !ok || rand.Float64() < path.Loss {
		return
	}
	if h.lines[to] == nil {
		l := newLine()
		h.lines[to] = l
		workers.Go(func() { l.deliver(to.device) })
	}
	h.lines[to].add(slices.Clone(p), leaves.Add(path.RoundTrip/2))
}

func (h *Host) closeLines() {
	h.mu.Lock()
	defer h.mu.Unlock()
	for _, l := range h.lines {
		l.close()
	}
}
