package commit

import "time"

// Path is the way in which a transaction came to commit.
type Path int

// The paths.
const (
	Unanimous Path = iota // one round, with the vote of every member
	Vouched               // one round, with the nearest members
	Paxos                 // a second round
	Recovered             // a recovery, here or at another member
	paths
)

func (p Path) String() string { return [paths]string{"unanimous", "vouched", "paxos", "recovered"}[p] }

// Cause is why a transaction was aborted.
type Cause int

// The causes. Of several, the last in this list counts.
const (
	Unanswered Cause = iota // too few members voted in time
	NotServing              // a member was changing epoch, catching up or in doubt
	Locked                  // another transaction held a key
	Stale                   // a member had something newer than what was read
	DiskFull
	causes
)

func (c Cause) String() string {
	return [causes]string{"unanswered", "not_serving", "locked", "stale", "disk_full"}[c]
}

// Stats is what a replica has done since it started.
type Stats struct {
	// Commits and Aborts count the transactions that it has coordinated.
	Commits [paths]uint64
	Aborts  [causes]uint64
	// Recoveries counts the transactions that it has begun to recover.
	Recoveries uint64
	// QuorumRTT is the round trip to the nearest write quorum, as last measured, if HasQuorum.
	QuorumRTT time.Duration
	HasQuorum bool
}

// Stats returns the replica's figures.
func (n *Node) Stats() Stats {
	s := n.stats
	s.QuorumRTT, s.HasQuorum = n.timeToHear(n.reachable(n.current), n.current.IsWrite, usualRTT)
	return s
}

// Timing is where a job's time went, over all its attempts. The rest it spent
// in the queue, behind locks, or reading.
type Timing struct {
	Attempts int
	// Syncing is the wait for this replica's own vote, Voting that for the
	// others, and Deciding that for a proposal or a recovery.
	Syncing, Voting, Deciding time.Duration
	Aborts                    int
	// LastAbort is set if Aborts is.
	LastAbort Cause
}

// Timing may be called once the job is done.
func (job *Job) Timing() Timing { return job.timing }

// milestones are the times of one attempt. Those not reached are zero.
type milestones struct{ began, synced, proposed time.Time }

func (t *Timing) add(m milestones, now time.Time) {
	if m.proposed.IsZero() {
		m.proposed = now
	}
	if m.synced.IsZero() || m.synced.After(m.proposed) {
		m.synced = m.proposed
	}
	t.Attempts++
	t.Syncing += m.synced.Sub(m.began)
	t.Voting += m.proposed.Sub(m.synced)
	t.Deciding += now.Sub(m.proposed)
}

// endAttempt charges a job for the batch that it is in, if any.
func (n *Node) endAttempt(job *Job) {
	if job.batch != nil {
		job.timing.add(job.batch.milestones, n.now)
		job.batch = nil
	}
}
