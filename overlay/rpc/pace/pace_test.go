package pace

import (
	"math/rand/v2"
	"slices"
	"testing"
	"time"
)

const ms = time.Millisecond

// router is an uplink's queue, first in and first out.
type router struct {
	megabits float64
	busy     time.Duration
	// foreign is a queue that another program keeps.
	foreign time.Duration
}

func (r *router) pass(now time.Duration, bytes int) (left time.Duration) {
	r.busy = max(r.busy, now) + time.Duration(float64(bytes)*8000/r.megabits)
	return r.busy + r.foreign
}

// sender always has more to send.
type sender struct {
	router      *router
	rtt, begins time.Duration
	jitter      time.Duration
	drift       float64 // of the receiver's clock
	// paused is how many streams take a chunk each and never write it.
	paused int

	path   *Path
	echoes []echo
	sent   int
}

type echo struct{ due, arrived time.Duration }

func (s *sender) mark(now time.Duration, random *rand.Rand) {
	s.path.Mark(now)
	arrives := s.router.pass(now, 0) + s.rtt/2 + time.Duration(random.Int64N(int64(s.jitter)+1))
	s.echoes = append(s.echoes, echo{arrives + s.rtt/2, time.Hour + time.Duration(float64(arrives)*(1+s.drift))})
}

func (s *sender) step(u *Uplink, now time.Duration, random *rand.Rand) {
	if s.path == nil {
		s.path = u.Open(now)
		s.mark(now, random)
	}
	for ; len(s.echoes) > 0 && s.echoes[0].due <= now; s.echoes = s.echoes[1:] {
		s.path.Echo(now, s.echoes[0].arrived)
	}
	if now%TickEvery == 0 && s.path.Tick(now) {
		s.mark(now, random)
	}
	for n := s.path.Take(now, 32<<10); n > 0; n = s.path.Take(now, 32<<10) {
		if s.paused > 0 {
			s.paused--
			continue
		}
		s.router.pass(now, n)
		s.sent += n
		if s.path.Wrote(n) {
			s.mark(now, random)
		}
	}
}

// simulate returns what a small message would have waited at the first sender's router,
// sorted, and each sender's share of its router. Both count from the time from on.
func simulate(from, until time.Duration, senders ...*sender) (waits []time.Duration, shares []float64) {
	var u Uplink
	random := rand.New(rand.NewPCG(1, 2))
	for now := time.Duration(0); now < until; now += ms / 2 {
		for _, s := range senders {
			if now == from {
				s.sent = 0
			}
			if now >= s.begins {
				s.step(&u, now, random)
			}
		}
		if now >= from {
			waits = append(waits, max(senders[0].router.busy-now, 0))
		}
	}
	for _, s := range senders {
		shares = append(shares, float64(s.sent)*8/1e6/(until-from).Seconds()/s.router.megabits)
	}
	slices.Sort(waits)
	return waits, shares
}

func TestALinkStaysBusyAndItsQueueShort(t *testing.T) {
	for _, s := range []*sender{
		{router: &router{megabits: 10}, rtt: 40 * ms},
		{router: &router{megabits: 10}, rtt: 2 * ms},
		{router: &router{megabits: 1000}, rtt: 2 * ms},
		{router: &router{megabits: 500}, rtt: 200 * ms},
		{router: &router{megabits: 50}, rtt: 40 * ms, jitter: 10 * ms},
		{router: &router{megabits: 10}, rtt: 40 * ms, drift: 200e-6},
		{router: &router{megabits: 10}, rtt: 40 * ms, drift: -200e-6},
		{router: &router{megabits: 10}, rtt: 40 * ms, paused: 500},
	} {
		waits, shares := simulate(3*time.Second, 2*time.Minute, s)
		if median, most := waits[len(waits)/2], waits[len(waits)-1]; shares[0] < 0.95 || median > 2*Target || most > 2*s.rtt+3*Target {
			t.Errorf("%v Mbit/s, %s, jitter %s, drift %v: it used %.2f of the link, with waits of %s and at most %s", s.router.megabits, s.rtt, s.jitter, s.drift, shares[0], median, most)
		}
	}
}

// Each path adds a chunk to the queue, and not a target of its own.
func TestPathsShareOneQueue(t *testing.T) {
	for _, apart := range []time.Duration{0, time.Second, 12 * time.Second} {
		home := &router{megabits: 10}
		var senders []*sender
		for i, rtt := range []time.Duration{40 * ms, 40 * ms, 20 * ms, 100 * ms} {
			senders = append(senders, &sender{router: home, rtt: rtt, begins: time.Duration(i) * apart})
		}
		waits, shares := simulate(3*apart+3*time.Second, 3*apart+30*time.Second, senders...)
		total := shares[0] + shares[1] + shares[2] + shares[3]
		if median := waits[len(waits)/2]; median > Target+4*chunkTime || total < 0.95 || slices.Min(shares) < 0.1 {
			t.Errorf("begun %s apart, they have %.2f of the link, and waits of %s", apart, shares, median)
		}
	}
}

func TestASlowPathDoesNotHoldUpAFastOne(t *testing.T) {
	_, shares := simulate(time.Second, 30*time.Second,
		&sender{router: &router{megabits: 2}, rtt: 100 * ms}, &sender{router: &router{megabits: 1000}, rtt: 2 * ms})
	if slices.Min(shares) < 0.9 {
		t.Errorf("they have %.2f of their links", shares)
	}
}

func TestAnotherProgramsQueueDoesNotStopATransfer(t *testing.T) {
	var u Uplink
	s, random := &sender{router: &router{megabits: 5}, rtt: 40 * ms}, rand.New(rand.NewPCG(1, 2))
	for now := time.Duration(0); now < 20*time.Second; now += ms {
		if now == time.Second {
			s.router.foreign, s.sent = 300*ms, 0
		}
		s.step(&u, now, random)
	}
	if share := float64(s.sent) * 8 / 19 / 5e6; share < 0.3 {
		t.Errorf("it has %.2f of what the other leaves", share)
	}
}

func TestNoEchoBreaksTheWindow(t *testing.T) {
	var u Uplink
	random, now := rand.New(rand.NewPCG(3, 4)), time.Duration(0)
	p := u.Open(now)
	for range 100_000 {
		now += time.Duration(random.Int64N(3)) * ms
		if p.Wrote(p.Take(now, 1+random.IntN(1<<20))) || p.Tick(now) {
			p.Mark(now)
		}
		for range random.IntN(3) {
			p.Echo(now, time.Duration(random.Uint64()))
		}
		if !(p.window >= minWindow && p.window <= maxWindow) {
			t.Fatalf("the window is %v", p.window)
		}
	}
}
