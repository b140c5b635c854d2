package commit

import (
	pb "example.com/kith/consensus/commit/commitpb"
	"example.com/kith/consensus/quorum"
)

// Quorums returns the quorum system of a membership. If that is not valid,
// nothing is a quorum.
func Quorums(m *pb.Membership) quorum.System {
	if len(m.GetQuorums().GetLevels()) == 0 {
		return quorum.Majority(len(m.GetMembers()))
	}
	system, err := quorum.Load(m.Quorums)
	if err != nil || system.Plan().Members() != len(m.Members) {
		return noQuorums{}
	}
	return system
}

type noQuorums struct{}

func (noQuorums) IsRead(quorum.Set) bool  { return false }
func (noQuorums) IsWrite(quorum.Set) bool { return false }

// unanswered counts the reads that are waiting for a member.
func (n *Node) unanswered(m *membership, member int) (count int) {
	for _, r := range n.rounds {
		if r.members == m && (r.asked &^ r.answered).Has(member) {
			count++
		}
	}
	return count
}

// ReadsHandled counts the keys and ranges that this replica has checked as a
// member of a read quorum since it started.
func (n *Node) ReadsHandled() uint64 { return n.handled }
