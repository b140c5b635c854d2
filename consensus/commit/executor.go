package commit

import (
	"cmp"
	"container/list"
	"slices"
	"time"

	pb "example.com/kith/consensus/commit/commitpb"
	"example.com/kith/consensus/quorum"
)

// executor runs the queued jobs in order, as one transaction over many keys.
type executor struct {
	jobs  list.List // every job that is not done
	queue []*Job
	// preparing is set until this replica's own vote on its last batch is
	// synced. Jobs gather meanwhile, so a slow disk makes for large batches.
	preparing bool
	batches   gatherer
}

type batch struct {
	prepare       *pb.Prepare
	jobs          []*Job
	views         []*View
	read, written map[string]int // written indexes prepare.Writes
	weight, bytes int
	attempt       int
	timeout       time.Duration
	hold          *timer
	milestones

	// Why members said no.
	conflicts map[string]bool
	locked    bool
	full      quorum.Set
	cause     Cause
}

const (
	maxProposals = 64
	// reserveAfter is how many attempts a job loses before it reserves its keys.
	reserveAfter = 2
)

func (n *Node) noteContention(key string) {
	if n.opts.Contended != nil {
		n.opts.Contended(key)
	}
}

func (n *Node) execute() {
	n.executeReads()
	n.queue = slices.DeleteFunc(n.queue, (*Job).done)
	if !n.isMember() {
		n.abandonAll(&n.queue, ErrNotMember)
	}
	if len(n.queue) == 0 || n.preparing || !n.batches.ready(len(n.queue)) || n.paused() || len(n.proposals) >= maxProposals || !n.canWrite() {
		return
	}
	b := &batch{prepare: &pb.Prepare{}, read: map[string]int{}, written: map[string]int{}}
	waiting := n.queue
	n.queue = nil
	slices.SortStableFunc(waiting, func(a, b *Job) int { return cmp.Compare(a.started, b.started) })
	for _, job := range waiting {
		if job.done() {
			continue
		}
		if !b.admits(job) || n.now.Before(job.notBefore) || n.intents[job.blocker] != nil || !n.run(job, b) {
			n.queue = append(n.queue, job)
		}
	}
	if len(b.jobs) > 0 {
		n.launch(b)
	}
}

func (n *Node) abandonAll(queue *[]*Job, cause error) {
	jobs := *queue
	*queue = nil
	for _, job := range jobs {
		n.abandon(job, cause)
	}
}

func (n *Node) canWrite() bool { return n.serving() && n.current.IsWrite(n.reachable(n.current)) }

// admits reports whether a job may join the batch. A batch aborts as a whole, so
// read-only jobs run alone, and those that are contended or free space only with their like.
func (b *batch) admits(job *Job) bool {
	if len(b.jobs) == 0 {
		return true
	}
	first := b.jobs[0]
	return b.weight < batchWeight && b.bytes < batchBytes && !job.ReadOnly && !first.ReadOnly &&
		job.contended == first.contended && job.Frees == first.Frees
}

// run executes a job on top of the batch, and reports whether it left the queue.
func (n *Node) run(job *Job, b *batch) bool {
	v := n.newView(b)
	job.Run(v)
	v.txn.Started = cmp.Or(b.prepare.Started, job.started) // a batch is as old as its first job
	weight, bytes := weigh(v.txn.Writes), valueBytes(v.txn.Writes)
	switch {
	case len(v.txn.Writes) == 0 && !v.sawBatch && (job.attempts < lockAfter || n.isFresh(job, v)):
		n.validate(job, v)
	case weight > maxWeight || bytes > MaxWriteBytes || !validStamps(v.txn.Reads):
		n.abandon(job, ErrTooLarge)
	case !n.hasRoomFor(job.Frees):
		n.abandon(job, ErrDiskFull)
	case len(b.jobs) > 0 && (b.bytes/len(b.jobs) >= bulkyBytes) != (bytes >= bulkyBytes): // small jobs must not wait for large ones' bytes
		return false
	case b.weight+weight > maxWeight || b.bytes+bytes > MaxWriteBytes || n.blocked(job, &v.txn):
		return false
	default:
		b.weight, b.bytes = b.weight+weight, b.bytes+bytes+keyBytes(v.txn.Reads)
		b.add(job, v)
	}
	return true
}

func valueBytes(objects []*pb.Object) int {
	total := 0
	for _, o := range objects {
		total += len(o.Value)
	}
	return total
}

func keyBytes(stamps []*pb.Stamp) int {
	total := 0
	for _, s := range stamps {
		total += len(s.Key)
	}
	return total
}

// blocked reports whether this replica itself would refuse the transaction.
func (n *Node) blocked(job *Job, txn *pb.Prepare) bool {
	c, found := n.conflictWith(txn)
	if !found {
		_, reserved := n.reservedAgainst(txn)
		return reserved
	}
	job.blocker, job.blockedAt = c.holder.id, string(c.key)
	if c.holder.id.coordinator() != n.opts.Self.Replica {
		n.noteContention(string(c.key))
		job.attempts++
		if job.yields() {
			n.finish(job, ErrYielded)
			return true
		}
	}
	if job.attempts >= reserveAfter {
		n.reserve(n.opts.Self.Replica, txn, n.roundTimeout(n.current))
	}
	return true
}

