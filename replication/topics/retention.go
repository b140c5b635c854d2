package topics

import (
	"cmp"
	"slices"
	"time"

	"example.com/kith/api"
	pb "example.com/kith/replication/topics/topicpb"
)

const (
	// storedOverhead stands for an entry's key, its expiry and its receipt.
	storedOverhead = 256
	// shares is how finely a head counts what expires: room comes back at most this
	// fraction of the retention late.
	shares = 32
	// maxShares is reached only if peers differ in their retention or their clocks.
	maxShares = 4 * shares
)

// Retention says how long a log keeps an entry, and how much it keeps.
type Retention struct {
	// Time is a day by default.
	Time time.Duration
	// MaxMiB is 1,024 by default.
	MaxMiB int
}

func (r Retention) withDefaults() Retention {
	return Retention{cmp.Or(r.Time, 24*time.Hour), cmp.Or(r.MaxMiB, 1024)}
}

// reserve counts a new entry in a head, unless the log would then keep too much.
func (r Retention) reserve(head *pb.Head, size int, now time.Time) bool {
	head.Kept = slices.DeleteFunc(head.Kept, func(s *pb.Share) bool { return s.ExpiresMs <= now.UnixMilli() })
	needed := uint64(size + storedOverhead)
	total := needed
	for _, share := range head.Kept {
		total += share.Bytes
	}
	if total > uint64(r.MaxMiB)<<20 {
		return false
	}
	step := max(r.Time.Milliseconds()/shares, 1)
	expires := (now.Add(r.Time).UnixMilli()/step + 1) * step
	at, found := slices.BinarySearchFunc(head.Kept, expires, func(s *pb.Share, ms int64) int { return cmp.Compare(s.ExpiresMs, ms) })
	if !found {
		head.Kept = slices.Insert(head.Kept, at, &pb.Share{ExpiresMs: expires})
	}
	head.Kept[at].Bytes += needed
	if len(head.Kept) > maxShares {
		head.Kept[1].Bytes += head.Kept[0].Bytes
		head.Kept = head.Kept[1:]
	}
	return true
}

func (r Retention) errFull(group string) error {
	return api.Errorf(api.ErrUnavailable, "the topics of the group %q hold their limit of %d MiB (topics.max_mib), so the message was not stored; "+
		"wait for older ones to pass their retention, raise the limit, or use another group", group, r.MaxMiB)
}
