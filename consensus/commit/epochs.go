package commit

import (
	"errors"
	"time"

	"google.golang.org/protobuf/proto"

	pb "example.com/kith/consensus/commit/commitpb"
)

// collector starts epochs, raises the floor behind them, and deletes what the
// floor has passed.
type collector struct {
	epochBegan time.Time
	epochTimer *timer
	// advancing is the job that is to end the epoch advancingFrom.
	advancing     *Job
	advancingFrom uint32
	sweep         *sweep
	pruning       bool
	pruned        pruneCursors
}

// sweepLag is how many epochs the floor stays behind. A closed epoch's
// transactions have then long been decided, and nobody has to wait for them.
const sweepLag = 2

func (n *Node) stepEpochs() {
	n.catchUp()
	n.stepTravelling()
	if n.advancing != nil && n.advancingFrom != n.epoch() {
		n.Withdraw(n.advancing) // another member was first
	}
	hasGarbage := n.dirtyEpoch > n.state.Floor && n.dirtyEpoch+sweepLag > n.epoch()
	if !hasGarbage && !n.doubtNeedsEpoch() || n.advancing != nil || n.epochTimer.active() || !n.serving() {
		return
	}
	// Later members wait longer, so that two rarely start an epoch at once.
	every := n.opts.Tuning.EpochEvery
	if n.doubtNeedsEpoch() {
		every = min(every, n.opts.Tuning.MinRoundTimeout)
	}
	rank := time.Duration(n.current.index(n.opts.Self))
	if wait := n.epochBegan.Add(every + every*rank/20).Sub(n.now); wait > 0 {
		n.epochTimer = n.after(wait, func() {})
		return
	}
	if !n.doubtNeedsEpoch() && n.isNeeded(n.epoch()+1-sweepLag) {
		n.epochTimer = n.after(remindEvery+every*rank/20, func() {})
		return
	}
	from := n.epoch()
	job := changeConfig(func(c *pb.Config) bool { return c.Epoch == from }, nil, func(error) {
		n.advancing, n.epochBegan = nil, n.now
	})
	n.advancing, n.advancingFrom = job, from
	n.Submit(job)
}

// ErrReconfigured means that the membership to be replaced no longer is current.
var ErrReconfigured = errors.New("the group's members have changed meanwhile")

// Reconfiguration returns the job that replaces the membership that has the
// given base. New members should have enlisted and caught up, since the group
// pauses until a write quorum of them has everything. The level stays unless
// next has a higher one, which the old members and the new must all know.
func Reconfiguration(base uint32, next *pb.Membership, done func(error)) *Job {
	return changeConfig(func(c *pb.Config) bool { return c.Current.Base == base && validMembership(next) }, next, done)
}

// changeConfig returns a job that starts the next epoch, if applies says so.
func changeConfig(applies func(*pb.Config) bool, next *pb.Membership, done func(error)) *Job {
	return editConfig(func(c *pb.Config) bool {
		if !applies(c) {
			return false
		}
		c.Epoch++
		if next != nil {
			c.Previous, c.Current = c.Current, proto.CloneOf(next)
			c.Current.Base, c.Current.Level = c.Epoch, max(next.Level, c.Previous.Level)
		}
		return true
	}, done)
}

// editConfig returns a job that writes the config as edit leaves it, unless that returns false.
func editConfig(edit func(*pb.Config) bool, done func(error)) *Job {
	var refusal error
	run := func(v *View) {
		refusal = ErrReconfigured
		stored, _ := v.Get(configKey)
		c := &pb.Config{}
		// The transaction that starts epoch e+1 must be one of epoch e.
		if proto.Unmarshal(stored.Value, c) != nil || c.Epoch != v.Epoch() {
			return
		}
		if edited := edit(c); edited {
			refusal = nil
			v.Put(configKey, encode(c))
		}
	}
	return &Job{Run: run, Frees: true, Done: func(err error) {
		if err == nil {
			err = refusal
		}
		done(err)
	}}
}

// raiseFloor is called once every transaction up to the epoch is reflected
// here. listed says whether each of their commits also has its record.
func (n *Node) raiseFloor(epoch uint32, listed bool) {
	if epoch <= n.state.Floor {
		return
	}
	if listed {
		n.keepLists(epoch)
	} else {
		n.state.Listed, n.state.Kept = epoch, nil
	}
	wasBehind := n.state.Floor < n.current.base-1
	n.state.Floor, n.state.Closed = epoch, max(n.state.Closed, epoch)
	n.saveState()
	n.dropForgotten()
	n.retireForgotten()
	n.trimLists()
	for _, id := range sortedKeys(n.awaited) {
		if n.forgotten(id) {
			n.wakeAwaiting(id)
		}
	}
	n.journal.afterSync(func() {
		n.syncedFloor = max(n.syncedFloor, epoch)
		if wasBehind {
			n.ping(func(*link) bool { return true })
		}
	})
	n.prune()
}
