package standing

import (
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"
	"time"

	"google.golang.org/protobuf/types/known/durationpb"

	"example.com/kith/api"
	kithv1 "example.com/kith/api/kith/v1"
)

func at(text string) time.Time {
	t, err := time.Parse("2006-01-02T15:04Z07", text)
	if err != nil {
		panic(err)
	}
	return t
}

func calendar(t *testing.T, cron, zone string) *Calendar {
	t.Helper()
	c, err := ParseCalendar(&kithv1.Schedule{Cron: cron, TimeZone: zone})
	if err != nil {
		t.Fatal(err)
	}
	return c
}

func TestTicks(t *testing.T) {
	for _, c := range []struct{ cron, zone, after, want string }{
		{"30 2 * * *", "", "2027-01-01T02:30Z", "01-02 02:30Z 01-03 02:30Z"},
		{"CRON_TZ=Asia/Kolkata @daily", "", "2027-01-01T00:00Z", "01-02 00:00+05 01-03 00:00+05"},
		{"@every 90m", "", "2027-01-01T00:10Z", "01-01 01:30Z 01-01 03:00Z"},
		{"0 0 29 2 *", "Europe/Berlin", "2027-01-01T00:00Z", "02-29 00:00+01 02-29 00:00+01"},
		{"0 0 * * 7", "", "2027-01-01T00:00Z", "01-03 00:00Z 01-10 00:00Z"},
		{"0 0 * * 5-7", "", "2027-01-01T00:00Z", "01-02 00:00Z 01-03 00:00Z 01-08 00:00Z"},
		{"0 0 * * SAT-SUN", "", "2027-01-01T00:00Z", "01-02 00:00Z 01-03 00:00Z 01-09 00:00Z"},
		// The clocks go from 2:00 to 3:00 on 28 March, and from 3:00 back to 2:00 on 31 October.
		{"30 2 * * *", "Europe/Berlin", "2027-03-27T00:00Z", "03-27 02:30+01 03-28 03:00+02 03-29 02:30+02"},
		{"0,30 2,3 * * *", "Europe/Berlin", "2027-03-28T00:00Z", "03-28 03:00+02 03-28 03:30+02 03-29 02:00+02"},
		{"30 * * * *", "Europe/Berlin", "2027-03-28T00:00Z", "03-28 01:30+01 03-28 03:30+02"},
		{"30 2 * * *", "Europe/Berlin", "2027-10-30T12:00Z", "10-31 02:30+02 11-01 02:30+01"},
		{"0 3 * * *", "Europe/Berlin", "2027-10-30T12:00Z", "10-31 03:00+01 11-01 03:00+01"},
		{"30 * * * *", "Europe/Berlin", "2027-10-31T00:00Z", "10-31 02:30+02 10-31 02:30+01 10-31 03:30+01"},
		{"@daily", "America/Havana", "2027-03-13T12:00Z", "03-14 01:00-04 03-15 00:00-04"}, // no midnight
		{"0 12 * * *", "Europe/Berlin", "2040-12-30T00:00Z", "12-30 12:00+01 12-31 12:00+01 01-01 12:00+01"},
	} {
		cal, tick := calendar(t, c.cron, c.zone), at(c.after)
		var got []string
		for range len(strings.Fields(c.want)) / 2 {
			tick = cal.Next(tick)
			got = append(got, tick.In(cal.zone).Format("01-02 15:04Z07"))
		}
		if strings.Join(got, " ") != c.want {
			t.Errorf("%s in %s: got %s, want %s", c.cron, c.zone, got, c.want)
		}
	}
}

func TestADailyScheduleTicksOnceOnEveryDay(t *testing.T) {
	for _, zone := range []string{"Europe/Berlin", "America/Santiago", "Australia/Lord_Howe", "Africa/Casablanca"} {
		for _, cron := range []string{"0 0 * * *", "15 2 * * *", "45 1 * * *", "30 23 * * *"} {
			c := calendar(t, cron, zone)
			from := time.Date(2027, 1, 1, 12, 0, 0, 0, c.zone)
			if _, count := c.due(from, from.AddDate(2, 0, 0)); count != 731 {
				t.Errorf("%s in %s ticks %d times in 731 days", cron, zone, count)
			}
		}
	}
}

