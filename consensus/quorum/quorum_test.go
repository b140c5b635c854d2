package quorum

import "testing"

func TestMajorityQuorumsMeet(t *testing.T) {
	for n := 1; n <= 7; n++ {
		m := Majority(n)
		if !m.IsWrite(All(n)) || !m.IsWrite(All(n/2+1)) || m.IsRead(0) {
			t.Errorf("%d members: wrong quorums", n)
		}
		for write := range All(n) + 1 {
			if rest := All(n) &^ write; m.IsWrite(write) && (m.IsRead(rest) || m.IsWrite(rest)) {
				t.Errorf("%d members: %b and %b do not meet", n, write, rest)
			}
		}
	}
}

func TestPickDropsWhatIsNotNeeded(t *testing.T) {
	needs1and3 := func(s Set) bool { return s.Has(1) && s.Has(3) }
	if got, ok := Pick(needs1and3, []int{0, 1, 2, 3, 4}); !ok || got != 0b1010 {
		t.Errorf("picked %b, %v", got, ok)
	}
	if _, ok := Pick(needs1and3, []int{0, 1}); ok {
		t.Error("picked a quorum from members that hold none")
	}
}
