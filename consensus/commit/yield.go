package commit

import pb "example.com/kith/consensus/commit/commitpb"

// A duel of coordinators takes several round trips, and each may lose the next too.
// Jobs that can go elsewhere leave it at the first sign.

// yields reports whether a job that has met another coordinator should end.
func (job *Job) yields() bool { return !job.inDoubt && job.wouldYield() }

func (job *Job) wouldYield() bool { return job.Yields != nil && !job.doubted && job.Yields() }

// giveWayTo acts if another coordinator asks for a key that one of this replica's
// own transactions holds.
func (n *Node) giveWayTo(other *pb.Prepare) {
	c, found := n.conflictWith(other)
	if !found || c.overtaken || c.holder.id.coordinator() != n.opts.Self.Replica {
		return
	}
	key := string(c.key)
	n.noteContention(key)
	for _, job := range n.queue {
		if job.blocker == c.holder.id && job.blockedAt == key && !job.done() && job.yields() {
			n.finish(job, ErrYielded)
		}
	}
	p := n.proposals[c.holder.id]
	if p == nil || p.batch == nil || p.phase != voting {
		return
	}
	for i, job := range p.batch.jobs {
		if p.batch.views[i].seen[key] == nil || job.done() || !job.wouldYield() {
			return
		}
	}
	p.batch.noteRefusal(-1, &pb.Vote{Verdict: pb.Verdict_VERDICT_LOCKED, Locked: c.key})
	n.propose(p, pb.Decision_DECISION_ABORT)
}
