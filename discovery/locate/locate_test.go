package locate

import (
	"math/rand/v2"
	"slices"
	"testing"
	"time"

	pb "example.com/kith/discovery/locate/locatepb"
)

// fixedView has its members in every group, and its tables in none.
type fixedView struct {
	members    []Member
	tables     []Table
	uninformed bool
}

func (v *fixedView) Group(int) ([]Member, bool) { return v.members, !v.uninformed }
func (v *fixedView) InGroup(id ID, _ int) bool  { return id != "outsider" }
func (v *fixedView) Tables() []Table            { return slices.Clone(v.tables) }
func (v *fixedView) Member(id ID) (Member, bool) {
	if i := slices.IndexFunc(v.members, func(m Member) bool { return m.ID == id }); i >= 0 {
		return v.members[i], true
	}
	return Member{}, false
}

var db = Key{Name: "db"}

func machineOf(self ID, v *fixedView) *Machine {
	return New(Config{Self: self, Groups: Groups, Table: 1, View: v, Rand: rand.New(rand.NewPCG(1, 2))})
}

func holding(id ID) *pb.Answer {
	return &pb.Answer{Locations: []*pb.Location{{Name: "db", Holder: []byte(id)}}}
}

// askedBy steps a lookup, and returns whom it asks directly.
func askedBy(l *Lookup, now time.Duration) (ids []ID, done bool) {
	done = l.Step(now)
	for _, e := range l.m.Drain(now).Send {
		ids = append(ids, e.To)
	}
	return ids, done
}

func TestSilentMemberIsAskedDirectlyAndChecked(t *testing.T) {
	m := machineOf("self", &fixedView{members: []Member{{ID: "a"}, {ID: "b"}, {ID: "dead", Departed: true}}})
	l := m.Begin(0, Query{Key: db, Strategy: Group})
	l.Step(0)
	if out := m.Drain(0); len(out.Multicast) != 1 || !slices.Equal(out.Multicast[0].Members, []ID{"a", "b"}) || len(out.Send) > 0 {
		t.Fatalf("first step: %+v", out)
	}
	l.receive(0, "b", holding("b"))
	done := l.Step(firstRetry)
	if out := m.Drain(firstRetry); done || len(out.Multicast) > 0 || len(out.Send) != 1 || out.Send[0].To != "a" || !slices.Equal(out.Check, []ID{"a"}) {
		t.Fatalf("with one member silent: %+v", out)
	}
	l.receive(0, "a", &pb.Answer{})
	if !l.Step(firstRetry) {
		t.Fatal("not done with all answers in")
	}
}

func TestHowLongALookupWaits(t *testing.T) {
	const start = time.Millisecond
	for name, c := range map[string]struct {
		member            Member
		holds, uninformed bool
		want              time.Duration
	}{
		"nobody":                       {member: Member{Departed: true}, want: linger},
		"nobody, as far as it knows":   {member: Member{Departed: true}, uninformed: true},
		"found":                        {holds: true, member: Member{Departed: true}, want: start},
		"found, one silent":            {holds: true, want: start + aliveWait},
		"found, one suspect":           {holds: true, member: Member{Suspect: true}, want: start + suspectWait},
		"only a suspect":               {member: Member{Suspect: true}, want: start + lastHopeWait},
		"only a silent one that lives": {},
	} {
		c.member.ID = "a"
		m := machineOf("self", &fixedView{members: []Member{c.member}, uninformed: c.uninformed})
		if c.holds {
			m.Put(&pb.Location{Name: "db"})
		}
		l, now := m.Begin(0, Query{Key: db, Strategy: Auto}), start
		for ; now < time.Minute && !l.Step(now); now += time.Millisecond {
			m.Drain(now)
		}
		if now%time.Minute != c.want {
			t.Errorf("%s: done after %v, want %v", name, now, c.want)
		}
	}
}

func TestHolderThatDiesDuringTheLookupIsDropped(t *testing.T) {
	v := &fixedView{members: []Member{{ID: "a"}}}
	l := machineOf("self", v).Begin(0, Query{Key: db, Strategy: Auto})
	l.receive(0, "a", holding("a"))
	v.members[0].Departed = true
	l.Step(0)
	if found, _ := l.End(0); len(found) != 0 {
		t.Errorf("found %v", found)
	}
}

func TestMemberVouchesForANewcomer(t *testing.T) {
	old := machineOf("old", &fixedView{})
	for _, id := range []ID{"new", "self", "outsider"} {
		old.NoteNewcomer(0, id)
	}
	l := machineOf("self", &fixedView{}).Begin(0, Query{Key: db, Strategy: Group})
	answerAt := func(now time.Duration) *pb.Answer {
		old.Receive(now, "self", l.request(0, nil))
		return old.Drain(now).Send[0].Message.GetAnswer()
	}
	l.receive(0, "old", answerAt(time.Second))
	if asked, done := askedBy(l, time.Second); done || !slices.Equal(asked, []ID{"new"}) {
		t.Errorf("after the answer it asks %v", asked)
	}
	if late := answerAt(newcomerTime); len(late.GetNewcomers()) != 0 {
		t.Errorf("much later: %v", late)
	}
}

