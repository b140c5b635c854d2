package integration

import (
	"context"
	"fmt"
	"testing"
	"time"

	"example.com/kith/api/client"
)

func TestInternetElectionInAPartition(t *testing.T) {
	w := newInternet(t)
	cut := w.site(randomPorts)
	hub, a, b, c := w.server("hub").found(), cut.machine("ada"), cut.machine("ben"), w.site(randomPorts).machine("cy")
	hub.invite(a, b, c)
	eventually(t, w.whole)
	feeds := map[*machine]lineFeed[client.Leadership]{}
	for _, m := range w.machines {
		feeds[m] = startFeed[client.Leadership](t, m.dir, "elect", "boss")
	}
	leadersIn := func(parts ...[]*machine) func(context.Context) error {
		return func(context.Context) error {
			for _, part := range parts {
				leading, followed := 0, map[string]bool{}
				for _, m := range part {
					now := feeds[m].last()
					if followed[now.LeaderName] = true; now.Leading {
						leading++
					}
				}
				if leading != 1 || len(followed) != 1 {
					return fmt.Errorf("in the part of %s, %d lead and %v are followed", part[0].name, leading, followed)
				}
			}
			return nil
		}
	}
	eventually(t, leadersIn(w.machines))
	heal := cut.silence()
	timed(t, "each part has a leader", 30*time.Second, leadersIn([]*machine{a, b}, []*machine{hub, c}))
	eventually(t, func(context.Context) error {
		return a.cli("query", "ping", "--alive", "--timeout", "2s").err()
	})
	heal()
	timed(t, "there is one leader again", 30*time.Second, leadersIn(w.machines))
}
