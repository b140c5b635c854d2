package commit

import (
	pb "example.com/kith/consensus/commit/commitpb"
	"example.com/kith/consensus/quorum"
)

// sweep is one attempt to raise the floor: by copying from a member whose floor
// is higher, or by closing an epoch at a write quorum and merging from those.
type sweep struct {
	close   *pb.Close
	base    uint32      // the current base when it began
	members *membership // of the epoch to close; nil if it can only copy
	closed  quorum.Set
	reports []report
	pulling bool
	timer   *timer
}

type report struct {
	from Addr
	*pb.Report
}

// floorTarget returns the epoch that this replica should close, if any, and
// whether its floor is behind at all.
func (n *Node) floorTarget() (target uint32, behind bool) {
	floor := n.state.Floor
	if n.state.WasMember && !n.isMember() {
		// A leaving member has only to be fit for the last sweep, which an intent
		// that others have forgotten would hold up for good.
		return 0, n.previous.index(n.opts.Self) >= 0 && (floor < n.previous.base-1 || n.floorElsewhere() >= n.oldestIntent())
	}
	target = max(n.current.base-1, n.epoch()-sweepLag)
	if n.isMember() && target > floor {
		return target, true
	}
	return 0, floor == 0 || n.floorElsewhere() > floor
}

// floorElsewhere returns the highest floor that can be copied from another member.
func (n *Node) floorElsewhere() (highest uint32) {
	for _, l := range n.linkOrder {
		if !l.down {
			highest = max(highest, l.floor)
		}
	}
	return highest
}

func (n *Node) catchUp() {
	if s := n.sweep; s != nil && !s.pulling && s.base != n.current.base {
		n.endSweep(s)
	}
	if n.sweep != nil || n.space == Full || n.superseded {
		return
	}
	target, behind := n.floorTarget()
	if !behind {
		return
	}
	s := &sweep{close: &pb.Close{Token: n.nextToken(), Floor: n.state.Floor}, base: n.current.base}
	s.members = n.membershipOf(target)
	if s.members != nil {
		s.close.Epoch, s.close.Base = target, s.members.base
	}
	n.sweep = s
	n.askToClose(s, 0)
}

func (n *Node) askToClose(s *sweep, tries int) {
	message := &pb.Message{Body: &pb.Message_Close{Close: s.close}}
	if s.members.index(n.opts.Self) >= 0 {
		n.send(n.opts.Self, message)
	}
	for _, l := range n.linkOrder {
		needed := n.current.index(l.addr) >= 0 || n.state.Floor < n.current.base-1
		// One that has answered may since have raised its floor, with the help of
		// members that are now gone.
		if needed && (!s.closed.Has(s.members.index(l.addr)) || l.floor > s.close.Floor) {
			n.send(l.addr, message)
		}
	}
	s.timer = n.after(backoff(n.roundTimeout(n.current), tries, maxRecoveryWait), func() {
		if target, behind := n.floorTarget(); !behind || target > s.close.Epoch && tries > 2 {
			n.endSweep(s)
		} else {
			n.askToClose(s, tries+1)
		}
	})
}

func (n *Node) endSweep(s *sweep) {
	s.timer.stop()
	n.sweep = nil
}

func (n *Node) onReport(from Addr, r *pb.Report) {
	if f := n.freeze; f != nil && r.GetToken() == f.token {
		n.onFreezeReport(f, report{from, r})
	}
	n.onSurveyReport(report{from, r})
	n.onBackfillReport(report{from, r})
	s := n.sweep
	if s == nil || s.pulling || r.GetToken() != s.close.Token {
		return
	}
	if r.Floor > s.close.Floor {
		n.finishSweep(s, []report{{from, r}}, r.Floor)
		return
	}
	// A member whose floor is no higher reports only once it has closed the epoch.
	if i := s.members.index(from); i >= 0 && !s.closed.Has(i) {
		s.closed, s.reports = s.closed.With(i), append(s.reports, report{from, r})
		if s.members.IsWrite(s.closed) {
			n.finishSweep(s, s.reports, s.close.Epoch)
		}
	}
}

func (n *Node) finishSweep(s *sweep, sources []report, epoch uint32) {
	s.timer.stop()
	s.pulling = true
	n.pullAll(sources, epoch, func(result pullResult) {
		if result != pullFailed {
			n.raiseFloor(epoch, result == pulledByList)
		}
		n.endSweep(s)
	})
}
