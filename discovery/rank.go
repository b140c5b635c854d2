package discovery

import (
	"cmp"
	"slices"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"
)

const (
	// Distance costs a holder up to this much availability, and half of it at midRTT.
	distanceWeight, midRTT = 0.5, 100 * time.Millisecond
	// tieWidth is the difference in cost within which the order is left to
	// chance, so that askers do not all pick one holder.
	tieWidth = 0.1
	// unknownRTT stands for a round trip that was never measured.
	unknownRTT time.Duration = -1
)

// Match is a resource, with what is known of its holder.
type Match struct {
	Resource
	Availability float64
	// RTT is negative if it was never measured.
	RTT time.Duration
	// Age is the time since the holder last told of the resource.
	Age time.Duration

	suspect bool
}

// standing keeps a guest from drawing a member's connections.
func (m Match) standing() int {
	if isGuests(m.Attrs) {
		return 1
	}
	return 0
}

func cost(m Match) float64 {
	rtt := m.RTT
	if rtt < 0 {
		rtt = midRTT
	}
	return 1 - m.Availability + distanceWeight*float64(rtt)/float64(rtt+midRTT)
}

// rank puts the least costly first, holders that may be dead after them, and guests last.
func rank(matches []Match, random func() float64) {
	costs := map[peer.ID]float64{}
	for i, m := range matches {
		if _, drawn := costs[m.Peer]; !drawn {
			costs[m.Peer] = cost(m) + tieWidth*random()
			if m.suspect {
				costs[m.Peer] += 2
			}
		}
		j := int(random() * float64(i+1)) // shuffles the resources of one holder
		matches[i], matches[j] = matches[j], m
	}
	slices.SortStableFunc(matches, func(a, b Match) int {
		return cmp.Or(a.standing()-b.standing(), cmp.Compare(costs[a.Peer], costs[b.Peer]))
	})
}

func resourcesOf(matches []Match) (resources []Resource) {
	for _, m := range matches {
		resources = append(resources, m.Resource)
	}
	return resources
}
