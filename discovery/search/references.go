// Package search plans how to look for a resource from peer to peer, after
// Bernabéu-Aubán, Ahamad and Ammar, "Resource Finding in Store-and-Forward
// Networks": how many peers should know where it is, which to poll together,
// and in which order to walk links that differ in cost. It is arithmetic alone.
package search

import "math"

// SerialCost is the mean number of messages with which a searcher that knows
// nothing, visiting peers in random order, reaches one of the references. The
// holder counts as one, and the reply is not counted.
func SerialCost(peers, references int) float64 {
	if references >= peers {
		return 0
	}
	return float64(peers) / float64(references+1)
}

// TotalCost adds to SerialCost each lookup's share of renewing the references after a move.
func TotalCost(peers, references int, lookupsPerMove float64) float64 {
	return SerialCost(peers, references) + float64(references-1)/lookupsPerMove
}

// References returns the number of references with the least TotalCost.
func References(peers int, lookupsPerMove float64) int {
	if peers < 2 || lookupsPerMove <= 0 {
		return 1
	}
	// Telling everybody is off the curve: a searcher then needs no message at all.
	if some := bestShortOfAll(peers, lookupsPerMove); TotalCost(peers, some, lookupsPerMove) <= TotalCost(peers, peers, lookupsPerMove) {
		return some
	}
	return peers
}

func bestShortOfAll(peers int, lookupsPerMove float64) int {
	ideal := min(max(math.Sqrt(lookupsPerMove*float64(peers))-1, 1), float64(peers-1))
	below, above := int(math.Floor(ideal)), int(math.Ceil(ideal))
	if TotalCost(peers, above, lookupsPerMove) < TotalCost(peers, below, lookupsPerMove) {
		return above
	}
	return below
}