func TestMistakes(t *testing.T) {
	for _, cron := range []string{
		"", "* * * *", "60 * * * *", "0 0 30 2 *", "0 0 * * 8", "@reboot", "@every 0s", "@every 1500ms", "@every", "*/0 * * * *", ", * * * *",
		"TZ=UTC", "TZ=UTC TZ=UTC", "TZ=Mars/Olympus @daily", "TZ=Local @daily", "TZ=../../etc/passwd @daily", strings.Repeat("1,", 600) + "1 * * * *",
	} {
		if _, err := ParseCalendar(&kithv1.Schedule{Cron: cron}); !errors.Is(err, api.ErrInvalid) {
			t.Errorf("%q: got %v", cron, err)
		}
	}
	task, daily := &kithv1.TaskSpec{Name: "t"}, &kithv1.Schedule{Cron: "@daily"}
	for want, spec := range map[string]*kithv1.StandingSpec{
		"name is empty":    nil,
		"1 to 64":          {Name: "n", Task: task, Copies: 65},
		"has no copies":    {Name: "n", Task: task, Copies: 1, Schedule: daily},
		"not an operation": {Name: "n", Task: &kithv1.TaskSpec{Name: "t", Object: "o"}, Copies: 1},
		"no input files":   {Name: "n", Task: &kithv1.TaskSpec{Name: "t", Inputs: []*kithv1.TaskInput{{}}}, Schedule: daily},
		"8 KiB":            {Name: "n", Task: &kithv1.TaskSpec{Name: "t", Args: []string{strings.Repeat("x", 9000)}}, Copies: 1},
		"two time zones":   {Name: "n", Task: task, Schedule: &kithv1.Schedule{Cron: "TZ=UTC @daily", TimeZone: "Asia/Tokyo"}},
	} {
		if err := Check(spec); !errors.Is(err, api.ErrInvalid) || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %q", err, want)
		}
	}
}

// subject is a standing task under a clock that the test moves.
type subject struct {
	*kithv1.StandingTask
	t   *testing.T
	now time.Time
	ids int
}

func newSubject(t *testing.T, spec *kithv1.StandingSpec) *subject {
	s := &subject{StandingTask: &kithv1.StandingTask{}, t: t, now: at("2027-01-01T00:00Z")}
	s.replace(spec)
	return s
}

func (s *subject) replace(spec *kithv1.StandingSpec) (cancel []string) {
	cancel, err := Replace(s.StandingTask, spec, s.now)
	if err != nil {
		s.t.Fatal(err)
	}
	return cancel
}

func (s *subject) after(d time.Duration) (start []string) {
	s.now = s.now.Add(d)
	start, err := Advance(s.StandingTask, s.now, func() string { s.ids++; return fmt.Sprint(s.ids) })
	if err != nil {
		s.t.Fatal(err)
	}
	return start
}

func (s *subject) expect(d time.Duration, want ...string) {
	s.t.Helper()
	if got := s.after(d); !slices.Equal(got, want) {
		s.t.Fatalf("at %v it started %v, want %v: %v", s.now, got, want, s.StandingTask)
	}
}

func (s *subject) end(id string) { Ended(s.StandingTask, id, "failed", s.now) }

