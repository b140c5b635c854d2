package quorum

import (
	"sync"

	"google.golang.org/protobuf/proto"

	kithv1 "example.com/kith/api/kith/v1"
)

// maxLiveDims bounds the dimensions of a system that a group uses, all levels
// together: its replicas send it to each other, and check every vote against it.
const maxLiveDims = 256

// Proto returns the plan as a message, under the name of a form.
func (p Plan) Proto(form string) *kithv1.QuorumSystem {
	m := &kithv1.QuorumSystem{Form: form, ReadDims: uint32(p.ReadDims), WriteDims: uint32(p.WriteDims)}
	for _, level := range p.Levels {
		l := &kithv1.VotingLevel{}
		for dim := range level.Read {
			d := &kithv1.VotingDimension{Read: uint32(level.Read[dim]), Write: uint32(level.Write[dim])}
			for _, row := range level.Votes {
				d.Votes = append(d.Votes, uint32(row[dim]))
			}
			l.Dimensions = append(l.Dimensions, d)
		}
		m.Levels = append(m.Levels, l)
	}
	return m
}

// PlanOf returns the plan in a message, for New to check.
func PlanOf(m *kithv1.QuorumSystem) (Plan, error) {
	p, dims := Plan{ReadDims: int(m.GetReadDims()), WriteDims: int(m.GetWriteDims())}, 0
	for _, l := range m.GetLevels() {
		dims += len(l.GetDimensions())
		if dims > maxLiveDims {
			return Plan{}, invalid("the quorum system has more than %d dimensions, the limit for a group", maxLiveDims)
		}
		var level Level
		for dim, d := range l.GetDimensions() {
			if dim == 0 && len(d.GetVotes()) <= MaxMembers {
				level.Votes = make([][]int, len(d.GetVotes()))
			}
			if len(d.GetVotes()) != len(level.Votes) {
				return Plan{}, invalid("each dimension of a level needs a vote for each of its voters, of which there are at most %d", MaxMembers)
			}
			level.Read, level.Write = append(level.Read, int(d.GetRead())), append(level.Write, int(d.GetWrite()))
			for voter, vote := range d.GetVotes() {
				level.Votes[voter] = append(level.Votes[voter], int(vote))
			}
		}
		p.Levels = append(p.Levels, level)
	}
	return p, nil
}

// checked remembers the latest results of Load by their encoding, since showing
// that quorums meet can take a search, and a group's system is loaded often.
var checked struct {
	sync.Mutex
	systems map[string]*Voting
}

const maxChecked = 64

// Load is New for the plan in a message.
func Load(m *kithv1.QuorumSystem) (*Voting, error) {
	key, err := proto.Marshal(m)
	if err != nil {
		return nil, invalid("the quorum system is malformed: %w", err)
	}
	checked.Lock()
	v := checked.systems[string(key)]
	checked.Unlock()
	if v != nil {
		return v, nil
	}
	plan, err := PlanOf(m)
	if err != nil {
		return nil, err
	}
	if v, err = New(plan); err != nil {
		return nil, err
	}
	checked.Lock()
	defer checked.Unlock()
	if len(checked.systems)%maxChecked == 0 {
		checked.systems = map[string]*Voting{}
	}
	checked.systems[string(key)] = v
	return v, nil
}
