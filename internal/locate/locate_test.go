package locate

import (
	"slices"
	"testing"
	"time"

	pb "example.com/kith/internal/pb/locatepb"
)

func holding(id ID) *pb.Answer { return &pb.Answer{Locations: []*pb.Location{{Holder: []byte(id)}}} }

// finish steps a lookup until it is done, and returns when that was, or 0 if never.
func finish(l *Lookup, informed bool) time.Duration {
	for now := time.Millisecond; now < time.Minute; now += time.Millisecond {
		if l.Step(now, informed).Done {
			return now
		}
	}
	return 0
}

func TestMembersOutOfTheMulticastsReachAreAskedDirectly(t *testing.T) {
	l := NewLookup(0, nil)
	l.Observe(Member{ID: "near", Subscribed: true})
	l.Observe(Member{ID: "far"})
	l.Observe(Member{ID: "dead", Departed: true})
	if s := l.Step(0, true); !s.Multicast || !slices.Equal(s.Ask, []ID{"far"}) || s.Done {
		t.Fatalf("first step: %+v", s)
	}
	l.Receive("self", "far", holding("far"))
	if s := l.Step(firstRetry, true); s.Multicast || !slices.Equal(s.Ask, []ID{"near"}) || !slices.Equal(s.Check, s.Ask) || s.Done {
		t.Fatalf("with one member silent: %+v", s)
	}
	l.Receive("self", "near", &pb.Answer{})
	if s := l.Step(firstRetry, true); !s.Done || len(l.Found()) != 1 {
		t.Fatalf("with all answers in: %+v, %v", s, l.Found())
	}
}

func TestHowLongALookupWaits(t *testing.T) {
	const start = time.Millisecond
	own := &pb.Location{Holder: []byte("self")}
	for name, c := range map[string]struct {
		local      *pb.Location
		member     Member
		uninformed bool
		want       time.Duration
	}{
		"nobody":                       {member: Member{Departed: true}, want: linger},
		"nobody, as far as it knows":   {member: Member{Departed: true}, uninformed: true},
		"found":                        {local: own, member: Member{Departed: true}, want: start},
		"found, one silent":            {local: own, want: start + aliveWait},
		"found, one suspect":           {local: own, member: Member{Suspect: true}, want: start + suspectWait},
		"only a suspect":               {member: Member{Suspect: true}, want: start + lastHopeWait},
		"only a silent one that lives": {},
	} {
		l := NewLookup(0, c.local)
		l.Observe(c.member)
		if got := finish(l, !c.uninformed); got != c.want {
			t.Errorf("%s: done after %v, want %v", name, got, c.want)
		}
	}
}

func TestHolderThatDiesDuringTheLookupIsDropped(t *testing.T) {
	l := NewLookup(0, nil)
	l.Receive("self", "a", holding("a"))
	l.Observe(Member{ID: "a", Departed: true})
	if found := l.Found(); len(found) != 0 {
		t.Errorf("found %v", found)
	}
}

func TestMemberVouchesForANewcomer(t *testing.T) {
	d, key := NewDirectory(), Key{Name: "db"}
	d.Put(key, &pb.Location{Holder: []byte("old")})
	for _, id := range []ID{"new", "self", "of another group"} {
		d.NoteNewcomer(0, id)
	}
	inGroup := func(id ID) bool { return id != "of another group" }
	l := NewLookup(0, nil)
	l.Receive("self", "old", d.Answer(time.Second, &pb.Find{Name: "db"}, inGroup))
	if s := l.Step(time.Second, true); s.Done || !slices.Equal(s.Ask, []ID{"new"}) {
		t.Errorf("after the answer: %+v", s)
	}
	if late := d.Answer(newcomerTime, &pb.Find{Name: "db"}, inGroup); len(late.GetNewcomers()) != 0 {
		t.Errorf("much later: %v", late)
	}
}

func TestGroupsFollowTheEntries(t *testing.T) {
	d, key := NewDirectory(), Key{Name: "db"}
	if key.Group() != 45 {
		t.Errorf("db hashes to %d; peers of different versions would miss each other", key.Group())
	}
	d.Put(key, &pb.Location{})
	d.Put(key, &pb.Location{})
	if !d.InGroup(key.Group()) {
		t.Error("not in the group of its entry")
	}
	d.Delete(key)
	if d.InGroup(key.Group()) {
		t.Error("still in the group")
	}
}
