package wave

import (
	"cmp"
	"math"
	"math/big"
	"slices"
	"time"
)

// Fanout is the partition function: the most shares into which a node splits
// the nodes that it has to reach.
type Fanout int

// The extremes.
const (
	// Sequential visits one node at a time.
	Sequential Fanout = 1
	// Parallel sends to every node at once.
	Parallel Fanout = math.MaxInt32
)

// Node is what an algorithm knows of the place where it runs.
type Node struct {
	Self ID
	// Knows returns the nodes that this one may send to.
	Knows func() Set
	// RTT orders nodes by distance. It may be nil.
	RTT func(ID) time.Duration
}

// Explorer is the part of a message that steers a wave.
type Explorer struct {
	Fanout Fanout
	// Visited are the nodes that this explorer and its ancestors have passed.
	Visited Set
	// Pending is its share: the nodes that it and its descendants must reach.
	Pending Set
	// Assigned are the nodes that are in some explorer's share, as far as this
	// one knows. If it is empty, nobody keeps track, and a dense graph costs N²
	// messages.
	Assigned Set
	Weight   Weight
}

// Hop is an explorer and its next node.
type Hop struct {
	To       ID
	Explorer Explorer
}

// Visit returns e after it has passed self. knows is the node's knowledge if
// this is the wave's first visit, and otherwise nil.
func (e Explorer) Visit(self ID, knows Set) Explorer {
	e.Visited = e.Visited.Plus(Set{self})
	news := knows.Minus(e.Assigned).Minus(e.Visited)
	e.Pending = e.Pending.Minus(Set{self}).Plus(news)
	if len(e.Assigned) > 0 {
		e.Assigned = e.Assigned.Plus(news)
	}
	return e
}

// Split divides e's share and its weight. Nodes at a like distance are often at
// one site, so each share is a band of round trips, and goes to its nearest node.
func (n Node) Split(e Explorer, fanout Fanout) []Hop {
	order, count := []ID(e.Pending), min(len(e.Pending), max(int(fanout), 1))
	if n.RTT != nil && count < len(order) {
		rtts := make(map[ID]time.Duration, len(order))
		for _, id := range order {
			rtts[id] = n.RTT(id)
		}
		order = slices.SortedStableFunc(slices.Values(order), func(a, b ID) int { return cmp.Compare(rtts[a], rtts[b]) })
	}
	hops := make([]Hop, count)
	e.Weight = e.Weight.divide(count)
	for i := range hops {
		band := order[i*len(order)/count : (i+1)*len(order)/count]
		e.Pending = NewSet(slices.Clone(band)...)
		hops[i] = Hop{band[0], e}
	}
	return hops
}

// Weight is an exact share of a wave: nothing, which is its zero value, or one
// over an integer of any size.
type Weight struct{ parts *big.Int }

// Whole is the weight with which a wave starts.
func Whole() Weight { return Weight{big.NewInt(1)} }

// ParseWeight is the inverse of Bytes.
func ParseWeight(encoded []byte) Weight {
	if parts := new(big.Int).SetBytes(encoded); parts.Sign() > 0 {
		return Weight{parts}
	}
	return Weight{}
}

// Bytes encodes w.
func (w Weight) Bytes() []byte {
	if w.parts == nil {
		return nil
	}
	return w.parts.Bytes()
}

func (w Weight) divide(by int) Weight {
	if w.parts == nil || by <= 1 {
		return w
	}
	return Weight{new(big.Int).Mul(w.parts, big.NewInt(int64(by)))}
}

// Tally adds up the weights that have come back. Its zero value is empty.
type Tally struct{ sum big.Rat }

// Add counts w, and reports whether the whole weight is back.
func (t *Tally) Add(w Weight) bool {
	if w.parts != nil {
		t.sum.Add(&t.sum, new(big.Rat).SetFrac(big.NewInt(1), w.parts))
	}
	return t.sum.Num().Cmp(t.sum.Denom()) >= 0
}
