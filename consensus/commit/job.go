package commit

import (
	"container/list"
	"errors"
	"time"
)

// The ways in which a job can fail. After all but ErrUnknown, it has certainly
// not been applied.
var (
	ErrUnknown   = errors.New("the outcome is unknown")
	ErrCancelled = errors.New("cancelled before it could commit")
	ErrNotMember = errors.New("this peer holds no replica of the group")
	ErrDiskFull  = errors.New("a replica's disk is nearly full")
	ErrTooLarge  = errors.New("the transaction is too large")
	ErrYielded   = errors.New("another coordinator was in the way")
	ErrBusy      = errors.New("too many requests are waiting")
)

// Job is a transaction to be run at this replica.
type Job struct {
	// Run executes it. It is called again for every attempt.
	Run func(*View)
	// Done is called once. A nil error means that the last run took effect at
	// one moment between Submit and now, in the group's serial order.
	Done func(error)
	// ReadOnly promises that Run writes nothing. It then waits for no lock.
	ReadOnly bool
	// Repeatable says that Run recognises its own earlier commit, so that it may
	// run again while an outcome is unknown.
	Repeatable bool
	// Frees says that it frees space, so that it may run on a low disk.
	Frees bool
	// Yields, if set, is asked when another coordinator has been in the way. If
	// it says so, the job ends with ErrYielded and does not try again.
	Yields func() bool

	element  *list.Element // in Node.jobs; nil once done
	started  int64
	attempts int
	inDoubt  bool // an attempt is undecided, or was lost track of
	doubted  bool // an earlier attempt was lost track of
	// fresh is a key whose local copy has been current since Submit.
	fresh     string
	contended bool
	notBefore time.Time
	blocker   txnID
	blockedAt string // the key that blocker holds
	batch     *batch // the attempt that is under way
	timing    Timing
}

const maxJobs = 16 << 10

// Submit queues a job, which the next Flush starts.
func (n *Node) Submit(job *Job) {
	if n.jobs.Len() >= maxJobs {
		job.Done(ErrBusy)
		return
	}
	job.element, job.started = n.jobs.PushBack(job), n.now.UnixMicro()
	n.requeue(job)
}

// Cancel ends a job now, with ErrCancelled or ErrUnknown, unless it is done.
func (n *Node) Cancel(job *Job) { n.abandon(job, ErrCancelled) }

// Withdraw is Cancel for a job that certainly has not been applied. It leaves
// any other job to go on.
func (n *Node) Withdraw(job *Job) {
	if !job.inDoubt || job.ReadOnly {
		n.Cancel(job)
	}
}

func (n *Node) abandon(job *Job, cause error) {
	if job.inDoubt && !job.ReadOnly {
		cause = ErrUnknown
	}
	n.finish(job, cause)
}

func (n *Node) finish(job *Job, err error) {
	// After the disk has failed, nothing that was read can be trusted.
	if job.done() || err == nil && n.journal.err != nil {
		return
	}
	n.endAttempt(job)
	n.jobs.Remove(job.element)
	job.element = nil
	job.Done(err)
}

func (job *Job) done() bool { return job.element == nil }

// lockAfter is how often a read may fail validation before it takes locks.
const lockAfter = 3

func (n *Node) requeue(job *Job) {
	switch {
	case job.done():
	case job.ReadOnly && (job.attempts < lockAfter || job.fresh != "" || n.space != Roomy):
		n.readQueue = append(n.readQueue, job)
	default:
		n.queue = append(n.queue, job)
	}
}
