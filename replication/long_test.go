package replication_test

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"

	"golang.org/x/sync/errgroup"

	"example.com/kith/api"
	kithv1 "example.com/kith/api/kith/v1"
	"example.com/kith/consensus/commit"
	"example.com/kith/replication/internal/peertest"
)

func TestLongValues(t *testing.T) {
	t.Parallel()
	peers := peertest.Start(t, 4, nil)
	outsider := peers[3]
	peertest.WaitUntil(t, "the group may have pieces", func() bool {
		return peers[0].Replicas.Get(api.MainGroup).Status().Config.Current.Level >= commit.Level1
	})

	t.Run("pushes through all peers each land once, and a watcher sees whole arrays", func(t *testing.T) {
		const clients, pushes = 16, 10
		var want []string
		running, ctx := new(errgroup.Group), peertest.Context(t)
		for client := range clients {
			for push := range pushes {
				want = append(want, fmt.Sprintf("%02d-%d-%s", client, push, strings.Repeat("x", 1000)))
			}
			own := slices.Clone(want[client*pushes:])
			running.Go(func() (err error) {
				for i := 0; i < pushes && err == nil; i++ {
					_, err = peers[client%4].Call(ctx, &kithv1.CallRequest{Name: "queue", Op: "queue.push", Args: []byte(own[i])})
				}
				return err
			})
		}
		var seen []string
		errSeenAll := errors.New("seen all")
		watchErr := outsider.Objects().Watch(ctx, api.MainGroup, "queue", func(res *kithv1.WatchResponse) error {
			for _, event := range res.Events {
				var items []string
				if err := json.Unmarshal(event.Value, &items); err != nil || len(items) <= len(seen) || !slices.Equal(items[:len(seen)], seen) {
					return errors.Join(fmt.Errorf("%d items do not go on from %d", len(items), len(seen)), err)
				}
				seen = items
			}
			if len(seen) == len(want) {
				return errSeenAll
			}
			return nil
		})
		if err := running.Wait(); err != nil || !errors.Is(watchErr, errSeenAll) {
			t.Fatal(err, watchErr)
		}
		if !slices.Equal(slices.Sorted(slices.Values(seen)), want) {
			t.Errorf("the queue has %d items, which are not those pushed", len(seen))
		}
	})

	t.Run("many readers and watchers of large values take turns", func(t *testing.T) {
		value := bytes.Repeat([]byte("v"), 1<<20)
		peertest.Must(outsider.Put(peertest.Context(t), &kithv1.PutRequest{Name: "large", Value: value}))(t)
		readers, ctx := errgroup.WithContext(peertest.Context(t))
		for i := range 40 {
			readers.Go(func() error {
				p, got := peers[2+i%2], []byte(nil)
				var err error
				if i%4 < 3 {
					var res *kithv1.GetResponse
					res, err = p.Get(ctx, &kithv1.GetRequest{Name: "large"})
					got = res.GetValue()
				} else {
					err = p.Objects().Watch(ctx, api.MainGroup, "large", func(res *kithv1.WatchResponse) error {
						if len(res.Events) == 0 {
							return nil
						}
						got = res.Events[0].Value
						return errors.ErrUnsupported // any error ends it
					})
				}
				if !bytes.Equal(got, value) {
					return errors.Join(fmt.Errorf("reader %d got %d bytes", i, len(got)), err)
				}
				return nil
			})
		}
		peertest.Check(t, readers.Wait())
	})
}
