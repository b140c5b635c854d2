package run

import (
	"context"
	"math/rand/v2"
	"time"
)

// beatOffset keeps processes from all waking at the same moment.
var beatOffset = rand.N(time.Minute)

// Beat is Sleep for a loop that runs for ever. It waits until the next multiple of period, which
// may be sooner, so that a process's loops wake together. Waking is most of what an idle one costs.
func Beat(ctx context.Context, period time.Duration) bool { return Sleep(ctx, UntilBeat(period)) }

// UntilBeat returns how long Beat would wait.
func UntilBeat(period time.Duration) time.Duration {
	left := period - (time.Duration(time.Now().UnixNano())+beatOffset)%period
	if left < period/20 { // the last one came early by the wall clock
		left += period
	}
	return left
}
