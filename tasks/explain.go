package tasks

import (
	"context"
	"errors"
	"maps"
	"slices"
	"strings"
	"sync"
	"time"

	lru "github.com/hashicorp/golang-lru/v2"
	"github.com/libp2p/go-libp2p/core/peer"

	"example.com/kith/api"
	kithv1 "example.com/kith/api/kith/v1"
	"example.com/kith/internal/access"
	"example.com/kith/internal/run"
	pb "example.com/kith/tasks/taskpb"
)

const (
	// One page of tasks asks about maxQuestions kinds of task, at maxAsked workers each, for up to explainTime.
	maxQuestions, maxAsked = 16, 8
	explainTime            = 1500 * time.Millisecond
	// answerLife spares the later pages of a list the asking.
	answerLife = 500 * time.Millisecond

	anySlot    = "a peer with room for it"
	endOfDrain = "the end of a drain"
)

// question is what the waiting tasks with one answer have in common.
type question struct {
	poolKey
	onlyOn peer.ID
}

// answer has the peers at which a task waits, by what it waits for there.
type answer struct {
	reasons map[string][]string
	given   time.Time
}

// explainer asks workers what tasks wait for. Storing that would take a commit for each task and change.
type explainer struct {
	peers   *peers
	answers *lru.Cache[question, answer]
}

func newExplainer(p *peers) *explainer {
	answers, _ := lru.New[question, answer](4 * maxQuestions) // the size is positive
	return &explainer{p, answers}
}

// explain fills in WaitingFor.
func (e *explainer) explain(ctx context.Context, records []record) {
	waiting := map[question][]record{}
	var questions []question
	for _, r := range records {
		if r.Task.State != kithv1.TaskState_TASK_STATE_WAITING {
			continue
		}
		r.Task.WaitingFor = anySlot
		q := question{poolKeyOf(r), peer.ID(r.OnlyOn)}
		if waiting[q] == nil && len(questions) < maxQuestions {
			questions = append(questions, q)
		}
		waiting[q] = append(waiting[q], r)
	}
	named := access.CallerOf(ctx) == nil // the peers' names are for members
	run.Each(questions, func(_ int, q question) {
		known, ok := e.answers.Get(q)
		if !ok || time.Since(known.given) > answerLife {
			known.reasons = e.ask(ctx, q)
			known.given = time.Now()
			e.answers.Add(q, known)
		}
		text := known.text(named)
		for _, r := range waiting[q] {
			r.Task.WaitingFor = text
			if absent := r.absent(); len(absent) > 0 {
				r.Task.WaitingFor = "the return of " + absent[0].WorkerName + ", or " + text
			}
		}
	})
}

func (e *explainer) ask(ctx context.Context, q question) map[string][]string {
	ctx, cancel := context.WithTimeout(ctx, explainTime)
	defer cancel()
	workers := []peer.ID{q.onlyOn}
	if q.onlyOn == "" {
		var err error
		switch workers, err = e.peers.matching(ctx, q.poolKey); {
		case errors.Is(err, api.ErrNotFound), errors.Is(err, api.ErrDenied):
			return map[string][]string{"a live peer that can run it": nil}
		case err != nil:
			return map[string][]string{anySlot: nil}
		case len(workers) == 0:
			return map[string][]string{endOfDrain: nil}
		}
	}
	var mu sync.Mutex
	reasons := map[string][]string{}
	run.Each(workers[:min(len(workers), maxAsked)], func(_ int, worker peer.ID) {
		res, err := e.peers.call(ctx, worker, explainTime, &pb.Request{Body: &pb.Request_Explain{Explain: &pb.Explain{Command: q.command}}})
		reason := res.GetWaitsFor()
		if err != nil {
			reason = "room"
		} else if reason == "" {
			reason = "its turn"
		}
		m, _ := e.peers.monitor.Member(worker)
		mu.Lock()
		defer mu.Unlock()
		reasons[reason] = append(reasons[reason], m.Name)
	})
	return reasons
}

func (a answer) text(named bool) string {
	reasons := slices.Sorted(maps.Keys(a.reasons))
	for i, reason := range reasons {
		if at := a.reasons[reason]; named && len(at) > 0 {
			reasons[i] += " on " + firstFew(slices.Clone(at))
		}
	}
	return strings.Join(reasons, "; or ")
}
