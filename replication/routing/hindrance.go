package routing

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/hashicorp/golang-lru/v2/simplelru"
	"github.com/libp2p/go-libp2p/core/peer"

	"example.com/kith/internal/run"
	"example.com/kith/replication/replica"
	pb "example.com/kith/replication/replica/replicapb"
)

// A hindered replica says so every tellEvery, and is believed for hindranceLasts.
const (
	tellEvery      = time.Second
	hindranceLasts = 4 * tellEvery
)

// hindrances are what other peers have lately said of their replicas.
type hindrances struct {
	mu    sync.RWMutex
	heard *simplelru.LRU[replicaOf, heardHindrance] // the oldest is the first to expire
}

type replicaOf struct {
	group string
	peer  peer.ID
}

type heardHindrance struct {
	what  pb.Hindrance
	until time.Time
}

const maxHindrances = 4 * MaxGroups

func (t *hindrances) get(group string, id peer.ID) pb.Hindrance {
	t.mu.RLock()
	defer t.mu.RUnlock()
	if t.heard == nil {
		return replica.Unhindered
	}
	if heard, ok := t.heard.Peek(replicaOf{group, id}); ok && time.Now().Before(heard.until) {
		return heard.what
	}
	return replica.Unhindered
}

func (t *hindrances) note(group string, id peer.ID, what pb.Hindrance) {
	if what == replica.Unhindered && t.get(group, id) == replica.Unhindered {
		return
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.heard == nil {
		t.heard, _ = simplelru.NewLRU[replicaOf, heardHindrance](maxHindrances, nil) // only a size below 1 fails
	}
	t.heard.Add(replicaOf{group, id}, heardHindrance{what, time.Now().Add(hindranceLasts)})
}

// Hindered says which live members do not vote and why, with advice for the last.
func (l *Liveness) Hindered(route Route) string {
	var text strings.Builder
	var why replica.Explanation
	for _, id := range replica.Members(route.Config) {
		if what := l.Hindrance(route.Group, id); what != replica.Unhindered && l.HasData(route, id) {
			why = replica.Explain(what)
			fmt.Fprintf(&text, "%s does not vote: %s. ", l.Peers.Name(id), why.Reason)
		}
	}
	return text.String() + why.Advice
}

// TellHindrances keeps the other members informed, so that their metrics and
// their changes of members need not ask. A healthy group sends nothing.
func (l *Liveness) TellHindrances(ctx context.Context) {
	for told := map[string]bool{}; run.Beat(ctx, tellEvery); {
		hindered := map[string]bool{}
		for _, r := range l.Replicas.All() {
			what := l.Hindrance(r.Group, l.Peers.Self)
			hindered[r.Group] = what != replica.Unhindered
			if !hindered[r.Group] && !told[r.Group] {
				continue
			}
			for _, id := range replica.Members(r.Status().Config) {
				if id != l.Peers.Self && l.Peers.Alive(id) {
					l.Replicas.TellHindrance(id, r.Group, what)
				}
			}
		}
		told = hindered
	}
}

// Hindrance returns what keeps a peer's replica of a group from voting, if anything.
func (l *Liveness) Hindrance(group string, id peer.ID) pb.Hindrance {
	if id == l.Peers.Self {
		return l.Replicas.Hindrance(group)
	}
	if r := l.Replicas.Get(group); r != nil && slices.Contains(replica.PeerIDs(r.Status().Outdated), id) {
		return pb.Hindrance_HINDRANCE_OUTDATED
	}
	return l.hindrances.get(group, id)
}

// NoteHindrance takes what another peer says of its replica.
func (l *Liveness) NoteHindrance(group string, id peer.ID, what pb.Hindrance) {
	l.hindrances.note(group, id, what)
}
