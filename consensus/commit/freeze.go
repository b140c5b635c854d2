package commit

import (
	"errors"
	"slices"
	"time"

	pb "example.com/kith/consensus/commit/commitpb"
	"example.com/kith/consensus/quorum"
)

// ErrNotFrozen means that the group could not be held still, or did not stay so.
var ErrNotFrozen = errors.New("the group could not be held still")

// freeze holds a group still, so that one replica's disk is a consistent copy.
//
// A read quorum pauses and resolves its intents. Every commit has had an intent
// at one of them, so pulling from them brings all commits so far. The pause is
// advisory: what proves the copy is that afterwards each of them has still
// taken no further intent.
type freeze struct {
	token    uint64
	members  *membership
	stage    freezeStage
	answered quorum.Set
	reports  []report
	timer    *timer
	done     func(error)
}

type freezeStage int

const (
	pausing freezeStage = iota
	copying
	thawing
)

// Freeze pauses the group's writes for at most hold, and calls done once this
// replica's synced disk has every commit. A copy of the disk that is taken then
// is consistent if the following Thaw succeeds.
func (n *Node) Freeze(hold time.Duration, done func(error)) {
	if n.freeze != nil || !n.serving() {
		done(ErrNotFrozen)
		return
	}
	f := &freeze{token: n.nextToken(), members: n.current, done: done}
	n.freeze = f
	pause := &pb.Pause{Token: f.token, Epoch: n.epoch(), Base: n.current.base, Millis: uint32(hold.Milliseconds())}
	n.askAll(f.members, n.reachable(f.members), &pb.Message{Body: &pb.Message_Pause{Pause: pause}})
	f.timer = n.after(hold, func() { n.endFreeze(f, ErrNotFrozen) })
}

// Thaw ends a Freeze, and tells done whether nothing was committed during it.
func (n *Node) Thaw(done func(error)) {
	f := n.freeze
	if f == nil || f.stage != copying || f.done != nil {
		done(ErrNotFrozen)
		return
	}
	f.stage, f.token, f.answered, f.done = thawing, n.nextToken(), 0, done
	n.resume(f)
}

func (n *Node) resume(f *freeze) {
	n.askAll(f.members, n.reachable(f.members), &pb.Message{Body: &pb.Message_Resume{Resume: &pb.Resume{Token: f.token}}})
}

func (n *Node) endFreeze(f *freeze, err error) {
	if n.freeze != f {
		return
	}
	f.timer.stop()
	n.freeze = nil
	if f.stage < thawing {
		n.resume(f)
	}
	f.tell(err)
}

func (f *freeze) tell(err error) {
	if done := f.done; done != nil {
		f.done = nil
		done(err)
	}
}

func (n *Node) onFreezeReport(f *freeze, r report) {
	member := f.members.index(r.from)
	if member < 0 || f.answered.Has(member) || f.stage == copying {
		return
	}
	if f.stage == thawing {
		n.onThawReport(f, member, r)
		return
	}
	f.answered, f.reports = f.answered.With(member), append(f.reports, r)
	if f.members.IsRead(f.answered) {
		f.stage = copying
		n.pullAll(f.reports, n.epoch(), func(result pullResult) {
			if result == pullFailed {
				n.endFreeze(f, ErrNotFrozen)
			} else {
				n.journal.afterSync(func() { f.tell(nil) })
			}
		})
	}
}

func (n *Node) onThawReport(f *freeze, member int, r report) {
	i := slices.IndexFunc(f.reports, func(before report) bool { return before.from == r.from })
	switch {
	case i < 0:
	case r.Boot != f.reports[i].Boot || r.IntentsTaken != f.reports[i].IntentsTaken:
		n.endFreeze(f, ErrNotFrozen)
	default:
		f.answered = f.answered.With(member)
		if f.answered.Len() == len(f.reports) {
			n.endFreeze(f, nil)
		}
	}
}
