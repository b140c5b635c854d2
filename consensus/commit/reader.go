package commit

import (
	"slices"
	"time"

	pb "example.com/kith/consensus/commit/commitpb"
	"example.com/kith/consensus/quorum"
)

// reader validates runs that wrote nothing, against a read quorum.
//
// For one key, a round brings the local copy up to date, and the job then runs
// on that. For several, the round must show that nothing has changed since the
// run, or else the job runs and is checked again.
type reader struct {
	readQueue    []*Job
	singles      *round // the one-key reads that are gathering
	singleRounds gatherer
	rounds       map[uint64]*round
	awaited      map[txnID]*awaited
	// floorHeard is the highest floor that an answer has shown.
	floorHeard uint32
	// handled counts the keys and ranges checked for readers.
	handled uint64
	begun   uint64 // rounds
}

type round struct {
	check   *pb.Check
	jobs    []*Job // for an exact check, one for each of its reads
	members *membership
	asked   quorum.Set
	// answered have given a whole answer.
	answered quorum.Set
	pending  []*pb.Pending
	timer    *timer
	hold     *timer
	tries    int
	// decidedThrough is an epoch that had no undecided commit when the round began.
	decidedThrough uint32
}

// remeasureEvery is after how many rounds the members that were passed over are pinged.
const remeasureEvery = 16

// maxUnstoredBytes is how much a replica with a full disk keeps in memory.
const maxUnstoredBytes = 64 << 20

func (n *Node) executeReads() {
	switch {
	case !n.isMember():
		n.abandonAll(&n.readQueue, ErrNotMember)
	case n.space == Full && n.journal.bytes > maxUnstoredBytes:
		n.abandonAll(&n.readQueue, ErrDiskFull)
	}
	jobs := slices.DeleteFunc(n.readQueue, (*Job).done)
	n.readQueue = jobs
	if !n.serving() {
		return
	}
	n.readQueue = nil
	for _, job := range jobs {
		v := n.newView(nil)
		job.Run(v)
		n.validate(job, v)
	}
}

func (n *Node) isFresh(job *Job, v *View) bool {
	key, single := v.onlyKey()
	return single && key == job.fresh
}

// validate takes over a job whose run wrote nothing.
func (n *Node) validate(job *Job, v *View) {
	_, single := v.onlyKey()
	switch {
	case n.isFresh(job, v):
		n.finish(job, nil)
	case !validStamps(v.txn.Reads):
		n.abandon(job, ErrTooLarge)
	case !single:
		job.fresh = ""
		n.startRound(&round{check: &pb.Check{Reads: v.txn.Reads, Spans: v.txn.Spans}, jobs: []*Job{job}})
	default:
		if n.singles == nil {
			n.singles = &round{check: &pb.Check{Exact: true}}
		}
		n.singles.check.Reads, n.singles.jobs = append(n.singles.check.Reads, v.txn.Reads[0]), append(n.singles.jobs, job)
		if len(n.singles.jobs) >= n.opts.Tuning.PageEntries {
			n.startSingles()
		}
	}
}

func (n *Node) startRounds() {
	if n.singles != nil && n.singleRounds.ready(len(n.singles.jobs)) {
		n.startSingles()
	}
}

func (n *Node) startSingles() {
	r := n.singles
	n.singles, r.hold = nil, n.singleRounds.beginRound(n)
	n.startRound(r)
}

// startRound asks one read quorum, the nearest, and everyone if that is slow.
func (n *Node) startRound(r *round) {
	r.members, r.decidedThrough = n.current, max(n.state.Floor, n.floorHeard)
	r.check.Token, r.check.Epoch, r.check.Base = n.nextToken(), n.epoch(), n.current.base
	n.rounds[r.check.Token] = r
	chosen, rtt, ok := n.nearest(r.members, n.responsive(r.members), r.members.IsRead)
	if !ok {
		chosen = n.reachable(r.members)
	}
	n.askToCheck(r, chosen)
	// Ping the others now and then, or one that was slow once would never be measured again.
	n.begun++
	if n.begun%remeasureEvery == 0 {
		n.askAll(r.members, n.responsive(r.members)&^chosen, &pb.Message{Body: &pb.Message_Ping{Ping: &pb.Ping{}}})
	}
	n.awaitAnswers(r, 2*rtt+n.opts.Tuning.MinRoundTimeout/8)
}

// awaitAnswers waits on while a large value may be arriving, which asking again would fetch twice.
func (n *Node) awaitAnswers(r *round, wait time.Duration) {
	moved := func() time.Time { return n.lastMovedAmong(r.members, r.asked&^r.answered, false) }
	n.afterTransfers(&r.timer, wait, moved, func() { n.roundIsSlow(r) })
}