func TestOverlapsAndOutages(t *testing.T) {
	s := newSubject(t, &kithv1.StandingSpec{Schedule: &kithv1.Schedule{Cron: "* * * * *"}})
	s.expect(59 * time.Second)
	s.expect(time.Second, "1")
	s.expect(time.Minute) // the first is open
	s.end("1")
	s.expect(time.Second) // a tick that was skipped does not start later
	s.expect(10*time.Minute, "2")
	if s.Skipped != 1 || s.Missed != 9 || Wait(s.StandingTask, s.now, time.Hour) != 59*time.Second {
		t.Fatal(s.StandingTask)
	}
	s.end("2")
	s.expect(-time.Hour) // another driver's clock is behind
	s.expect(time.Hour)
	s.expect(1000*24*time.Hour, "3")
	if got := s.LastTick.AsTime(); !got.Equal(s.now.Truncate(time.Minute)) {
		t.Fatalf("after a long outage it took the tick of %v at %v", got, s.now)
	}

	s.replace(&kithv1.StandingSpec{Schedule: &kithv1.Schedule{Cron: "@hourly", MaxDelay: durationpb.New(time.Minute)}})
	s.expect(48 * time.Minute) // a tick of the earlier spec is open
	s.end("3")
	s.expect(62 * time.Minute)
	s.expect(58*time.Minute, "4")

	s.replace(&kithv1.StandingSpec{Schedule: &kithv1.Schedule{Cron: "@every 1s", Overlap: true}})
	for range 100 {
		s.after(time.Second)
	}
	if len(s.OpenTasks) != maxOpenTicks {
		t.Fatal(s.OpenTasks)
	}
}

func TestAScheduleOutlivesAClockThatWasFarOff(t *testing.T) {
	const year = 365 * 24 * time.Hour
	s := newSubject(t, &kithv1.StandingSpec{Schedule: &kithv1.Schedule{Cron: "* * * * *", Overlap: true}})
	s.expect(time.Minute, "1")
	s.expect(-year)
	s.expect(year) // the tick is not repeated
	s.expect(year, "2")
	s.expect(-year)
	s.expect(time.Minute, "3")
}

// Drivers with skewed clocks take turns at random. Every tick is accounted for once.
func TestEveryTickCountsOnce(t *testing.T) {
	for seed := range uint64(20) {
		random := rand.New(rand.NewPCG(seed, 0))
		s := newSubject(t, &kithv1.StandingSpec{Schedule: &kithv1.Schedule{Cron: "*/5 * * * * *"}})
		began, latest := s.now, s.now
		for range 200 {
			s.after(time.Duration(random.IntN(20_000)-7000) * time.Millisecond)
			latest = later(latest, s.now)
			if len(s.OpenTasks) > 1 || s.Started+s.Skipped+s.Missed != uint64(latest.Sub(began)/(5*time.Second)) {
				t.Fatalf("seed %d, after %v: %v", seed, latest.Sub(began), s.StandingTask)
			}
			if len(s.OpenTasks) > 0 && random.IntN(2) == 0 {
				s.end(s.OpenTasks[0])
			}
		}
	}
}

func TestCopiesRestartAfterAGrowingPause(t *testing.T) {
	task := &kithv1.TaskSpec{Name: "t"}
	s := newSubject(t, &kithv1.StandingSpec{Task: task, Copies: 2})
	s.expect(0, "1", "2")
	for i, seconds := range []time.Duration{1, 2, 4, 8, 16, 32, 64, 128, 256, 300, 300} {
		s.end(s.LastTask)
		s.expect(seconds*time.Second - 1)
		s.expect(1, fmt.Sprint(i+3))
	}
	s.expect(time.Minute)
	s.end(s.LastTask)
	s.expect(time.Second, "14")

	for _, c := range []struct {
		task          *kithv1.TaskSpec
		copies        uint32
		cancel, start []string
	}{
		{task, 2, nil, nil},
		{task, 1, []string{"14"}, nil},
		{task, 2, nil, []string{"15"}},
		{&kithv1.TaskSpec{Name: "other"}, 1, []string{"1", "15"}, []string{"16"}},
	} {
		if got := s.replace(&kithv1.StandingSpec{Task: c.task, Copies: c.copies}); !slices.Equal(got, c.cancel) {
			t.Fatalf("it cancelled %v, want %v", got, c.cancel)
		}
		s.expect(0, c.start...)
	}
	if _, err := Replace(s.StandingTask, &kithv1.StandingSpec{Schedule: &kithv1.Schedule{}}, s.now); !errors.Is(err, api.ErrCondition) {
		t.Fatalf("a schedule replaced a kept task: %v", err)
	}
}
