package monitor

import (
	"fmt"
	"testing"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"
)

func TestOneWrongClockIsOutvoted(t *testing.T) {
	const day = 24 * time.Hour
	for name, c := range map[string]struct {
		others      []time.Duration // how far ahead of this machine's
		early, late time.Duration
	}{
		"alone":                  {},
		"messages take time":     {others: []time.Duration{-300 * time.Millisecond, -200 * time.Millisecond}},
		"another is slow":        {others: []time.Duration{-day, 0}},
		"another is fast":        {others: []time.Duration{day, 0, 0}},
		"this one is slow":       {[]time.Duration{day, day}, day, day},
		"this one is fast":       {[]time.Duration{-day, -day}, -day, -day},
		"of two, this is behind": {[]time.Duration{day}, 0, day},
		"of two, this is ahead":  {[]time.Duration{-day}, -day, 0},
	} {
		var clock WallClock
		now := time.Unix(2e9, 0)
		for i, ahead := range c.others {
			clock.note(peer.ID(fmt.Sprint(i)), now.Add(ahead), now)
		}
		if early, late := clock.skews(now.Add(time.Minute)); early != c.early || late != c.late {
			t.Errorf("%s: the skews are %v and %v", name, early, late)
		}
		if early, late := clock.skews(now.Add(2 * readingLife)); early != 0 || late != 0 {
			t.Errorf("%s: peers that are long silent still give %v and %v", name, early, late)
		}
	}
}

func TestOnlyAMajorityOverrulesTheOwnClock(t *testing.T) {
	for _, ahead := range []time.Duration{-time.Hour, time.Hour} {
		var clock WallClock
		for _, want := range []time.Duration{0, ahead} {
			clock.note(peer.ID(want.String()), time.Now().Add(ahead), time.Now())
			if got := time.Until(clock.Now()).Round(time.Hour); got != want {
				t.Errorf("with %d others that are %v ahead, the time is %v ahead", len(clock.readings), ahead, got)
			}
		}
	}
}

func TestGossipCarriesTheClocks(t *testing.T) {
	t.Parallel()
	peers := startPeers(t, 2)
	await(t, "a peer has read the other's clock", func() bool {
		clock := &peers[0].Time
		clock.mu.Lock()
		defer clock.mu.Unlock()
		r, heard := clock.readings[peers[1].net.ID()]
		return heard && r.theirs.Sub(r.at).Abs() < time.Minute
	})
}
