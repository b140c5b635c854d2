package nodesim

import (
	"context"
	"math/rand/v2"
	"sync"
	"time"

	"example.com/kith/api"
	"example.com/kith/api/client"
)

var _ = addWorkload("topics", publishAndSubscribe)

// topic is the only one of its group, so its positions have no gaps.
type topic struct {
	w         *world
	group     string
	published attempts

	mu sync.Mutex
	// told has what any publisher or subscriber was told is at each position.
	told map[uint64]telling
}

type telling struct {
	span
	message string
}

func publishAndSubscribe(w *world) (check func()) {
	t := &topic{w: w, group: pick(w.rand, groups...), told: map[uint64]telling{}}
	w.note("the topic is in %s", t.group)
	for range 2 {
		w.client(500*time.Millisecond, t.publish)
		s := &subscriber{topic: t}
		w.client(time.Second, func(r *rand.Rand) {
			_ = w.anyPeer(r).call(between(r, time.Second, 20*time.Second), "subscribe", s.follow)
		})
	}
	return t.check
}

func (t *topic) publish(r *rand.Rand) {
	a := t.published.begin("message-", t.group)
	var position uint64
	a.try(t.w, r, func(ctx context.Context, c *client.Client) (err error) {
		position, err = c.Publish(ctx, "news", []byte(a.id), client.InGroup(t.group), client.RequestID(a.id))
		return err
	})
	if a.acknowledged {
		t.tell(position, telling{a.span, a.id})
	}
}

// tell requires that no position is used twice.
func (t *topic) tell(position uint64, now telling) {
	t.mu.Lock()
	defer t.mu.Unlock()
	before, used := t.told[position]
	// A deleted group's positions end with it.
	deleted := t.w.resetDuring(t.group, since(before.began), func(r *reset) bool { return r.kind == emptied })
	if used && before.message != now.message && !deleted {
		t.w.failf("position %d was %s at %v, and %s at %v", position, before.message, before.span, now.message, now.span)
	}
	t.told[position] = now
}

// subscriber resumes where it was, through whichever peer.
type subscriber struct {
	*topic
	position uint64
}

func (s *subscriber) follow(ctx context.Context, c *client.Client) error {
	began := time.Now()
	for delivery, err := range c.Subscribe(ctx, []string{"news"}, client.InGroup(s.group), client.AfterPosition(s.position)) {
		if ctx.Err() != nil || s.w.working.Err() != nil {
			return nil
		}
		if err != nil {
			if !isPassing(err) && !s.w.resetDuring(s.group, since(firstDay), anyReset) {
				s.w.failf("a subscription after %d ended with: %v", s.position, err)
			}
			return err
		}
		for _, message := range delivery.Messages {
			// Positions jump at a reset.
			jumped := message.Position > s.position && s.w.resetDuring(s.group, since(firstDay), anyReset) && message.Position-s.position > maxPublished
			if message.Position != s.position+1 && !jumped {
				s.w.failf("a subscriber got position %d after %d", message.Position, s.position)
			}
			s.position = message.Position
			s.tell(message.Position, telling{since(began), string(message.Data)})
		}
	}
	return nil
}

// maxPublished is more messages than any run publishes.
const maxPublished = 10_000

// check reads the whole log, up to a last message.
func (t *topic) check() {
	if t.w.resetDuring(t.group, since(firstDay), isPartial) {
		return // the log may have a hole, at which a subscriber rightly stops
	}
	var messages []string
	t.w.insist("read the topic", func(ctx context.Context, c *client.Client) error {
		last, err := c.Publish(ctx, "news", []byte("last"), client.InGroup(t.group))
		if err != nil {
			return err
		}
		messages = nil
		for delivery, err := range c.Subscribe(ctx, []string{"news"}, client.InGroup(t.group), client.FromOldest()) {
			if err != nil {
				return err
			}
			for _, message := range delivery.Messages {
				messages = append(messages, string(message.Data))
				if t.tell(message.Position, telling{since(time.Now()), string(message.Data)}); message.Position == last {
					return nil
				}
			}
		}
		return api.Errorf(api.ErrUnavailable, "position %d never came", last)
	})
	counts := tally(messages)
	for _, a := range t.published.list {
		a.checkCount(t.w, t.group, counts[a.id])
	}
}
