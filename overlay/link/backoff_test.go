package link

import (
	"testing"
	"testing/synctest"
	"time"
)

// Whenever a partition heals, the dial under way must fail and the next one
// begin, with time to spare for the hello and for gossip.
func TestALostMemberIsSoonDialledAgainThroughoutALongPartition(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		d := newBackoff()
		for end := time.Now().Add(10 * time.Minute); time.Now().Before(end); {
			began := time.Now()
			_, mine, err := d.begin("lost")
			if mine == nil {
				t.Fatalf("a dial that was due was held off: %v", err)
			}
			time.Sleep(DialTimeout + relayDelay)
			d.end(mine, ErrHungUp)
			// The overlay looks for dials that are due four times a second.
			time.Sleep(time.Until(d.state("lost").due) + 250*time.Millisecond)
			if gap := time.Since(began); gap > 11*time.Second {
				t.Fatalf("with %s of the partition left, dials are %s apart", time.Until(end), gap)
			}
		}
	})
}
