package sim

import (
	"cmp"
	"fmt"
	"slices"
)

// publishedRounds are the means in Florin Pop, "Resource Management Based on
// Gossip Monitoring Algorithm for Large Scale Distributed Systems".
var publishedRounds = series{"Pop's paper", []float64{100, 200, 300, 400, 500, 1000}, []float64{6.42, 7.15, 7.65, 7.72, 7.95, 8.52}}

// GossipPlots draws rounds by size.
func GossipPlots(results []*GossipResult) []Plot {
	kith := series{label: "Kith"}
	for _, r := range slices.SortedFunc(slices.Values(results), func(a, b *GossipResult) int { return cmp.Compare(a.Peers, b.Peers) }) {
		kith.x, kith.y = append(kith.x, float64(r.Peers)), append(kith.y, r.MeanRounds)
	}
	return []Plot{{"rounds-by-size", "Rounds until a table is full", "peers", "mean rounds", []series{kith, publishedRounds}}}
}

// DisseminationPlots draws error against overhead, and error by hops.
func DisseminationPlots(results []DisseminationResult) []Plot {
	byOverhead := Plot{"error-by-overhead", "Error against overhead", "bytes, as a share of flooding's", "weighted error", nil}
	byHops := Plot{"error-by-hops", "Error by distance", "hops from the source", "absolute error", nil}
	for _, r := range results {
		byOverhead.series = append(byOverhead.series, series{r.Label(), []float64{r.Overhead}, []float64{r.WeightedError}})
		line := series{label: r.Label(), y: r.ErrorByHops}
		for i := range r.ErrorByHops {
			line.x = append(line.x, float64(i+1))
		}
		byHops.series = append(byHops.series, line)
	}
	return []Plot{byOverhead, byHops}
}

// Label names the protocol, with its probability if it has one.
func (r DisseminationResult) Label() string {
	switch {
	case r.Matched:
		return fmt.Sprintf("%s %.2f (matched)", r.Protocol, r.Probability)
	case r.Probability > 0:
		return fmt.Sprintf("%s %.2f", r.Protocol, r.Probability)
	}
	return r.Protocol
}
