package commit

import (
	"fmt"
	"slices"

	pb "example.com/kith/consensus/commit/commitpb"
)

// positions let a replica find out that its disk has gone back in time. It
// numbers its syncs, and shows the latest to the other members. Each remembers
// the highest that it was shown, and shows that back in every envelope.
type positions struct {
	// written counts the syncs begun, and synced is the last that has ended.
	written uint64
	synced  *pb.Position
	// runs has the position at each recent start, which tells which run made a sync.
	// The count alone is not enough: a disk that went back may since have caught up with it.
	runs        []*pb.Position
	runsUnsaved bool
	seen        map[uint64]*pb.Position // by replica
}

const (
	keptRuns = 64
	// positionJump takes a count past all that the replica's lost syncs reached.
	positionJump = 1 << 32
)

// WentBack is Flush's error when another member has seen this replica at a
// position that its disk never reached. The driver stores Writes, and then
// starts the replica again.
type WentBack struct {
	// Witness is the peer that has seen it.
	Witness string
	syncs   uint64
	config  *pb.Config
}

func (e *WentBack) Error() string {
	return fmt.Sprintf("the replica's files are older than another member has seen them (sync %d)", e.syncs)
}

// Writes returns the batch that puts the replica in doubt.
func (e *WentBack) Writes(disk Disk) ([]Write, error) {
	writes, err := changeState(disk, func(s *pb.State) {
		s.Doubt = pb.Doubt_DOUBT_BEHIND
		if Newer(e.config, s.Config) {
			s.Config = e.config
		}
	})
	runs := &pb.Runs{Starts: []*pb.Position{{Syncs: e.syncs + positionJump}}}
	return append(writes, Write{Key: runsKey, Value: encode(runs)}), err
}

func (n *Node) loadPositions() {
	stored, runs := &pb.Positions{}, &pb.Runs{}
	raw, _ := n.journal.get(positionsKey)
	n.journal.decode(raw, stored)
	raw, _ = n.journal.get(runsKey)
	n.journal.decode(raw, runs)
	p := positions{written: stored.Own.GetSyncs(), synced: stored.Own, runsUnsaved: true, seen: map[uint64]*pb.Position{}}
	for _, s := range stored.Seen {
		p.seen[s.Replica] = s.Position
	}
	for _, run := range runs.Starts {
		p.written = max(p.written, run.Syncs)
	}
	p.runs = slices.DeleteFunc(runs.Starts, func(run *pb.Position) bool { return run.Syncs == p.written })
	p.runs = append(p.runs[max(len(p.runs)-keptRuns, 0):], &pb.Position{Run: n.opts.Boot, Syncs: p.written})
	n.positions = p
}

// savePositions adds the new position to the writes that are about to be synced.
func (n *Node) savePositions() {
	p := &n.positions
	if p.runsUnsaved {
		n.journal.put(runsKey, &pb.Runs{Starts: p.runs})
		p.runsUnsaved = false
	}
	p.written++
	stored := &pb.Positions{Own: &pb.Position{Run: n.opts.Boot, Syncs: p.written}}
	for _, l := range n.linkOrder {
		if seen := p.seen[l.addr.Replica]; seen != nil {
			stored.Seen = append(stored.Seen, &pb.Seen{Replica: l.addr.Replica, Position: seen})
		}
	}
	n.journal.put(positionsKey, stored)
	n.journal.afterSync(func() { p.synced = stored.Own })
}

// reached reports whether this disk has been at a position, as far as it can tell.
func (p *positions) reached(seen *pb.Position) bool {
	if seen.GetSyncs() > p.written {
		return false
	}
	for _, run := range slices.Backward(p.runs) {
		if seen.GetSyncs() > run.Syncs {
			return seen.Run == run.Run
		}
	}
	return true
}

// note remembers the position that a member has shown.
func (p *positions) note(replica uint64, shown *pb.Position) {
	if shown.GetSyncs() > p.seen[replica].GetSyncs() {
		p.seen[replica] = shown
	}
}

// forgive skips the count ahead, so that no position that a member has seen so
// far can put this replica in doubt.
func (p *positions) forgive(run uint64) {
	p.written += positionJump
	p.runs, p.runsUnsaved = []*pb.Position{{Run: run, Syncs: p.written}}, true
}
