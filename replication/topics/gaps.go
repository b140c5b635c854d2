package topics

import (
	"cmp"
	"context"

	"google.golang.org/protobuf/proto"

	"example.com/kith/internal/wire"
	"example.com/kith/replication"
	pb "example.com/kith/replication/topics/topicpb"
)

// maxGaps bounds the Gaps. Whoever resumes before a forgotten one is told that
// messages are past their retention.
const maxGaps = 1000

// Reseed has the positions of a group that is started anew jump ahead, as its
// versions do, so that none of the earlier incarnations' is used again.
func Reseed(seeds *replication.Seeds) error {
	var l log
	head, err := headOf(seeds.Get(l.key(headName)))
	gaps, gapsErr := gapsOf(seeds.Get(l.key(gapsName)))
	if err = cmp.Or(err, gapsErr); err != nil {
		return err
	}
	position := head.Position
	head.Position = max(position+1, seeds.FirstVersion())
	if n := len(gaps); n > 0 && gaps[n-1].Last == position {
		gaps[n-1].Last = head.Position
	} else {
		gaps = append(gaps[max(n+1-maxGaps, 0):], &pb.Gap{After: position, Last: head.Position})
	}
	return cmp.Or(
		seeds.Put(l.key(headName), wire.Encode(head), 0),
		seeds.Put(l.key(gapsName), wire.Encode(&pb.Gaps{Gaps: gaps}), 0))
}

// gaps are the positions that no message of a log has.
type gaps []*pb.Gap

func gapsOf(stored replication.Object, err error) (gaps, error) {
	decoded := &pb.Gaps{}
	err = cmp.Or(err, proto.Unmarshal(stored.Value, decoded))
	return decoded.Gaps, err
}

// gaps never change within an incarnation.
func (l log) gaps(ctx context.Context) (gaps, error) {
	return gapsOf(l.groups.Read(ctx, l.key(gapsName)))
}

// skip returns the position that the first message after this one follows.
func (all gaps) skip(position uint64) uint64 {
	for _, gap := range all {
		if gap.After <= position {
			position = max(position, gap.Last)
		}
	}
	return position
}
