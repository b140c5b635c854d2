package sim

import (
	"math"
	"math/rand/v2"
)

// Models names the ways in which a simulated value can vary.
func Models() []string { return []string{"monotonic", "gaussian", "uniform", "poisson"} }

// vary returns the value that follows last.
func vary(model string, last float64, rng *rand.Rand) float64 {
	switch model {
	case "gaussian": // like the load of a CPU
		return math.Abs(0.5 + 0.25*rng.NormFloat64())
	case "uniform": // like the space in use on a disk: mostly up
		if rng.Float64() < 0.75 {
			return last + rng.Float64()
		}
		return max(0, last-rng.Float64())
	case "poisson": // like a count of rare events
		const mean = 10
		events := 0.0
		for t := rng.ExpFloat64(); t < mean; t += rng.ExpFloat64() {
			events++
		}
		return events
	}
	return last + 1 // the worst case: the error is the staleness
}
