package web

import (
	"cmp"
	"context"
	"net/url"
	"slices"
	"strings"
	"time"

	kithv1 "example.com/kith/api/kith/v1"
)

const maxTasks = 50

type groupsView struct {
	At     time.Time `json:"at"`
	Groups []group   `json:"groups"`
}

type group struct {
	Name        string `json:"name"`
	Quorum      string `json:"quorum"`
	Consistency string `json:"consistency"`
	ReadOnly    bool   `json:"read_only"`
	// Margin is how many more replicas may fail, or -1 if writes have stopped.
	Margin   int         `json:"margin"`
	Replicas []peerState `json:"replicas"`
}

// peerState is a replica or a thread: its peer, and its state.
type peerState struct {
	Peer  string `json:"peer"`
	State string `json:"state"`
}

func (s *Server) groups(ctx context.Context) (groupsView, error) {
	v := groupsView{Groups: []group{}}
	for _, h := range s.cfg.Groups.Survey(ctx) {
		g := group{h.GetName(), h.GetQuorum().GetForm(), h.GetConsistency(), h.GetReadOnly(), h.Margin, []peerState{}}
		for _, m := range h.GetMembers() {
			g.Replicas = append(g.Replicas, peerState{cmp.Or(m.GetName(), m.GetId()), m.GetState()})
		}
		v.Groups = append(v.Groups, g)
	}
	v.At = time.Now()
	return v, nil
}

type tasksView struct {
	At     time.Time      `json:"at"`
	Counts map[string]int `json:"counts"`
	Jobs   []job          `json:"jobs"`
}

// job is a task or a computation. It has no room for arguments, output or the
// text of errors, which may hold values.
type job struct {
	ID      string      `json:"id,omitempty"`
	Name    string      `json:"name"`
	Object  string      `json:"object,omitempty"`
	Group   string      `json:"group,omitempty"`
	State   string      `json:"state"`
	Threads []peerState `json:"threads"`
	Runs    uint32      `json:"runs,omitempty"`
	Began   time.Time   `json:"began"`
	Ended   time.Time   `json:"ended,omitzero"`
}

// tasks counts the tasks of the last day, and keeps the most pressing in memory.
func (s *Server) tasks(ctx context.Context) (tasksView, error) {
	v := tasksView{Counts: map[string]int{}, Jobs: []job{}}
	rank := func(j job) int { return -slices.Index([]string{"waiting", "running"}, j.State) }
	for from := ""; ; {
		page, next, err := s.cfg.Tasks.List(ctx, "", from)
		if err != nil {
			return tasksView{}, err
		}
		for _, t := range page {
			j := jobOfTask(t)
			v.Jobs = append(v.Jobs, j)
			v.Counts[j.State]++
		}
		slices.SortFunc(v.Jobs, func(a, b job) int { return cmp.Or(rank(a)-rank(b), b.Began.Compare(a.Began), cmp.Compare(a.ID, b.ID)) })
		v.Jobs = v.Jobs[:min(len(v.Jobs), maxTasks)]
		from = next
		if from == "" {
			v.At, v.Jobs = time.Now(), slices.Clone(v.Jobs)
			return v, nil
		}
	}
}

func jobOfTask(t *kithv1.Task) job {
	spec := t.GetSpec()
	j := job{
		ID: t.GetId(), Name: spec.GetName(), Object: spec.GetObject(), Group: spec.GetGroup(), Threads: []peerState{}, Runs: t.GetRuns(),
		State: strings.ToLower(strings.TrimPrefix(t.GetState().String(), "TASK_STATE_")), Began: t.GetSubmitted().AsTime(),
	}
	if t.GetEnded() != nil {
		j.Ended = t.GetEnded().AsTime()
	}
	for _, worker := range t.GetWorkers() {
		j.Threads = append(j.Threads, peerState{worker, j.State})
	}
	return j
}

func (s *Server) computations(context.Context, url.Values) (any, error) {
	jobs := []job{}
	for _, trace := range s.cfg.Groups.Traces() {
		j := job{Name: trace.Op, Object: trace.Object, Group: trace.Group, State: "succeeded", Threads: []peerState{}, Began: trace.Began, Ended: trace.Ended}
		if trace.Ended.IsZero() {
			j.State = "running"
		} else if trace.Failed {
			j.State = "failed"
		}
		for _, thread := range trace.Threads {
			j.Threads = append(j.Threads, peerState{thread.Home, thread.State})
		}
		jobs = append(jobs, j)
	}
	return jobs, nil
}
