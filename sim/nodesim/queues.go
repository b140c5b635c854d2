package nodesim

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"sync"
	"time"

	"example.com/kith/api"
	"example.com/kith/api/client"
)

var _ = addWorkload("request ids", requestIDs)

// attempt is a write that is repeated under one request id, through any peer.
type attempt struct {
	// span lasts from the first try until the first success.
	span
	id     string
	groups []string
	// acknowledged and uncertain say whether any try succeeded, or may have.
	acknowledged, uncertain bool
}

// try makes the request a few times, until its outcome is known.
func (a *attempt) try(w *world, r *rand.Rand, do request) {
	for range 3 {
		err := w.call(r, fmt.Sprint(a.id, " in ", a.groups), do)
		a.uncertain = a.uncertain || isUnknown(err)
		if err == nil && !a.acknowledged {
			a.acknowledged, a.ended = true, time.Now()
		}
		if !isUnknown(err) {
			return
		}
	}
}

// attempts is a list to which several clients add.
type attempts struct {
	mu   sync.Mutex
	list []*attempt
}

func (l *attempts) begin(prefix string, groups ...string) *attempt {
	l.mu.Lock()
	defer l.mu.Unlock()
	a := &attempt{span: span{time.Now(), time.Now().Add(year)}, id: fmt.Sprint(prefix, len(l.list)), groups: groups}
	l.list = append(l.list, a)
	return a
}

// checkCount judges how often an attempt took effect in a group.
func (a *attempt) checkCount(w *world, group string, count int) {
	partial := w.resetDuring(group, since(a.began), isPartial)
	// The first group holds the record of the id, and may have lost it.
	forgotten := group != a.groups[0] && w.mayBeLost(a.groups[0], a.span)
	switch {
	case count > 1 && !partial && !forgotten:
		w.failf("%s was applied %d times in %s", a.id, count, group)
	case count > 0 && !a.acknowledged && !a.uncertain:
		w.failf("%s was applied in %s, although every try said that it was not", a.id, group)
	case count == 0 && a.acknowledged && !w.mayBeLost(group, a.span):
		w.failf("%s, which was acknowledged at %s, is missing from %s", a.id, clock(a.ended), group)
	}
}

// longItem makes an item so long that a queue of a few takes several pages.
func longItem(item string) []byte { return fmt.Appendf(nil, "%-1500s", item) }

// readQueue returns the items of a queue in a sound network.
func (w *world) readQueue(group, name string) (items []string) {
	w.insist("read "+name, func(ctx context.Context, c *client.Client) error {
		object, err := c.Get(ctx, name, client.InGroup(group))
		if errors.Is(err, api.ErrNotFound) {
			return nil
		} else if err != nil {
			return err
		}
		return json.Unmarshal(object.Value, &items)
	})
	for i, item := range items {
		items[i] = strings.TrimRight(item, " ")
	}
	w.trace("%s/%s is %v", group, name, items)
	return items
}

func tally(items []string) map[string]int {
	counts := map[string]int{}
	for _, item := range items {
		counts[item]++
	}
	return counts
}

// requestIDs pushes each id to the queues of one group or two. Some are repeated much later.
func requestIDs(w *world) (check func()) {
	var all attempts
	for range 2 {
		var own []*attempt
		w.client(500*time.Millisecond, func(r *rand.Rand) {
			var a *attempt
			if len(own) > 0 && r.IntN(4) == 0 {
				a = pick(r, own...)
			} else {
				in := shuffled(r, groups)[:1+r.IntN(2)]
				if w.isOrdered(in[len(in)-1]) { // it can only be a transaction's own group
					slices.Reverse(in)
				}
				a = all.begin("push-", in...)
				own = append(own, a)
			}
			a.try(w, r, pushID(a))
		})
	}
	return func() {
		counts := map[string]map[string]int{}
		for _, group := range groups {
			counts[group] = tally(w.readQueue(group, "ids"))
		}
		for _, a := range all.list {
			first, last := counts[a.groups[0]][a.id], counts[a.groups[len(a.groups)-1]][a.id]
			if first != last && !a.spansReset(w) {
				w.failf("%s was applied %d and %d times in %v", a.id, first, last, a.groups)
			}
			for _, group := range a.groups {
				a.checkCount(w, group, counts[group][a.id])
			}
		}
	}
}

// spansReset reports whether a group of a write across groups may have lost its
// part, while the other has kept its own.
func (a *attempt) spansReset(w *world) bool {
	return len(a.groups) > 1 && slices.ContainsFunc(a.groups, func(group string) bool { return w.resetDuring(group, since(a.began), losesWrites) })
}

func pushID(a *attempt) request {
	return func(ctx context.Context, c *client.Client) error {
		if len(a.groups) == 1 {
			_, err := c.Call(ctx, "ids", "queue.push", longItem(a.id), client.InGroup(a.groups[0]), client.RequestID(a.id))
			return err
		}
		var txn client.Txn
		for _, group := range a.groups {
			txn.Call("ids", "queue.push", longItem(a.id), client.InGroup(group))
		}
		_, err := c.Txn(ctx, &txn, client.InGroup(a.groups[0]), client.RequestID(a.id))
		return err
	}
}