func (b *batch) pending(key string) (*pb.Object, bool) {
	if b == nil {
		return nil, false
	}
	i, ok := b.written[key]
	if !ok {
		return nil, false
	}
	return b.prepare.Writes[i], true
}

func (b *batch) add(job *Job, v *View) {
	p := b.prepare
	if len(b.jobs) == 0 {
		p.Started, p.Frees = job.started, job.Frees
	}
	b.jobs, b.views, b.attempt = append(b.jobs, job), append(b.views, v), max(b.attempt, job.attempts)
	job.inDoubt, job.batch = true, b
	for _, r := range v.txn.Reads {
		if _, dup := b.read[string(r.Key)]; !dup {
			b.read[string(r.Key)] = len(p.Reads)
			p.Reads = append(p.Reads, r)
		}
	}
	for _, w := range v.txn.Writes {
		if i, dup := b.written[string(w.Key)]; dup {
			p.Writes[i] = w
		} else {
			b.written[string(w.Key)] = len(p.Writes)
			p.Writes = append(p.Writes, w)
		}
	}
	p.Spans = append(p.Spans, v.txn.Spans...)
}

func (n *Node) launch(b *batch) {
	b.timeout = backoff(n.roundTimeout(n.current), b.attempt/2, maxRoundTimeout) + backoff(transferTime(b.bytes), b.attempt, time.Minute)
	p := b.prepare
	p.Txn, p.Base = []byte(n.newTxnID()), n.current.base
	for _, w := range p.Writes { // each written key has been read
		w.Replaces = p.Reads[b.read[string(w.Key)]].Version
	}
	p.TimeoutMillis, p.Reserve = uint32(b.votersTimeout().Milliseconds()), b.attempt >= reserveAfter
	b.hold, b.began = n.batches.beginRound(n), n.now
	n.coordinate(b)
	n.preparing = true
	n.journal.afterSync(func() { n.preparing, b.synced = false, n.now })
}

func (b *batch) noteRefusal(voter int, v *pb.Vote) {
	if b.conflicts == nil {
		b.conflicts = map[string]bool{}
	}
	for _, o := range v.Newer {
		b.conflicts[string(o.Key)] = true
	}
	if len(v.Locked) > 0 {
		b.conflicts[string(v.Locked)] = true
	}
	switch v.Verdict {
	case pb.Verdict_VERDICT_DISK_FULL:
		b.full, b.cause = b.full.With(voter), DiskFull
	case pb.Verdict_VERDICT_STALE:
		b.cause = max(b.cause, Stale)
	case pb.Verdict_VERDICT_LOCKED:
		b.locked, b.cause = true, max(b.cause, Locked)
	case pb.Verdict_VERDICT_NOT_SERVING:
		b.locked, b.cause = true, max(b.cause, NotServing)
	}
}

// conclude ends a committed batch's jobs, and queues an aborted one's again.
func (n *Node) conclude(b *batch, members *membership, committed bool) {
	serial := slices.ContainsFunc(b.views, func(v *View) bool { return v.sawBatch }) ||
		slices.ContainsFunc(n.queue, func(job *Job) bool { return job.blocker == txnID(b.prepare.Txn) })
	n.batches.endRound(n, b.hold, len(b.jobs)+len(n.queue), serial)
	if !committed {
		n.stats.Aborts[b.cause]++
	}
	var notBefore time.Time
	if !committed && b.locked { // a stale read is mended already, but a lock needs time
		wait := n.jitter(backoff(n.roundTimeout(n.current)/64, b.attempt, n.roundTimeout(n.current)/2))
		notBefore = n.now.Add(wait)
		n.after(wait, func() {})
	}
	for i, job := range b.jobs {
		if job.done() { // its caller may be reading it
			continue
		}
		n.endAttempt(job)
		job.inDoubt = job.doubted || committed
		if !committed {
			job.timing.Aborts, job.timing.LastAbort = job.timing.Aborts+1, b.cause
		}
		switch {
		case committed:
			n.finish(job, nil)
		case b.full != 0 && !members.IsWrite(n.reachable(members)&^b.full):
			n.abandon(job, ErrDiskFull)
		default:
			job.attempts++
			job.notBefore, job.contended = notBefore, n.touchesConflict(b, b.views[i])
			if job.contended && job.yields() {
				n.finish(job, ErrYielded)
			}
			n.requeue(job)
		}
	}
}

func (n *Node) touchesConflict(b *batch, v *View) (touches bool) {
	for _, key := range sortedKeys(v.seen) {
		if b.conflicts[key] {
			n.noteContention(key)
			touches = true
		}
	}
	return touches
}

func (n *Node) concludeUnknown(b *batch) {
	for _, job := range b.jobs {
		n.endAttempt(job)
		job.doubted = true
		if job.Repeatable || job.ReadOnly {
			n.requeue(job)
		} else {
			n.finish(job, ErrUnknown)
		}
	}
}
