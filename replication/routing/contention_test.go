package routing

import (
	"testing"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"
)

func TestAKeyIsContendedWhileItHasSeveralWriters(t *testing.T) {
	var c contention
	k, now := groupKey{"main", "counter"}, time.Now()
	for i, step := range []struct {
		after time.Duration
		by    peer.ID
		want  bool
	}{
		{0, "a", false}, {time.Millisecond, "a", false},
		{2 * contendsWithin, "b", false}, // they only take turns
		{time.Millisecond, "a", true}, {contendedFor - time.Millisecond, "a", true},
		{time.Millisecond, "a", false}, // b has stopped
	} {
		now = now.Add(step.after)
		if got := c.noteWrite(k, step.by, now); got != step.want {
			t.Errorf("after write %d, contended is %v", i, got)
		}
	}
	c.note(k, now)
	_, here := c.lookUp(k, now)
	_, elsewhere := c.lookUp(groupKey{"other", k.key}, now)
	_, later := c.lookUp(k, now.Add(contendedFor))
	if !here || elsewhere || later {
		t.Errorf("on a member's word it is contended: %v, in another group: %v, later: %v", here, elsewhere, later)
	}
}
