// Package pet holds the arithmetic and the choices of parallel execution
// threads, after Ahamad, Dasgupta and LeBlanc, "Fault-tolerant atomic
// computations in an object-based distributed system".
package pet

import "math"

// Success returns the probability that a computation commits when each of its
// threads picks replicas at random at the given number of sites, each site's
// objects have that many replicas, and each node is up with the given
// probability. It needs a majority at every site, and one thread that picked
// only live replicas.
func Success(replicas, sites, threads int, availability float64) float64 {
	// A thread's chance is the product of the live shares of the sites, so only
	// how many sites have each number of live replicas matters.
	var sum func(live, sitesLeft int, probability, chance float64) float64
	sum = func(live, sitesLeft int, probability, chance float64) float64 {
		if sitesLeft == 0 {
			return probability * (1 - math.Pow(1-chance, float64(threads)))
		}
		exactly := choose(replicas, live) * math.Pow(availability, float64(live)) * math.Pow(1-availability, float64(replicas-live))
		least, total := 0, 0.0
		if live == replicas {
			least = sitesLeft
		}
		for k := least; k <= sitesLeft; k++ {
			weight := probability * choose(sitesLeft, k) * math.Pow(exactly, float64(k))
			if weight > negligible {
				total += sum(live+1, sitesLeft-k, weight, chance*math.Pow(float64(live)/float64(replicas), float64(k)))
			}
		}
		return total
	}
	return sum(replicas/2+1, sites, 1, 1)
}

// negligible ends a branch of the sum that cannot change a float64 result.
const negligible = 1e-30

func choose(n, k int) float64 {
	result := 1.0
	for i := range k {
		result = result * float64(n-i) / float64(i+1)
	}
	return result
}

// Threads returns the fewest threads, up to most, with which a computation
// fails at most that much more often than its quorums are missing.
func Threads(replicas, sites int, availability, tolerance float64, most int) int {
	best := Success(replicas, sites, math.MaxInt32, availability)
	threads := 1
	for threads < most && best-Success(replicas, sites, threads, availability) > tolerance {
		threads++
	}
	return threads
}
