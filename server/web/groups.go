package web

import (
	"cmp"
	"context"
	"fmt"
	"strings"
	"sync"

	"golang.org/x/sync/errgroup"

	"example.com/kith/api"
	"example.com/kith/api/client"
	"example.com/kith/internal/display"
	"example.com/kith/replication/groups"
)

func (s *Server) groups(ctx context.Context) (panel, error) {
	p, names := panel{Counts: map[string]int{}}, s.names(ctx)
	survey, _ := s.survey()
	for _, h := range survey {
		r := row{Title: h.GetName(), Note: h.GetConsistency(), Status: margin(h)}
		if !api.Consistency(h.GetConsistency()).Weak() && h.GetQuorum().GetForm() != "" {
			r.Note += fmt.Sprintf(", %s of %d", h.GetQuorum().GetForm(), len(h.GetMembers()))
		}
		var reasons []string
		for _, m := range h.GetMembers() {
			name := cmp.Or(names[m.GetId()], m.GetName(), m.GetId())
			r.Marks = append(r.Marks, peerMark(name, m.GetState()))
			if m.GetReason() != "" {
				reasons = append(reasons, name+" does not vote: "+m.GetReason()+".")
			}
		}
		if r.Reason = strings.Join(reasons, " "); len(h.GetSides()) > 0 {
			r.Status = mark{bad, "split"}
		}
		if h.Margin >= 0 {
			p.Counts["writable"]++
		} else if h.GetName() == api.MainGroup {
			p.Gaps = []string{"While main has no quorum, only the groups that this peer has heard of are listed."}
		}
		p.Rows = append(p.Rows, r)
	}
	worstFirst(p.Rows)
	return p, nil
}

func margin(h groups.Health) mark {
	switch {
	case h.Margin < 0 && h.GetReadOnly():
		return mark{bad, "read-only"}
	case h.Margin < 0:
		return mark{bad, "no quorum"}
	case h.Margin == 0:
		return mark{warning, "can take no failure"}
	}
	return mark{good, "can take " + display.Count(h.Margin, "more failure")}
}

// peerMark names a peer, and its state unless that is alive.
func peerMark(name, state string) mark {
	switch client.State(state) {
	case client.Alive:
		return mark{good, name}
	case client.Transit:
		return mark{warning, name + " is not answering"}
	}
	return mark{bad, name + " is " + strings.ReplaceAll(state, "-", " ")}
}

func (s *Server) locks(ctx context.Context) (p panel, _ error) {
	const atOnce = 8
	survey, _ := s.survey()
	names, found := s.names(ctx), make([][]client.LockState, len(survey))
	var asking errgroup.Group
	var mu sync.Mutex
	asking.SetLimit(atOnce)
	var unread, cut []string
	for i, h := range survey {
		if consistency := api.Consistency(h.GetConsistency()); consistency.Weak() {
			continue
		}
		asking.Go(func() (err error) {
			more := false
			if h.GetAvailable() {
				found[i], more, err = s.cfg.Client.Locks(ctx, client.InGroup(h.GetName()))
			}
			mu.Lock()
			defer mu.Unlock()
			if err != nil || !h.GetAvailable() {
				unread = append(unread, h.GetName())
			} else if more {
				cut = append(cut, h.GetName())
			}
			return nil
		})
	}
	_ = asking.Wait() // none fails
	for _, locks := range found {
		for _, lock := range locks {
			p.Rows = append(p.Rows, lockRow(lock, names))
		}
	}
	if len(unread) > 0 {
		p.Gaps = append(p.Gaps, "The locks in "+display.Some(unread)+" are unknown, for lack of a quorum.")
	}
	if len(cut) > 0 {
		p.Gaps = append(p.Gaps, "Only 1,000 locks of each group are read, and there are more in "+display.Some(cut)+".")
	}
	worstFirst(p.Rows)
	return p, nil
}

func lockRow(lock client.LockState, names map[string]string) row {
	who := func(c client.LockClaim) string {
		name := cmp.Or(names[c.Peer.ID], c.Peer.Name, c.Peer.ID)
		if c.Caller != "" {
			return c.Caller + " through " + name
		}
		return name
	}
	r := row{Title: cmp.Or(lock.Lock, "(taken through an older peer)"), Note: "in " + lock.Group, Status: mark{warning, "being handed on"}}
	if holder := lock.Holder; holder != nil {
		r.Status, r.When, r.At = mark{busy, "held by " + who(*holder)}, "taken", holder.Since
	}
	if lock.Lapsed {
		r.Status.Tone, r.Reason = warning, "Its holder has not renewed it in time. The next who asks takes it."
	}
	var waiters []string
	for _, waiter := range lock.Waiters {
		waiters = append(waiters, who(waiter))
	}
	if len(waiters) > 0 {
		r.Facts = "waiting: " + display.Some(waiters)
	}
	return r
}
