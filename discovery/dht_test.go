package discovery

import (
	"errors"
	"slices"
	"testing"
	"testing/synctest"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"

	"example.com/kith/api"
	"example.com/kith/discovery/locate"
)

func TestTheDHTStandsInForAGroup(t *testing.T) {
	t.Parallel()
	synctest.Test(t, func(t *testing.T) {
		t.Cleanup(func() { time.Sleep(time.Minute) }) // the libraries' last timers run out
		peers := startHosts(t, 12, 10*time.Millisecond)
		holder := peers[1]
		look := func(asker *testPeer, name, strategy string) (found []Resource, actions []string, err error) {
			found, story, err := asker.Look(t.Context(), name, LookOptions{Strategy: strategy, Explain: true})
			for _, step := range story.Steps {
				if !slices.Contains([]string{"multicast", "answer", "retry"}, step.Action) {
					actions = append(actions, step.Action)
				}
			}
			return found, slices.Compact(actions), err
		}
		expect := func(asker *testPeer, strategy string) {
			t.Helper()
			found, actions, err := look(asker, "db", strategy)
			if len(found) != 1 || found[0].Peer != holder.net.ID() || !slices.Equal(actions, []string{"dht", "confirm"}) {
				t.Errorf("%s finds %v by %v: %v", strategy, found, actions, err)
			}
		}
		holder.mustAdd(t, "db", nil)
		expect(peers[2], "dht")

		// Gossip forgets who is in the groups. No asker has a hint, and nobody searches for the name of a replica.
		holder.Announce("group/red")
		for _, key := range []locate.Key{userKey("db"), systemKey("group/red")} {
			holder.monitor.SetGroup(key.Group(locate.Groups), false)
		}
		time.Sleep(5 * time.Second)
		if found, _, _ := look(peers[3], "db", "multicast"); len(found) > 0 {
			t.Fatal("the group still answers")
		}
		expect(peers[3], "auto")
		if got, err := peers[4].Holders(t.Context(), "group/red"); !slices.Equal(got, []peer.ID{holder.net.ID()}) {
			t.Errorf("the replicas are %v: %v", got, err)
		}

		// A record is only a lead, and a name that the DHT lacks is not searched for.
		if err := holder.Remove(t.Context(), "db"); err != nil {
			t.Fatal(err)
		}
		if _, _, err := look(peers[5], "db", "dht"); !errors.Is(err, api.ErrNotFound) {
			t.Errorf("a name that was removed: %v", err)
		}
		if _, actions, err := look(peers[5], "nothing", "auto"); !errors.Is(err, api.ErrNotFound) || !slices.Equal(actions, []string{"dht"}) {
			t.Errorf("a name that nobody has was looked for by %v: %v", actions, err)
		}
	})
}
