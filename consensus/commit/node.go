// Package commit is the leaderless quorum commit of one replica group, as a
// state machine without I/O. docs/internals/protocol.md describes the protocol.
//
// A driver feeds a Node with the time, envelopes and jobs, and then calls
// Flush, which returns what to send and to store. A Node is not safe for
// concurrent use, and calls every callback from within its own methods.
package commit

import (
	"math/bits"
	"math/rand/v2"
	"time"

	pb "example.com/kith/consensus/commit/commitpb"
)

// Options are what a Node needs from its driver.
type Options struct {
	Self Addr
	// Boot differs at every start, also after the disk has gone back in time.
	Boot uint64
	// Disk holds what Found or Enlist, and then Flush, said to write.
	Disk Disk
	Rand *rand.Rand
	// Changed, if set, is told each key whose local copy has changed.
	Changed func(key string)
	// Contended, if set, is told each key that another coordinator was in the way of.
	Contended func(key string)
	// Decided, if set, is told each outcome that this replica reaches or hears
	// of as a proposer.
	Decided func(txn []byte, committed bool)
	// Transfers, if set, keeps waits from ending while their bytes are under way.
	Transfers Transfers
	// Tuning is for simulations. Its zero value gives the defaults.
	Tuning Tuning
}

// Node is one replica of one group.
type Node struct {
	opts    Options
	now     time.Time
	booted  time.Time
	timers  timers
	journal journal
	syncs   syncTimer
	stats   Stats
	state   *pb.State
	space   Space
	// lazyWrite hands over the writes that nobody waits for.
	lazyWrite *timer
	serial    uint64   // numbers this boot's transactions and requests
	scratch   pb.Stamp // spares head an allocation

	current, previous *membership
	superseded        bool   // another incarnation of the group exists
	syncedFloor       uint32 // the floor that others may rely on
	// rival is a later incarnation to which this member has not given way.
	rival *pb.Config
	// successor is one to which it gives way unless a promotion commits before successorDue.
	successor    *pb.Config
	successorDue *timer

	positions positions
	doubt     *doubt // nil for a replica that has lost nothing

	network
	records
	voter
	proposer
	executor
	reader
	collector
	source
	pulls map[uint64]*pull // by the token of the request that is out
	// unfinished are the pulls, ended or not, of each pullAll that is under way.
	unfinished []*pull
	freeze     *freeze
	survey     *survey
	gathered   []Addr // the members that the last survey heard from
	backfill   backfill
}

// Output is what a Node asks of its driver.
type Output struct {
	Sends []Send
	// Writes are atomic batches, to be stored in order. The driver calls Synced
	// once all are durable, and gets no more writes until then.
	Writes [][]Write
}

// New loads a replica from its disk.
func New(opts Options, now time.Time) (*Node, error) {
	opts.Tuning = opts.Tuning.withDefaults()
	n := &Node{opts: opts, now: now, booted: now, journal: newJournal(opts.Disk), pulls: map[uint64]*pull{}}
	// Tokens differ between boots, so that an old reply answers no new request.
	n.serial = bits.RotateLeft64(opts.Boot, 40)
	n.links = map[Addr]*link{}
	n.proposals, n.awaited = map[txnID]*proposal{}, map[txnID]*awaited{}
	n.withheld = map[txnID]*withheld{}
	n.rounds = map[uint64]*round{}
	n.backfill = backfill{wanted: map[string]bool{}, asked: map[Addr]uint64{}}
	if err := n.loadState(); err != nil {
		return nil, err
	}
	n.loadPositions()
	n.loadRecords()
	n.recoverIntentsOf(opts.Self) // their coordinator is known to have stopped
	n.epochBegan = now
	n.ping(func(*link) bool { return true })
	n.prune()
	return n, n.journal.err
}

// Advance sets the time, and runs the timers that are due.
func (n *Node) Advance(now time.Time) {
	n.now = now
	n.timers.fire(now)
}

