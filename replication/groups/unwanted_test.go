package groups

import (
	"testing"
	"time"
)

func TestEnlistedReplicaKeepsItsCopyUntilAQuorumDisownsIt(t *testing.T) {
	var p passedOver
	wanted := time.Unix(1e9, 0)
	now := wanted
	givesUpWithin := func(d time.Duration, disowned bool) bool {
		for end := now.Add(d); now.Before(end); now = now.Add(time.Second) {
			if p.check(now, wanted, func() bool { return disowned }) {
				return true
			}
		}
		return false
	}
	if givesUpWithin(unwantedAfter+10*time.Second, true) {
		t.Fatal("it gave up at the first answer")
	}
	if givesUpWithin(time.Hour, false) {
		t.Fatal("it gave up while it was cut off")
	}
	if !givesUpWithin(unwantedAfter, true) {
		t.Fatal("it kept a copy that nobody wants")
	}
}
