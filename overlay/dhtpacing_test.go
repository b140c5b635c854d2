package overlay

import (
	"context"
	"errors"
	"slices"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"

	"example.com/kith/internal/simnet"
)

func TestLookupsOfAddressesArePaced(t *testing.T) {
	inLargeNetwork(t, func(t *testing.T, _ *simnet.Network, hubs []*Network, a, b *Network) {
		noteAllRunning(1, append(hubs, a)...)
		// searches wants an address once a second. Only a search takes any virtual time.
		searches := func(during time.Duration) (n int) {
			for end := time.Now().Add(during); time.Now().Before(end); time.Sleep(time.Second) {
				began := time.Now()
				if a.lookUp(t.Context(), b.ID()); time.Since(began) > 0 {
					n++
				}
			}
			return n
		}
		if got := searches(14 * time.Minute); got != 3 {
			t.Errorf("a dead member was looked up %d times in 14 minutes, want 3", got)
		}
		a.NoteRunning(b.ID(), 1)
		if got := searches(10 * time.Second); got != 3 {
			t.Errorf("a running member was looked up %d times at first, want 3", got)
		}
		if got := searches(3 * time.Minute); got != 12 {
			t.Errorf("a running member was looked up %d times in 3 minutes, want 12", got)
		}
		for _, id := range a.book.IDs() {
			if !a.isRunning(id) {
				a.Forget(id)
			}
		}
		if got := searches(5 * time.Second); got != 5 {
			t.Errorf("in a small network, a running member was looked up %d times of 5", got)
		}
	})
}

func TestPublicationsArePaced(t *testing.T) {
	const s = time.Second
	for name, c := range map[string]struct {
		remembered, restarts int // the keeper restarts that often, a second apart
		fails                bool
		during               time.Duration
		want                 []time.Duration
	}{
		"a change waits for calm":       {restarts: 1, during: time.Hour, want: []time.Duration{2 * s}},
		"changes that go on":            {restarts: 70, during: time.Hour, want: []time.Duration{30 * s, 60 * s, 71 * s}},
		"the start of a large network":  {remembered: 100, restarts: 1, during: time.Hour, want: []time.Duration{20 * s}},
		"a start with endless arrivals": {remembered: 100, restarts: 125, during: time.Hour, want: []time.Duration{120 * s, 126 * s}},
		"renewals":                      {restarts: 1, during: 17 * time.Hour, want: []time.Duration{2 * s, 8 * time.Hour, 16 * time.Hour}},
		"a keeper that fails":           {restarts: 1, fails: true, during: 30 * s, want: []time.Duration{2 * s, 12 * s, 22 * s}},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				var sent []time.Duration
				began := time.Now()
				p := newProvider("self", c.remembered, func(context.Context, peer.ID, []string) error {
					if sent = append(sent, time.Since(began).Truncate(s)); c.fails {
						return errors.New("it is silent")
					}
					return nil
				})
				ctx, cancel := context.WithTimeout(t.Context(), c.during)
				defer cancel()
				var providing sync.WaitGroup
				providing.Go(func() { p.keepProviding(ctx) })
				p.Provide("one")
				p.Provide("two")
				time.Sleep(s / 10) // they have found no keeper
				for boots := range c.restarts {
					p.NoteRunning("keeper", uint64(boots))
					time.Sleep(s + s/1000) // so that no restart falls on a timer
				}
				if providing.Wait(); !slices.Equal(sent, c.want) {
					t.Errorf("the records were sent at %v, want %v", sent, c.want)
				}
			})
		})
	}
}
