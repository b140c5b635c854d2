package pet

import "math"

// SuccessApart is like Success for threads that never use the same replica, of
// which there can be at most as many as replicas.
func SuccessApart(replicas, sites, threads int, availability float64) float64 {
	exactly := func(up, of int) float64 {
		return choose(of, up) * math.Pow(availability, float64(up)) * math.Pow(1-availability, float64(of-up))
	}
	// succeeds[n] is the chance of success with n threads left, over the sites so far.
	succeeds := make([]float64, threads+1)
	for left := 1; left <= threads; left++ {
		succeeds[left] = 1
	}
	for range sites {
		for left := threads; left >= 1; left-- {
			total := 0.0
			for survivors := 1; survivors <= left; survivors++ {
				for others := max(replicas/2+1-survivors, 0); others <= replicas-left; others++ {
					total += exactly(survivors, left) * exactly(others, replicas-left) * succeeds[survivors]
				}
			}
			succeeds[left] = total
		}
	}
	return succeeds[threads]
}
