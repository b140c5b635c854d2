package commit

import (
	"cmp"
	"time"
)

// Tuning holds the timings and sizes. None of them affects safety.
type Tuning struct {
	// EpochEvery is the least time between two epochs that collect garbage.
	EpochEvery time.Duration
	// MinRoundTimeout is the least wait for a reply before a member acts on its own.
	MinRoundTimeout time.Duration
	// LazyWriteDelay is how long a write that nobody waits for may ride along
	// with the next one that somebody does.
	LazyWriteDelay time.Duration
	// MinVouchGain is how much time vouching must be expected to save, to be worth its second sync.
	MinVouchGain time.Duration
	// KeptEntries is how many written keys stay listed past the floor, for
	// members that are away. A group with more objects keeps that many.
	KeptEntries int64
	// PageEntries and PageBytes bound a reply, which has at least one entry.
	PageEntries, PageBytes int
}

func (t Tuning) withDefaults() Tuning {
	return Tuning{
		EpochEvery:      cmp.Or(t.EpochEvery, 10*time.Second),
		MinRoundTimeout: cmp.Or(t.MinRoundTimeout, 100*time.Millisecond),
		LazyWriteDelay:  cmp.Or(t.LazyWriteDelay, 20*time.Millisecond),
		MinVouchGain:    cmp.Or(t.MinVouchGain, 2*time.Millisecond),
		KeptEntries:     cmp.Or(t.KeptEntries, 100_000),
		PageEntries:     cmp.Or(t.PageEntries, 1000),
		PageBytes:       cmp.Or(t.PageBytes, 2<<20),
	}
}

const (
	// MaxKeyBytes bounds a key.
	MaxKeyBytes = 1280
	// MaxWriteBytes bounds one job's values.
	MaxWriteBytes = 40 << 20
	// MaxEnvelopeBytes bounds an envelope that a Node sends.
	MaxEnvelopeBytes = MaxWriteBytes + 16<<20

	// maxWeight bounds one transaction's weight, so that it is one atomic write.
	maxWeight = 3250 << 10
	// A batch takes further jobs only while it is below these.
	batchWeight = 256 << 10
	batchBytes  = 1 << 20

	maxRoundTimeout = 5 * time.Second
	// slowBytesPerSecond is the slowest link that a first attempt allows for.
	slowBytesPerSecond = 4 << 20
)

func transferTime(bytes int) time.Duration {
	return time.Duration(bytes) * time.Second / slowBytesPerSecond
}

// backoff doubles d for each try, up to a limit.
func backoff(d time.Duration, tries int, limit time.Duration) time.Duration {
	return min(d<<min(tries, 10), max(limit, d))
}