// NextWake returns when Advance and Flush are next needed, if ever.
func (n *Node) NextWake() (time.Time, bool) { return n.timers.next() }

// Synced reports that the writes of the last Output are durable.
func (n *Node) Synced() {
	n.syncs.end(n.now)
	n.journal.synced()
}

// Backlog returns how many bytes wait to be stored.
func (n *Node) Backlog() int { return n.journal.bytes }

// Flush starts the work that the inputs since the last call made possible.
// After an error, which is a *WentBack or the Disk's, the Node must be stopped.
func (n *Node) Flush() (Output, error) {
	for again := true; again && n.journal.err == nil; {
		n.stepSuccessor()
		n.reconsiderParked()
		n.answerQuietWaiters()
		n.stepDoubt()
		n.stepEpochs()
		n.askForMissed()
		n.execute()
		n.startRounds()
		n.stepLinks()
		again = n.deliverToSelf()
	}
	if n.journal.err != nil {
		return Output{}, n.journal.err
	}
	if n.journal.lingering() && !n.lazyWrite.active() {
		n.lazyWrite = n.after(n.opts.Tuning.LazyWriteDelay, func() { n.journal.afterSync(func() {}) })
	}
	out := Output{Sends: n.takeSends()}
	if n.journal.due() {
		n.savePositions()
		out.Writes, n.syncs.began = n.journal.take(), n.now
		n.lazyWrite.stop()
	}
	return out, nil
}

// Stop ends every job. The Node must not be used afterwards.
func (n *Node) Stop() {
	for job := n.jobs.Front(); job != nil; job = n.jobs.Front() {
		n.abandon(job.Value.(*Job), ErrNotMember)
	}
}

func (n *Node) after(d time.Duration, fn func()) *timer { return n.timers.add(n.now.Add(d), fn) }

// jitter returns a random duration in [0, d].
func (n *Node) jitter(d time.Duration) time.Duration {
	return time.Duration(n.opts.Rand.Int64N(int64(d) + 1))
}

func (n *Node) nextToken() uint64 {
	n.serial++
	return n.serial
}

// request is a message with the address to reply to.
type request struct {
	from Addr
	sent int64
}

func (n *Node) dispatch(from Addr, m *pb.Message) {
	req := request{from, m.GetSent()}
	n.measure(from, m.GetEcho())
	switch body := m.GetBody().(type) {
	case *pb.Message_Prepare:
		n.onPrepare(req, body.Prepare)
	case *pb.Message_Vote:
		n.onVote(from, body.Vote)
	case *pb.Message_Recover:
		n.onRecover(req, body.Recover)
	case *pb.Message_Promise:
		n.onPromise(from, body.Promise)
	case *pb.Message_Accept:
		n.onAccept(req, body.Accept)
	case *pb.Message_Accepted:
		n.onAccepted(from, body.Accepted)
	case *pb.Message_Outcome:
		n.onOutcome(body.Outcome)
	case *pb.Message_Forgotten:
		n.onForgotten(from, body.Forgotten)
	case *pb.Message_Check:
		n.onCheck(req, body.Check)
	case *pb.Message_Checked:
		n.onInquiryAnswer(from, body.Checked)
		n.onChecked(from, body.Checked)
	case *pb.Message_Close:
		n.onClose(req, body.Close)
	case *pb.Message_Report:
		n.onReport(from, body.Report)
	case *pb.Message_List:
		n.onList(req, body.List)
	case *pb.Message_Scan:
		n.onScan(req, body.Scan)
	case *pb.Message_Fetch:
		n.onFetch(req, body.Fetch)
	case *pb.Message_Page:
		n.onPage(body.Page)
	case *pb.Message_Pause:
		n.onPause(req, body.Pause)
	case *pb.Message_Resume:
		n.onResume(req, body.Resume)
	case *pb.Message_Inquire:
		n.onInquire(req, body.Inquire)
	case *pb.Message_Testimony:
		n.onTestimony(body.Testimony)
	case *pb.Message_Ping:
		n.reply(req, &pb.Message{})
	}
}