func TestAnAnswerFromBeforeAMoveDoesNotCount(t *testing.T) {
	l := machineOf("self", &fixedView{members: []Member{{ID: "from"}, {ID: "to"}}}).Begin(0, Query{Key: db, Strategy: Group})
	l.Step(0)
	l.receive(0, "from", &pb.Answer{Address: &pb.Address{Holder: []byte("to"), Move: 1}})
	l.receive(0, "to", &pb.Answer{}) // it was sent before the name arrived
	if asked, done := askedBy(l, linger); done || !slices.Equal(asked, []ID{"to"}) {
		t.Fatalf("it asks %v, and is done: %v", asked, done)
	}
	// Stale addresses that form a circle are followed once.
	back := &pb.Answer{Turn: 1, Address: &pb.Address{Holder: []byte("from"), Move: 2}}
	l.receive(0, "to", back)
	l.receive(0, "from", &pb.Answer{Turn: 1, Address: &pb.Address{Holder: []byte("to"), Move: 1}})
	if !l.Step(linger) {
		t.Error("it goes round in circles")
	}
}

func TestAddressOfAForgottenPeerDoesNotHoldALookup(t *testing.T) {
	m := machineOf("self", &fixedView{})
	m.Moved(0, db, "forgotten")
	l := m.Begin(0, Query{Key: db, Strategy: Auto})
	if asked, _ := askedBy(l, 0); !slices.Equal(asked, []ID{"forgotten"}) || !l.Step(lastHopeWait) {
		t.Errorf("it asks %v, and goes on waiting", asked)
	}
}

func TestGroupsFollowTheNames(t *testing.T) {
	m := machineOf("self", &fixedView{})
	m.Put(&pb.Location{Name: "db"})
	m.Put(&pb.Location{Name: "DB"})
	m.Drain(0)
	if !slices.Equal(m.Joined(), []int{45}) {
		t.Errorf("it is in %v, and not 45; peers of different versions would miss each other", m.Joined())
	}
	if exact, folded := m.know(0, db, false), m.know(0, Key{Name: "dB"}, true); len(exact.GetLocations()) != 1 || len(folded.GetLocations()) != 2 {
		t.Errorf("it knows %v, and in any case %v", exact, folded)
	}
	for _, name := range []string{"db", "DB"} {
		if len(m.Joined()) != 1 {
			t.Errorf("it left with %s still there", name)
		}
		m.Delete(Key{Name: name})
		m.Drain(0)
	}
	if out := m.Drain(0); len(m.Joined()) != 0 || out.Next != Never {
		t.Errorf("with nothing left it is in %v, and wakes at %v", m.Joined(), out.Next)
	}
}

func TestFullTableRefusesUnlessAskedToMakeRoom(t *testing.T) {
	m := machineOf("self", &fixedView{})
	for i, c := range []struct {
		group          uint32
		makeRoom, kept bool
	}{{1, false, true}, {1, false, true}, {2, false, false}, {2, true, true}, {3, true, false}} {
		m.Receive(0, ID(rune('a'+i)), &pb.Message{Body: &pb.Message_Keep{Keep: &pb.Keep{Group: c.group, Names: []uint64{7}, MakeRoom: c.makeRoom}}})
		if verdict := m.Drain(0).Send[0].Message.GetKept().GetVerdict(); (verdict == pb.Kept_VERDICT_KEPT) != c.kept {
			t.Errorf("%+v: %v", c, verdict)
		}
	}
}

func TestMalformedMessagesChangeNothing(t *testing.T) {
	m := machineOf("self", &fixedView{})
	for _, msg := range []*pb.Message{
		{},
		{Body: &pb.Message_Find{}},
		{Body: &pb.Message_Answer{}},
		{Body: &pb.Message_Refer{}},
		{Body: &pb.Message_Evict{}},
		{Body: &pb.Message_Kept{}},
		{Body: &pb.Message_Keep{Keep: &pb.Keep{Group: 1 << 31, Names: []uint64{1}}}},
		{Body: &pb.Message_Kept{Kept: &pb.Kept{Group: Groups}}},
		{Body: &pb.Message_Evict{Evict: &pb.Evict{Group: Groups}}},
		{Body: &pb.Message_Refresh{Refresh: &pb.Refresh{Groups: []*pb.Refresh_Group{{Group: Groups}}}}},
	} {
		m.Receive(0, "a", msg)
		if out := m.Drain(0); len(out.Send) > 0 || out.TableChanged {
			t.Errorf("%v: %+v", msg, out)
		}
	}
}

func TestAutoChoosesItsSearch(t *testing.T) {
	peers := func(n int, first, rest time.Duration) []candidate {
		return append(slices.Repeat([]candidate{{rtt: rest}}, n-1), candidate{rtt: first})
	}
	const lan, wan = time.Millisecond, 80 * time.Millisecond
	for _, c := range []struct {
		peers    []candidate
		informed bool
		want     Strategy
	}{
		{peers(5, lan, lan), false, Polling},
		{peers(50, lan, lan), false, Serial},
		{peers(50, wan, wan), false, Polling},
		{peers(50, lan, lan), true, Polling},
		{peers(50, lan, wan), true, Traversal},
	} {
		if got, why := choose(c.peers, c.informed); got != c.want {
			t.Errorf("%d peers, informed %v: %s, because %s; want %s", len(c.peers), c.informed, got, why, c.want)
		}
	}
}
