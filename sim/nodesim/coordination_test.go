package nodesim

import (
	"context"
	"errors"
	"fmt"
	"testing"
	"time"

	"example.com/kith/api"
	"example.com/kith/api/client"
	"example.com/kith/internal/simnet"
)

var inRed = client.InGroup("red")

// outsider places the group red, and returns a machine that has no replica of it.
func (w *world) outsider() (outsider *machine, replicas []*machine) {
	for len(w.all()) < 4 {
		join(w)
	}
	all := w.all()
	w.place("red", all[:3]...)
	return all[3], all[:3]
}

func (w *world) slowDown(m *machine, bytesPerSecond int) {
	w.links.add(func(_, to int, link *simnet.Link) {
		if to == m.index {
			link.BytesPerSecond = bytesPerSecond
		}
	})
}

func (w *world) putLargest(at *machine, name string, in client.Option) {
	w.must("put", at.call(time.Minute, "put", func(ctx context.Context, c *client.Client) error {
		_, err := c.Put(ctx, name, make([]byte, api.MaxValueBytes), in)
		return err
	}))
}

func TestAWatchGetsLargeValuesOverASlowLinkUntilItIsCutOff(t *testing.T) {
	simulate(t, 1, func(w *world) {
		outsider, replicas := w.outsider()
		w.putLargest(replicas[0], "large/listed", inRed)
		w.slowDown(outsider, 128<<10)
		var cutAt time.Time
		updates := 0
		err := outsider.call(5*time.Minute, "watch", func(ctx context.Context, c *client.Client) error {
			for update, err := range c.Watch(ctx, "large/", inRed) {
				if err != nil {
					return err
				}
				if len(update.Changes) == 0 {
					continue
				}
				updates++
				w.putLargest(replicas[0], fmt.Sprint("large/", updates), inRed)
				if updates == 2 {
					time.Sleep(5 * time.Second) // the third value is under way
					w.links.cutOff(outsider)
					cutAt = time.Now()
				}
			}
			return nil
		})
		if updates != 2 || !errors.Is(err, api.ErrUnavailable) || time.Since(cutAt) > 15*time.Second {
			w.failf("after %d values and a cut at %s, the watch ended with: %v", updates, clock(cutAt), err)
		}
	})
}

func TestASubscriberCatchesUpOverASlowLink(t *testing.T) {
	simulate(t, 1, func(w *world) {
		outsider, replicas := w.outsider()
		const messages = 4
		for range messages {
			w.must("publish", replicas[0].call(time.Minute, "publish", func(ctx context.Context, c *client.Client) error {
				_, err := c.Publish(ctx, "news", make([]byte, 1000<<10), inRed)
				return err
			}))
		}
		w.slowDown(outsider, 128<<10)
		got := 0
		err := outsider.call(3*time.Minute, "subscribe", func(ctx context.Context, c *client.Client) error {
			for delivery, err := range c.Subscribe(ctx, []string{"news"}, inRed, client.FromOldest()) {
				if got += len(delivery.Messages); err != nil || got == messages {
					return err
				}
			}
			return nil
		})
		if got != messages {
			w.failf("it got %d of %d messages: %v", got, messages, err)
		}
	})
}

func TestACausalCopyFetchesALargeValueOverASlowLink(t *testing.T) {
	simulate(t, 1, func(w *world) {
		writer, reader, inNotes := w.all()[0], w.all()[1], client.InGroup("notes")
		w.insist("create", func(ctx context.Context, c *client.Client) error {
			_, err := c.CreateGroup(ctx, "notes", client.GroupSettings{Consistency: api.Causal, Members: []string{writer.id}})
			return err
		})
		w.putLargest(writer, "large", inNotes)
		w.slowDown(reader, 56<<10)
		w.must("get", reader.call(3*time.Minute, "get", func(ctx context.Context, c *client.Client) error {
			_, err := c.Get(ctx, "large", inNotes)
			return err
		}))
	})
}

func TestAPublicationToADeletedGroupIsKnownToHaveFailed(t *testing.T) {
	simulate(t, 1, func(w *world) {
		outsider, replicas := w.outsider()
		publish := func() error {
			return outsider.call(10*time.Second, "publish", func(ctx context.Context, c *client.Client) error {
				_, err := c.Publish(ctx, "news", nil, inRed)
				return err
			})
		}
		w.must("publish", eventually(publish))
		w.must("delete", replicas[0].call(time.Minute, "delete", func(ctx context.Context, c *client.Client) error {
			return c.DeleteGroup(ctx, "red", true)
		}))
		if err := publish(); !errors.Is(err, api.ErrNotFound) {
			w.failf("the publication ended with: %v", err)
		}
	})
}
