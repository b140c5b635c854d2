package causal

import (
	"context"
	"maps"
	"slices"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"

	"example.com/kith/api"
	"example.com/kith/internal/run"
	"example.com/kith/monitor"
)

// startCopy begins to keep a copy in step. The caller holds the service's lock.
func (s *Service) startCopy(local *localCopy, holders ...peer.ID) (*Copy, error) {
	ctx, cancel := context.WithCancel(s.workers.Context())
	syncer, err := newSyncer(ctx, local, s.peers, s.workers, s.cfg.Logger)
	if err != nil {
		cancel()
		return nil, err
	}
	syncer.add(holders...)
	c := &Copy{localCopy: local, syncer: syncer, ctx: ctx, cancel: cancel}
	if !s.workers.Go(func() { s.maintain(c) }) {
		return nil, errClosing
	}
	s.copies[local.group.Name] = c
	return c, nil
}

func (s *Service) maintain(c *Copy) {
	tick := time.NewTicker(tickEvery)
	defer tick.Stop()
	barred := false
	for elapsed := time.Duration(0); ; elapsed += tickEvery {
		if traits := s.cfg.Groups.KnownTraits(c.group.Name); traits.Founded == c.group.Founded {
			c.syncer.add(traits.Members...)
		}
		// The tick in between lets the writes that were under way finish.
		wasBarred := barred
		if barred = !s.mayHold(c.group.Name, s.peers.self); barred && wasBarred {
			s.retire(c)
		}
		if elapsed%randomPullEvery == 0 {
			c.syncer.markRandomDue()
		}
		c.syncer.pullDue()
		c.syncer.save()
		if elapsed%recheckEvery == randomPullEvery {
			s.workers.Go(func() { s.recheck(c) })
		}
		select {
		case <-tick.C:
		case <-c.ctx.Done():
			return
		}
	}
}

// recheck drops a copy whose group is gone, and otherwise its old receipts.
func (s *Service) recheck(c *Copy) {
	if c.isDropped() || s.cfg.Groups.Deleted(c.ctx, c.group.Name, c.group.Founded) {
		s.drop(c)
	} else if err := c.dropOldReceipts(); err != nil {
		s.cfg.Logger.Debug("dropping old receipts", "group", c.group.Name, "error", err)
	}
}

// awaitReturnCheck gives a peer that has just started or woken a moment to hear
// whether the group was deleted meanwhile. One that is cut off goes on without.
func (s *Service) awaitReturnCheck(ctx context.Context, c *Copy) {
	checked := c.returned.Ensure(s.cfg.Monitor.Absences(), func(done func()) {
		started := s.workers.Go(func() {
			defer done()
			ctx, cancel := context.WithTimeout(c.ctx, checkTimeout)
			defer cancel()
			if s.cfg.Groups.Deleted(ctx, c.group.Name, c.group.Founded) {
				s.drop(c)
			}
		})
		if !started {
			done()
		}
	})
	select {
	case <-checked:
		return
	default:
	}
	wait := checkTimeout
	if deadline, bounded := ctx.Deadline(); bounded {
		wait = time.Until(deadline) / 2
	}
	select {
	case <-checked:
	case <-ctx.Done():
	case <-time.After(wait):
	}
}

// HandOver waits until others have all the writes that this peer has.
func (s *Service) HandOver(ctx context.Context) error {
	others := slices.DeleteFunc(s.cfg.Monitor.Members(), func(m monitor.Member) bool { return m.ID == s.peers.self || m.State == monitor.Left })
	if len(others) == 0 { // the last peer takes the network with it
		return nil
	}
	s.mu.RLock()
	copies := slices.Collect(maps.Values(s.copies))
	s.mu.RUnlock()
	recipient := slices.IndexFunc(others, func(m monitor.Member) bool { return m.State == monitor.Alive })
	for _, c := range copies {
		s.recheck(c)
		if len(c.syncer.live()) == 0 && recipient >= 0 {
			c.syncer.add(others[recipient].ID)
		}
		for c.ctx.Err() == nil && !c.syncer.isShared() {
			if !run.Sleep(ctx, tickEvery/10) {
				return api.Errorf(api.ErrUnavailable, "this peer has not left, because no other has all its writes to the group %q yet: "+
					"that needs a live peer, and time to copy; check `peer members`, or raise --timeout", c.group.Name)
			}
			c.syncer.announce()
		}
	}
	return nil
}
