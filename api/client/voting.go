package client

import kithv1 "example.com/kith/api/kith/v1"

// Voting spells out a quorum system. A read must reach its quorum in ReadDims
// dimensions of the last level. A write must do that too, and reach its own
// quorum in WriteDims.
type Voting struct {
	// Levels each have some dimensions. The voters of the first are the replicas, by
	// seat; those of a later one are the dimensions before that reached their quorum.
	Levels    [][]Dimension `json:"levels"`
	ReadDims  uint32        `json:"read_dims"`
	WriteDims uint32        `json:"write_dims"`
}

// Dimension has a vote for each voter, and the votes that a read and a write need.
type Dimension struct {
	Votes []uint32 `json:"votes"`
	Read  uint32   `json:"read"`
	Write uint32   `json:"write"`
}

func quorumMessage(form string, v *Voting) *kithv1.QuorumSystem {
	switch {
	case v == nil && form == "":
		return nil
	case v == nil:
		return &kithv1.QuorumSystem{Form: form}
	}
	return &kithv1.QuorumSystem{ReadDims: v.ReadDims, WriteDims: v.WriteDims, Levels: convertAll(v.Levels, func(level []Dimension) *kithv1.VotingLevel {
		return &kithv1.VotingLevel{Dimensions: convertAll(level, func(d Dimension) *kithv1.VotingDimension {
			return &kithv1.VotingDimension{Votes: d.Votes, Read: d.Read, Write: d.Write}
		})}
	})}
}

func toVoting(m *kithv1.QuorumSystem) *Voting {
	if len(m.GetLevels()) == 0 {
		return nil
	}
	return &Voting{ReadDims: m.ReadDims, WriteDims: m.WriteDims, Levels: convertAll(m.Levels, func(level *kithv1.VotingLevel) []Dimension {
		return convertAll(level.GetDimensions(), func(d *kithv1.VotingDimension) Dimension { return Dimension{d.GetVotes(), d.GetRead(), d.GetWrite()} })
	})}
}
