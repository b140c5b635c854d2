package commit

import (
	"math/rand/v2"
	"strconv"
	"testing"
	"time"

	pb "example.com/kith/consensus/commit/commitpb"
)

// Transfers between accounts run over lossy links until the quorum is destroyed.
func TestARecoveryThatNamesNothingKeepsTheTotal(t *testing.T) {
	const seeds, accounts = 200, 6
	names, accepted := []string{"A", "B", "C", "D", "E"}, 0
	for seed := range uint64(seeds) {
		random := rand.New(rand.NewPCG(seed, 1))
		size := 3 + 2*random.IntN(2)
		g, loss := newTrial(t, names[:size]...), random.Float64()/4
		g.lose = func(string, string, *pb.Message) bool { return random.Float64() < loss }
		for range 1 + random.IntN(20) {
			from, to := strconv.Itoa(random.IntN(accounts)), strconv.Itoa(random.IntN(accounts))
			amount := 1 + random.IntN(1000)
			g.nodes[names[random.IntN(size)]].Submit(&Job{Done: func(error) {}, Run: func(v *View) {
				addTo(v, from, -amount)
				addTo(v, to, amount)
			}})
			g.run(random.IntN(100))
		}
		g.destroy(names[1+random.IntN(size/2) : size]...)
		g.lose = nil
		g.nodes["A"].Gather(10*time.Millisecond, func(error) {})
		g.run(200)
		total := 0
		err := Salvage(g.disks["A"], func(_ string, o Object) error {
			balance, err := strconv.Atoi(string(o.Value))
			total += balance
			return err
		})
		partial, partialErr := Partial(g.disks["A"])
		if err != nil || partialErr != nil || len(partial) == 0 && total != 0 {
			t.Errorf("seed %d: the total is %d (%v, %v)", seed, total, err, partialErr)
		}
		if len(partial) == 0 {
			accepted++
		}
	}
	if accepted < seeds/2 {
		t.Errorf("only %d of %d recoveries went through", accepted, seeds)
	}
}

func addTo(v *View, key string, amount int) {
	o, _ := v.Get(key)
	balance, _ := strconv.Atoi(string(o.Value))
	v.Put(key, strconv.AppendInt(nil, int64(balance+amount), 10))
}