func (n *Node) askToCheck(r *round, set quorum.Set) {
	r.asked |= set
	n.askAll(r.members, set, &pb.Message{Body: &pb.Message_Check{Check: r.check}})
}

func (n *Node) widen(r *round) { n.askToCheck(r, n.reachable(r.members)&^r.asked) }

func (n *Node) roundIsSlow(r *round) {
	if every(r.jobs, (*Job).done) || r.check.Epoch != n.epoch() {
		n.repeatRound(r)
		return
	}
	n.markLate(r.members, r.asked&^r.answered)
	if r.tries > 0 {
		r.asked = r.answered
	}
	n.widen(r)
	n.awaitAnswers(r, backoff(n.roundTimeout(r.members), r.tries, time.Second))
	r.tries++
}

func (n *Node) endRound(r *round) {
	r.timer.stop()
	if r.check.Exact {
		jobs := len(r.jobs)
		if n.singles != nil {
			jobs += len(n.singles.jobs)
		}
		n.singleRounds.endRound(n, r.hold, jobs, false)
	}
	delete(n.rounds, r.check.Token)
}

func (n *Node) repeatRound(r *round) {
	n.endRound(r)
	for _, job := range r.jobs {
		n.requeue(job)
	}
}

func (n *Node) onCheck(req request, c *pb.Check) {
	answer := &pb.Checked{Token: c.GetToken(), Floor: n.state.Floor, Refused: !n.serves(c.GetEpoch(), c.GetBase()) || n.doubt != nil}
	if !answer.Refused {
		n.handled += uint64(len(c.Reads) + len(c.Spans))
		if !c.Exact || req.from != n.opts.Self { // an exact check only brings the asker's copy up to date
			answer.Newer, answer.Partial = n.newerThan(c.Reads, c.Spans, c.Exact)
		}
		answer.Pending = n.pendingOver(c.Reads, c.Spans)
	}
	n.reply(req, &pb.Message{Body: &pb.Message_Checked{Checked: answer}})
}

// pendingOver returns the intended writes that would supersede the reads.
func (n *Node) pendingOver(reads []*pb.Stamp, spans []*pb.Span) (pending []*pb.Pending) {
	add := func(key []byte, above uint64) {
		if w, held := n.writers[string(key)]; held && w.version > above {
			pending = append(pending, &pb.Pending{Txn: w.holder.Txn, Key: key, Version: w.version})
		}
	}
	for _, read := range reads {
		add(read.Key, read.Version)
	}
	if written := n.writtenIn(spans); len(written) > 0 {
		stamped := stampsByKey(reads)
		for _, key := range written {
			if stamped[key] == nil {
				add([]byte(key), 0)
			}
		}
	}
	return pending
}

func (n *Node) onChecked(from Addr, m *pb.Checked) {
	n.mergeAll(m.GetNewer())
	n.floorHeard = max(n.floorHeard, m.GetFloor())
	r := n.rounds[m.GetToken()]
	switch {
	case r == nil:
	case m.Refused && r.check.Epoch != n.epoch():
		n.repeatRound(r)
	case m.Refused:
		n.widen(r)
	case !r.check.Exact && len(m.Newer) > 0:
		r.jobs[0].attempts++
		n.repeatRound(r)
	// With a later floor, it may have forgotten a key that existed when the round
	// began, and would wrongly confirm that there was none.
	case m.Partial, !r.check.Exact && m.Floor > r.decidedThrough:
		n.repeatRound(r)
	default:
		r.pending = append(r.pending, m.Pending...)
		r.answered = r.answered.With(r.members.index(from))
		if r.members.IsRead(r.answered) {
			n.endRound(r)
			n.completeRound(r)
		}
	}
}

// completeRound resolves the intents that the round saw, and only those: any
// other was decided after the jobs began.
func (n *Node) completeRound(r *round) {
	if !r.check.Exact {
		job := r.jobs[0]
		n.awaitAll(r.pending, func(worst resolution) {
			if worst == aborted {
				n.finish(job, nil)
				return
			}
			job.attempts++
			n.requeue(job)
		})
		return
	}
	byKey := map[string][]*pb.Pending{}
	for _, p := range r.pending {
		if key := string(p.Key); p.Version > n.version(key) {
			byKey[key] = append(byKey[key], p)
		}
	}
	for i, job := range r.jobs {
		key := string(r.check.Reads[i].Key)
		if job.ReadOnly && len(byKey[key]) == 0 && n.version(key) == r.check.Reads[i].Version {
			n.finish(job, nil) // a second run would see the same
			continue
		}
		n.awaitAll(byKey[key], func(worst resolution) {
			if worst != unresolved {
				job.fresh = key
			}
			n.requeue(job)
		})
	}
}
