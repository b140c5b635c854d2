package groups

import (
	"errors"
	"slices"
	"time"

	"example.com/kith/api"
	"example.com/kith/consensus/commit"
)

// isUnwanted reports whether an enlisted replica may give up its copy. Silence
// does not show that: it may have been made a member just as it was cut off,
// and the group may have no quorum without it.
func (rc *reconciler) isUnwanted() bool {
	return rc.passedOver.check(time.Now(), rc.r.LastWanted(), func() bool {
		route, _, err := rc.Inspector.Confirm(rc.r.Context(), rc.r.Group)
		return errors.Is(err, api.ErrNotFound) || err == nil && !slices.Contains(commit.Members(route.Config.Current), rc.r.Addr())
	})
}

// passedOver waits for a quorum to say twice, some time apart, that a replica is
// no member. A change of members may still be undecided at the first.
type passedOver struct {
	asked    time.Time
	saidOnce bool
}

func (p *passedOver) check(now, lastWanted time.Time, quorumSaysNoMember func() bool) bool {
	if now.Sub(lastWanted) <= unwantedAfter {
		p.saidOnce = false
		return false
	}
	if now.Sub(p.asked) < unwantedAfter/4 {
		return false
	}
	before := p.saidOnce
	p.asked, p.saidOnce = now, quorumSaysNoMember()
	return before && p.saidOnce
}
