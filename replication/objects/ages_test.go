package objects

import (
	"testing"
	"time"

	"example.com/kith/consensus/commit"
	pb "example.com/kith/replication/objects/objectpb"
)

// runFor lets cleaners of the group "a" make their passes for some time.
func (c *cluster) runFor(d time.Duration, cleaners ...*Cleaner) {
	c.t.Helper()
	for end := c.now.Add(d); !c.now.After(end); c.now = c.now.Add(receiptPassEvery) {
		found := make([]Cleanup, len(cleaners))
		for i, cleaner := range cleaners {
			_ = c.nodes["a"].Peek(func(v *commit.View) { found[i] = cleaner.Look(v, "a", c.now) })
		}
		for _, cleanup := range found {
			if err := c.Expire(c.t.Context(), "a", cleanup); err != nil {
				c.t.Fatal(err)
			}
		}
	}
}

func TestOneWrongClockDoesNotApplyARequestTwice(t *testing.T) {
	add := call("", "n", "counter.add", "1")
	c := newCluster(t, nil)
	first, _ := c.run("pay-1", add) // coordinated by a replica whose clock is two days slow
	c.now = c.now.Add(48 * time.Hour)
	c.tidyAfter(time.Second) // the cleaner of a replica whose clock is right
	if again, _ := c.run("pay-1", add); again != first {
		t.Errorf("the same id gave %s and then %s", first, again)
	}
}

func TestIDsLastADayOfRunningWhateverTheClocksSay(t *testing.T) {
	const year = 365 * 24 * time.Hour
	for _, wrongBy := range []time.Duration{-year, 0, year} {
		c := newCluster(t, nil)
		written := c.now.Add(wrongBy)
		write := func(cmd *pb.Command) {
			c.nodes["a"].Submit(c.Operations.Job(cmd, func() time.Time { return written }, func(*pb.Result, error) {}))
			c.gives("", get("a", "x"))
		}
		publication := &pb.Change{Key: []byte(SpacePrefix + "topic/r/id"), Expires: ExpiresAfter(c.now.Add(min(wrongBy, 0)), ReceiptLife)}
		result := &pb.Change{Key: []byte(SpacePrefix + "task/r/id"), Expires: publication.Expires}
		write(&pb.Command{Identity: &pb.Identity{Id: "id"}, Action: &pb.Command_Commit{Commit: &pb.Commit{Part: &pb.Part{Changes: []*pb.Change{publication, result}}}}})
		kept := func() int { return c.keys("a", receiptPrefix) + c.keys("a", SpacePrefix) }

		// Two cleaners at a time, whose peers restart every eight hours.
		for range 3 {
			c.runFor(8*time.Hour-receiptPassEvery, &Cleaner{}, &Cleaner{})
		}
		if kept() != 3 {
			t.Errorf("with a clock that is wrong by %v, %d of 3 records lasted a day", wrongBy, kept())
		}
		c.runFor(2*time.Hour, &Cleaner{})
		if kept() != 0 || c.keys("a", expiryPrefix) != 0 {
			t.Errorf("with a clock that is wrong by %v, %d ids stay", wrongBy, kept())
		}
	}
}

func TestTimeWithoutAQuorumDoesNotAgeIDs(t *testing.T) {
	c, cleaner := newCluster(t, nil), &Cleaner{}
	if _, err := c.run("id", put("a", "x", "1", 0)); err != nil {
		t.Fatal(err)
	}
	c.runFor(time.Hour, cleaner)
	c.now = c.now.Add(48 * time.Hour)
	cleaner.Interrupt()
	c.runFor(time.Hour, cleaner)
	if c.keys("a", receiptPrefix) != 1 {
		t.Error("the id is gone after two hours in which it could be repeated")
	}
}
