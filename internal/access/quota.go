package access

import (
	"context"
	"sync/atomic"

	"golang.org/x/time/rate"

	"example.com/kith/api"
)

// What one caller may hold at one member.
const (
	MaxCalls     = 256
	MaxHeldBytes = 64 << 20
	// A request costs 1, and more if it is that much more work.
	costPerSecond, maxCost = 1000, 2000
	// maxBackups is half of those that a replica makes at a time.
	maxBackups = 2
)

// Quota keeps one caller from starving the others.
type Quota struct {
	pace                  *rate.Limiter
	calls, bytes, backups atomic.Int64
}

func newQuota() *Quota { return &Quota{pace: rate.NewLimiter(costPerSecond, maxCost)} }

func take(held *atomic.Int64, n, limit int64) bool {
	if held.Add(n) > limit {
		held.Add(-n)
		return false
	}
	return true
}

// Enter admits a call or a connection, after Pace.
func (q *Quota) Enter(ctx context.Context) (leave func(), err error) {
	if !take(&q.calls, 1, MaxCalls) {
		return nil, api.Errorf(api.ErrUnavailable, "this caller has reached its limit of %d open calls and connections", MaxCalls)
	}
	leave = func() { q.calls.Add(-1) }
	if err := q.Pace(ctx, 1); err != nil {
		leave()
		return nil, err
	}
	return leave, nil
}

// Pace waits until the caller may make that many more requests. It refuses at
// once if ctx would end first.
func (q *Quota) Pace(ctx context.Context, cost int) error {
	if q.pace.WaitN(ctx, min(cost, maxCost)) != nil {
		return api.Errorf(api.ErrUnavailable, "this caller is past its limit of %d requests a second; slow down", costPerSecond)
	}
	return nil
}

// Hold charges the bytes of a message in memory, until Release.
func (q *Quota) Hold(bytes int64) error {
	if !take(&q.bytes, bytes, MaxHeldBytes) {
		return api.Errorf(api.ErrUnavailable, "this caller has reached its limit of 64 MiB of messages under way; make fewer calls at once")
	}
	return nil
}

// Release undoes Hold.
func (q *Quota) Release(bytes int64) { q.bytes.Add(-bytes) }

// BeginBackup admits a backup, until end.
func (q *Quota) BeginBackup() (end func(), err error) {
	if !take(&q.backups, 1, maxBackups) {
		return nil, api.Errorf(api.ErrUnavailable, "this caller has reached its limit of %d backups at a time; one that was cut short counts for a minute", maxBackups)
	}
	return func() { q.backups.Add(-1) }, nil
}
