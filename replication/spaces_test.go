package replication_test

import (
	"errors"
	"fmt"
	"slices"
	"strconv"
	"sync"
	"testing"
	"time"

	"google.golang.org/protobuf/proto"

	"example.com/kith/api"
	"example.com/kith/replication"
	"example.com/kith/replication/internal/peertest"
)

func TestSpaces(t *testing.T) {
	t.Parallel()
	peers := peertest.Start(t, 4, nil)
	outsider := peers[3]
	peertest.Must(peers[0].Admin.Create(peertest.Context(t), "other", nil))(t)
	write := func(t *testing.T, fn func(*replication.Tx)) replication.Outcome {
		t.Helper()
		return peertest.Must(outsider.Transact(peertest.Context(t), replication.Update{Run: func(tx *replication.Tx) ([]byte, error) { fn(tx); return nil, nil }}))(t)
	}

	t.Run("each run that commits sees the one before, across groups", func(t *testing.T) {
		turn, mirror := replication.Key{Space: "turns", Name: "n"}, replication.Key{Group: "other", Name: "mirror"}
		outcomes := make([]replication.Outcome, 8)
		var updates sync.WaitGroup
		for i := range outcomes {
			updates.Go(func() {
				var err error
				outcomes[i], err = peers[i%4].Transact(peertest.Context(t), replication.Update{Run: func(tx *replication.Tx) ([]byte, error) {
					o, err := tx.Get(turn)
					n, _ := strconv.Atoi(string(o.Value))
					next := []byte(strconv.Itoa(n + 1))
					tx.Put(turn, next, 0)
					tx.Put(mirror, next, 0)
					return next, err
				}})
				if err != nil {
					t.Error(err)
				}
			})
		}
		updates.Wait()
		slices.SortFunc(outcomes, func(a, b replication.Outcome) int { return slices.Compare(a.Versions, b.Versions) })
		for i, outcome := range outcomes {
			if string(outcome.Result) != strconv.Itoa(i+1) {
				t.Fatalf("in the order of their versions, the outcomes are %v", outcomes)
			}
		}
		for i, k := range []replication.Key{turn, mirror} {
			if o := peertest.Must(outsider.Read(peertest.Context(t), k))(t); string(o.Value) != "8" || o.Version != outcomes[7].Versions[i] {
				t.Errorf("%v is %v after %v", k, o, outcomes[7])
			}
		}
	})

	t.Run("an id keeps the first outcome, and an error its kind", func(t *testing.T) {
		for _, result := range []string{"first", "second"} {
			outcome, err := outsider.Transact(peertest.Context(t), replication.Update{RequestID: "once", Run: func(*replication.Tx) ([]byte, error) { return []byte(result), nil }})
			if string(outcome.Result) != "first" {
				t.Errorf("got %q, %v", outcome.Result, err)
			}
		}
		_, err := outsider.Transact(peertest.Context(t), replication.Update{Run: func(tx *replication.Tx) ([]byte, error) {
			tx.Put(replication.Key{Name: "never"}, nil, 0)
			return nil, api.Errorf(api.ErrCondition, "no")
		}})
		if o := peertest.Must(outsider.Read(peertest.Context(t), replication.Key{Name: "never"}))(t); !errors.Is(err, api.ErrCondition) || o.Version != 0 {
			t.Errorf("got %v, and left %v", err, o)
		}
	})

	t.Run("a space is scanned in pages, apart from others and from users", func(t *testing.T) {
		write(t, func(tx *replication.Tx) {
			for _, k := range []replication.Key{{"", "s", "a"}, {"", "s", "b1"}, {"", "s", "b2"}, {"", "s", "b3"}, {"", "s", "c"}, {"", "s2", "b"}} {
				tx.Put(k, []byte(k.Name), 0)
			}
		})
		var pages []string
		for from, more := "", true; more; more = from != "" {
			page, next, err := outsider.Scan(peertest.Context(t), replication.Key{Space: "s", Name: "b"}, from, 2)
			if from = next; err != nil {
				t.Fatal(err)
			}
			for _, o := range page {
				pages = append(pages, fmt.Sprintf("%s=%s", o.Name, o.Value))
			}
			pages = append(pages, "|")
		}
		if got := fmt.Sprint(pages); got != "[b1=b1 b2=b2 | b3=b3 |]" {
			t.Errorf("the pages are %s", got)
		}
		if listed, _, err := outsider.Objects().List(peertest.Context(t), api.MainGroup, "", "", 0); err != nil || len(listed) != 0 {
			t.Errorf("users see %v, %v", listed, err)
		}
	})

	t.Run("a follower sees an object expire", func(t *testing.T) {
		k, finished := replication.Key{Space: "lease", Name: "x"}, errors.New("finished")
		version := write(t, func(tx *replication.Tx) { tx.Put(k, []byte("held"), 0) }).Versions[0]
		var seen []replication.Object
		err := outsider.Follow(peertest.Context(t), replication.Key{Space: "lease"}, func(changed []replication.Object, current bool) error {
			if seen = append(seen, changed...); current {
				write(t, func(tx *replication.Tx) { tx.Put(k, nil, time.Millisecond) })
			}
			if len(changed) > 0 && changed[0].Version == 0 {
				return finished
			}
			return nil
		})
		if !errors.Is(err, finished) || seen[0].Name != "x" || seen[0].Version != version {
			t.Errorf("saw %v, and then %v", seen, err)
		}
	})

	t.Run("an idle peer asks for the epoch before it counts on it", func(t *testing.T) {
		idle := peers[slices.IndexFunc(peers, func(p *peertest.Peer) bool { return p.Replicas.Get("other") == nil })]
		peertest.Must(idle.Read(peertest.Context(t), replication.Key{Group: "other", Name: "x"}))(t)
		old := proto.CloneOf(idle.Routes.Config("other"))
		current := old.Epoch
		old.Epoch--
		idle.Routes.Forget("other", old.Incarnation) // and with that, when it was last used
		idle.Routes.Learn("other", old, nil)
		if epoch := peertest.Must(idle.Router.Epoch(peertest.Context(t), "other"))(t); epoch < current {
			t.Errorf("it counts from the epoch %d, which %d has followed", epoch, current)
		}
	})
}
