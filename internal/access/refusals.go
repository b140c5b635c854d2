package access

import (
	"errors"
	"log/slog"
	"sync/atomic"

	"golang.org/x/time/rate"

	"example.com/kith/api"
)

// ErrBadToken is within the refusal of a token that is missing, wrong, expired or revoked.
var ErrBadToken = errors.New("the token is not accepted")

// Refusals counts what a peer has refused, and logs no more of it than one line a second.
type Refusals struct {
	log                        *slog.Logger
	lines                      *rate.Limiter
	unlogged                   atomic.Uint64
	denied, badToken, overload atomic.Uint64
}

// NewRefusals returns a count of none.
func NewRefusals(log *slog.Logger) *Refusals {
	const burst = 10
	return &Refusals{log: log, lines: rate.NewLimiter(1, burst)}
}

// Note records that who was refused a request: for its token, for its grants, or
// else for its Quota.
func (r *Refusals) Note(who, request string, refusal error) {
	switch {
	case errors.Is(refusal, ErrBadToken):
		r.badToken.Add(1)
	case errors.Is(refusal, api.ErrDenied):
		r.denied.Add(1)
	default:
		r.overload.Add(1)
	}
	if !r.lines.Allow() {
		r.unlogged.Add(1)
		return
	}
	r.log.Warn("refused a request", "caller", who, "request", request, "error", refusal, "not_logged_before", r.unlogged.Swap(0))
}

// Counts returns the refusals so far, by reason.
func (r *Refusals) Counts() map[string]uint64 {
	return map[string]uint64{"grant": r.denied.Load(), "token": r.badToken.Load(), "quota": r.overload.Load()}
}
