package replication

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"strings"
	"sync"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"

	"example.com/kith/consensus/commit/commitpb"
	"example.com/kith/internal/run"
	"example.com/kith/internal/store"
	"example.com/kith/internal/wire"
	pb "example.com/kith/replication/replica/replicapb"
)

// A hindrance is what keeps the replica of a live peer from voting. Each peer
// judges its own replicas in Service.hindrance, and tells the others. Every
// description of a group and every safety check goes by that, through Service.up.

const (
	unhindered = pb.Hindrance_HINDRANCE_UNSPECIFIED
	// A hindered replica says so every tellEvery, and is believed for hindranceLasts.
	tellEvery      = time.Second
	hindranceLasts = 4 * tellEvery
	// joiningTakes is how long a change of members may keep one from serving, unremarked.
	joiningTakes = 2 * time.Second
)

type explanation struct{ reason, advice string }

var explanations = map[pb.Hindrance]explanation{
	pb.Hindrance_HINDRANCE_TWIN: {"its identity was seen running twice",
		"Stop the copy and delete its data directory, and then restart the original."},
	pb.Hindrance_HINDRANCE_COPIED: {"its files are a copy, which may be out of date",
		"It catches up by itself from a quorum of the other replicas. If too few of those vote, and these files were moved " +
			"and not put back from an earlier time, run `peer adopt` there."},
	pb.Hindrance_HINDRANCE_BEHIND: {"its files have gone back in time",
		"It catches up by itself from a quorum of the other replicas. Bring those back, or see `peer group recover` if they are lost."},
	pb.Hindrance_HINDRANCE_DISK_FULL:  {"its disk is nearly full, or it is out of file descriptors", "`peer doctor` there says which. Free some space, or delete objects."},
	pb.Hindrance_HINDRANCE_JOINING:    {"it is still copying from the replicas before it", "Keep those running."},
	pb.Hindrance_HINDRANCE_NO_REPLICA: {"its replica is not running", "See `peer doctor` and the log there."},
	pb.Hindrance_HINDRANCE_SILENT:     {"it does not answer", "See `peer doctor` there; it may be overloaded, paused or cut off."},
}

func explain(h pb.Hindrance) explanation {
	if known, ok := explanations[h]; ok {
		return known
	}
	return explanation{"a newer version of peer says so", "See `peer doctor` there."}
}

func hindranceOf(doubt commitpb.Doubt) pb.Hindrance {
	if doubt == commitpb.Doubt_DOUBT_COPIED {
		return pb.Hindrance_HINDRANCE_COPIED
	}
	return pb.Hindrance_HINDRANCE_BEHIND
}

// hindrances are what other peers have lately said of their replicas.
type hindrances struct {
	mu    sync.RWMutex
	heard map[replicaOf]heardHindrance
}

type replicaOf struct {
	group string
	peer  peer.ID
}

type heardHindrance struct {
	what  pb.Hindrance
	until time.Time
}

const maxHindrances = 4 * maxRoutes

func (t *hindrances) get(group string, id peer.ID) pb.Hindrance {
	t.mu.RLock()
	defer t.mu.RUnlock()
	if heard, ok := t.heard[replicaOf{group, id}]; ok && time.Now().Before(heard.until) {
		return heard.what
	}
	return unhindered
}

func (t *hindrances) note(group string, id peer.ID, what pb.Hindrance) {
	if what == unhindered && t.get(group, id) == unhindered {
		return
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.heard == nil {
		t.heard = map[replicaOf]heardHindrance{}
	}
	if len(t.heard) < maxHindrances {
		t.heard[replicaOf{group, id}] = heardHindrance{what, time.Now().Add(hindranceLasts)}
	}
}

func (t *hindrances) dropExpired() {
	t.mu.Lock()
	defer t.mu.Unlock()
	maps.DeleteFunc(t.heard, func(_ replicaOf, heard heardHindrance) bool { return time.Now().After(heard.until) })
}

// hindrance returns what keeps a peer's replica of a group from voting, if anything.
func (s *Service) hindrance(group string, id peer.ID) pb.Hindrance {
	if id != s.self {
		return s.hindrances.get(group, id)
	}
	r := s.held(group)
	if r == nil {
		return pb.Hindrance_HINDRANCE_NO_REPLICA
	}
	switch now := r.standing.Load(); {
	case s.silenced.Load():
		return pb.Hindrance_HINDRANCE_TWIN
	case r.ctx.Err() != nil:
		return pb.Hindrance_HINDRANCE_NO_REPLICA
	case now.Doubt != commitpb.Doubt_DOUBT_UNSPECIFIED:
		return hindranceOf(now.Doubt)
	case s.Store.Space() != store.Roomy:
		return pb.Hindrance_HINDRANCE_DISK_FULL
	case !now.Serving && r.isMember(now.Status) && time.Since(now.memberSince) > joiningTakes:
		return pb.Hindrance_HINDRANCE_JOINING
	}
	return unhindered
}

// hindered says which live members do not vote and why, with advice for the last.
func (s *Service) hindered(route route) string {
	var text strings.Builder
	var why explanation
	for _, id := range membersOf(route.config) {
		if what := s.hindrance(route.group, id); what != unhindered && s.hasData(route, id) {
			why = explain(what)
			fmt.Fprintf(&text, "%s does not vote: %s. ", s.nameOf(id), why.reason)
		}
	}
	return text.String() + why.advice
}

// tellHindrances keeps the other members informed, so that their metrics and
// their changes of members need not ask. A healthy group sends nothing.
func (s *Service) tellHindrances(ctx context.Context) {
	for told := map[string]bool{}; run.Sleep(ctx, tellEvery); {
		s.hindrances.dropExpired()
		hindered := map[string]bool{}
		for _, r := range s.allHeld() {
			what := s.hindrance(r.group, s.self)
			hindered[r.group] = what != unhindered
			if !hindered[r.group] && !told[r.group] {
				continue
			}
			for _, id := range membersOf(r.status().Config) {
				if id != s.self && s.alive(id) {
					s.channel.Send(id, wire.Encode(&pb.Frame{Group: r.group, Hindrance: &what}))
				}
			}
		}
		told = hindered
	}
}

// askMembers has each live member of a group say whether it votes.
func (s *Service) askMembers(ctx context.Context, group string) {
	asking, cancel := context.WithTimeout(ctx, confirmTimeout)
	defer cancel()
	members := membersOf(s.routes.config(group))
	router{s}.Parallel(len(members), func(i int) {
		if members[i] == s.self || !s.alive(members[i]) {
			return
		}
		_, err := s.call(asking, members[i], group, &pb.Request{Body: &pb.Request_Locate{Locate: &pb.Locate{}}})
		if err != nil && !errors.Is(ctx.Err(), context.Canceled) {
			s.hindrances.note(group, members[i], pb.Hindrance_HINDRANCE_SILENT)
		}
	})
}
