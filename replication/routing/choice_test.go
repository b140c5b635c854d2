package routing

import (
	"slices"
	"testing"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"
)

func TestOrderOfMembers(t *testing.T) {
	const ms = time.Millisecond
	ready := func(id peer.ID, rtt time.Duration) choice { return choice{id: id, up: true, connected: true, rtt: rtt} }
	for name, c := range map[string]struct {
		byHash []choice
		want   []peer.ID
	}{
		"the nearest is first":           {[]choice{ready("a", 150*ms), ready("b", 60*ms), ready("c", 10*ms)}, []peer.ID{"c", "b", "a"}},
		"a local network goes by hash":   {[]choice{ready("a", 2*ms), ready("b", ms), ready("c", ms/10)}, []peer.ID{"a", "b", "c"}},
		"so do sites about equally far":  {[]choice{ready("a", 150*ms), ready("b", 58*ms), ready("c", 50*ms)}, []peer.ID{"b", "c", "a"}},
		"an unknown distance is far":     {[]choice{ready("a", 0), ready("b", 200*ms)}, []peer.ID{"b", "a"}},
		"with none known, the hash":      {[]choice{ready("a", 0), ready("b", 0)}, []peer.ID{"a", "b"}},
		"no dial is waited for":          {[]choice{{id: "a", up: true, rtt: ms}, ready("b", 55*ms), ready("c", 50*ms)}, []peer.ID{"b", "c", "a"}},
		"one that is down is tried last": {[]choice{{id: "a", connected: true, rtt: ms}, {id: "b", up: true, rtt: 90 * ms}, ready("c", 150*ms)}, []peer.ID{"c", "b", "a"}},
	} {
		sortByDistance(c.byHash)
		if got := readyFirst(c.byHash); !slices.Equal(got, c.want) {
			t.Errorf("%s: got %q, want %q", name, got, c.want)
		}
	}
}

func TestSurveysAreSpacedAndKeepTheLastResult(t *testing.T) {
	var s surveys
	now := time.Now()
	if !s.begin("a", now) || !s.begin("b", now) || s.begin("a", now.Add(surveyEvery/2)) {
		t.Error("each peer is to be surveyed once in a period")
	}
	s.note("a", time.Second)
	if !s.begin("a", now.Add(surveyEvery)) || s.rtt("a") != time.Second || s.rtt("b") != 0 {
		t.Errorf("during the next survey the distances are %s and %s", s.rtt("a"), s.rtt("b"))
	}
}
