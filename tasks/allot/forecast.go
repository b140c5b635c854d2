package allot

import (
	"slices"
	"time"

	"github.com/hashicorp/golang-lru/v2/simplelru"
)

const (
	// MaxWait is how long a booking should wait for Take to succeed. Then the forecast
	// was wrong, and its task may start sooner elsewhere.
	MaxWait = maxLead + maxSpread + time.Second

	maxLead, maxSpread     = time.Second, time.Second
	minSamples, maxSamples = 3, 8
	maxBatches             = 64
	// Runs that last this many leads lose too little by one to be worth a wrong guess.
	longRun = 50
)

type span struct{ from, until time.Duration }

func (s span) contains(now time.Duration) bool { return s.from <= now && now < s.until }

// forecast guesses when a run will end from the others of its batch. It takes some round
// trips, the lead, to get from an offer to a claimed task. Booking the next run that much
// before the end keeps a slot from standing idle meanwhile.
type forecast struct {
	leads []time.Duration
	runs  *simplelru.LRU[string, []time.Duration]
}

func newForecast() forecast {
	runs, _ := simplelru.NewLRU[string, []time.Duration](maxBatches, nil) // the size is positive
	return forecast{runs: runs}
}

func withSample(samples []time.Duration, d time.Duration) []time.Duration {
	return append(samples[max(len(samples)+1-maxSamples, 0):], d)
}

func (f *forecast) noteLead(d time.Duration) { f.leads = withSample(f.leads, min(d, maxLead)) }

func (f *forecast) noteRun(batch string, d time.Duration) {
	if batch != "" {
		samples, _ := f.runs.Get(batch)
		f.runs.Add(batch, withSample(samples, d))
	}
}

// ending returns when a run that begins now should count as over, which may be never.
func (f *forecast) ending(batch string, now time.Duration) span {
	samples, _ := f.runs.Get(batch)
	if len(samples) < minSamples {
		return span{}
	}
	lead, longest := slices.Max(f.leads), slices.Max(samples)
	if longest > longRun*lead {
		return span{}
	}
	return span{now + max(slices.Min(samples), longest-maxSpread) - lead, now + longest + lead}
}
