package main

import (
	"fmt"
	"math/rand/v2"

	"example.com/kith/plugins/sdk"
)

// darts counts points in a square, and those of them within its quarter circle.
type darts struct {
	Thrown int64 `json:"thrown"`
	Hits   int64 `json:"hits"`
}

const dartsPerRound = 1_000_000

func init() {
	// The object sums up every job that has run on it. A job that resumes finds
	// both the object and done as they were at its last checkpoint.
	sdk.DefineJob("pi.estimate", func(o *sdk.Object, d *darts, done *int, rounds int) (float64, error) {
		if rounds <= 0 {
			return 0, sdk.Errorf(sdk.ErrInvalid, "pi.estimate takes a number of rounds, each of a million darts")
		}
		for *done < rounds {
			for range dartsPerRound {
				point := rand.Uint64()
				if x, y := float64(point>>32), float64(uint32(point)); x*x+y*y < 1<<64 {
					d.Hits++
				}
			}
			d.Thrown += dartsPerRound
			*done++
			o.Checkpoint()
			fmt.Printf("round %d of %d is done\n", *done, rounds)
		}
		return 4 * float64(d.Hits) / float64(d.Thrown), nil
	})
}
