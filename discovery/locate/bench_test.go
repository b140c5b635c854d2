package locate

import (
	"fmt"
	"testing"

	pb "example.com/kith/discovery/locate/locatepb"
)

// BenchmarkAnswer is a member's work for one lookup, if it keeps a whole network's names for 20 owners.
func BenchmarkAnswer(b *testing.B) {
	for _, count := range []int{10_000, 100_000} {
		m := New(Config{Self: "self", Groups: Groups, Table: Groups, View: &fixedView{}, Rand: machineOf("", nil).Rand})
		var names [20][Groups][]uint64
		for i := range count {
			group, hash := Key{Name: fmt.Sprint(i)}.hash(Groups)
			names[i%20][group] = append(names[i%20][group], hash)
		}
		for owner := range names {
			for group, hashes := range names[owner] {
				m.receiveKeep(0, ID(fmt.Sprint(owner)), &pb.Keep{Group: uint32(group), Names: hashes})
			}
		}
		m.Drain(0)
		b.Run(fmt.Sprint(count), func(b *testing.B) {
			for i := 0; b.Loop(); i++ {
				m.receiveFind(0, &pb.Find{Name: fmt.Sprint(i % count), Asker: []byte("asker")})
				if len(m.Drain(0).Send[0].Message.GetAnswer().GetLeads()) != 1 {
					b.Fatal("no lead")
				}
			}
		})
	}
}
