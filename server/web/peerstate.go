package web

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"slices"

	"example.com/kith/api/client"
)

// StateQuery is the query that every peer answers with DescribeState.
const StateQuery = "kith.state"

// peerState is what only a peer itself knows.
type peerState struct {
	Worker   client.Worker           `json:"worker"`
	Forwards []client.LastingForward `json:"forwards"`

	name string
}

// DescribeState answers another peer's dashboard.
func DescribeState(ctx context.Context, own *client.Client) ([]byte, error) {
	worker, workerErr := own.Worker(ctx)
	forwards, forwardsErr := own.Forwards(ctx)
	for i, f := range forwards {
		if f.Holder != nil {
			forwards[i].Holder = &client.Resource{PeerName: f.Holder.PeerName}
		}
	}
	for i := range worker.Runs {
		worker.Runs[i] = client.WorkerRun{} // only their number is shown
	}
	data, err := json.Marshal(peerState{Worker: worker, Forwards: forwards})
	return data, errors.Join(workerErr, forwardsErr, err)
}

type peerStates struct {
	all  []peerState
	gaps []string
}

func (s *Server) askStates(ctx context.Context) (states peerStates, _ error) {
	names := s.names(ctx)
	ctx, cancel := context.WithTimeout(ctx, linksTimeout)
	defer cancel()
	var unheard []string
	result, err := s.cfg.Client.Query(ctx, StateQuery, nil, client.Audience{OnlyAlive: true}, func(r client.Reply) {
		if state := (peerState{name: cmp.Or(names[r.PeerID], r.PeerName)}); json.Unmarshal(r.Data, &state) == nil {
			states.all = append(states.all, state)
		} else {
			unheard = append(unheard, state.name)
		}
	})
	for _, missing := range result.Missing {
		unheard = append(unheard, cmp.Or(names[missing.PeerID], missing.PeerName))
	}
	if states.gaps = unheardGap(unheard); result.WithoutResponder > 0 {
		states.gaps = append(states.gaps, fmt.Sprintf("Peers of an older release (%d) do not tell.", result.WithoutResponder))
	}
	slices.SortFunc(states.all, func(a, b peerState) int { return cmp.Compare(a.name, b.name) })
	return states, err
}

// workers lists the peers that run tasks, drain, or have items such as GPUs.
func (s *Server) taskWorkers(context.Context) (panel, error) {
	states, err := s.states()
	p := panel{Gaps: states.gaps}
	for _, state := range states.all {
		w := state.Worker
		r := row{Title: state.name, Status: mark{neutral, "idle"}, Facts: fmt.Sprintf("%d of %d slots in use", len(w.Runs), w.Slots)}
		switch {
		case w.Drained:
			r.Status = mark{warning, "drained"}
		case w.Draining:
			r.Status = mark{warning, "draining"}
		case len(w.Runs) > 0:
			r.Status = mark{busy, "working"}
		case len(w.Resources) == 0:
			continue
		}
		for _, items := range w.Resources {
			r.Tags = append(r.Tags, fmt.Sprintf("%s: %d of %d in use", items.Kind, items.Held, items.Total))
		}
		p.Rows = append(p.Rows, r)
	}
	return p, err
}

func (s *Server) forwards(context.Context) (panel, error) {
	states, err := s.states()
	p := panel{Gaps: states.gaps}
	for _, state := range states.all {
		for _, f := range state.Forwards {
			r := row{Title: f.Name, Note: fmt.Sprintf("on %s, from %s to %s", state.name, f.Listen, f.Service), Status: mark{bad, "not connected"}, Reason: f.Problem}
			if f.Holder != nil {
				r.Status = mark{good, "reaches " + f.Holder.PeerName}
			}
			p.Rows = append(p.Rows, r)
		}
	}
	worstFirst(p.Rows)
	return p, err
}
