package integration

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"math/rand/v2"
	"regexp"
	"slices"
	"strconv"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"example.com/kith/api"
	"example.com/kith/api/client"
)

var soakFor = flag.Duration("soak", 0, "how long TestSoak runs; it needs 10m or more to tell growth from warming up")

// soak is mixed work through any peers, with the books of what was acknowledged.
type soak struct {
	t     *testing.T
	peers []*node
	stop  context.Context
	// The last write of each key that was acknowledged, and the counter's total.
	written [300]int
	counted int
	others  atomic.Int64
}

// repeat makes a request every so often, each until its outcome is known.
func (s *soak) repeat(every time.Duration, request func(ctx context.Context, c *client.Client, turn int) error) {
	pace := time.NewTicker(every)
	defer pace.Stop()
	for turn := 1; s.stop.Err() == nil; turn++ {
		for began, err := time.Now(), api.ErrUnknown; err != nil; {
			<-pace.C
			ctx, cancel := context.WithTimeout(context.Background(), 5*time.Second)
			err = request(ctx, s.peers[rand.IntN(len(s.peers))].Client, turn)
			cancel()
			if err != nil && (!errors.Is(err, api.ErrUnknown) && !errors.Is(err, api.ErrUnavailable) || time.Since(began) > 2*patience) {
				s.t.Errorf("turn %d: %v", turn, err)
				return
			}
		}
	}
}

// put first makes sure that the key still has what was last put there.
func (s *soak) put(ctx context.Context, c *client.Client, turn int) error {
	key := turn % len(s.written)
	if err := s.check(ctx, c, key, turn); err != nil {
		return err
	}
	_, err := c.Put(ctx, fmt.Sprint("k", key), fmt.Appendf(nil, "%0200d", turn), client.RequestID(fmt.Sprint("put", turn)))
	if err == nil {
		s.written[key] = turn
	}
	return err
}

func (s *soak) check(ctx context.Context, c *client.Client, key, underWay int) error {
	object, err := c.Get(ctx, fmt.Sprint("k", key))
	if err != nil && !errors.Is(err, api.ErrNotFound) {
		return err
	}
	if got, _ := strconv.Atoi(string(object.Value)); got != s.written[key] && got != underWay {
		return fmt.Errorf("k%d holds write %d, and write %d was acknowledged", key, got, s.written[key])
	}
	return nil
}

func (s *soak) count(ctx context.Context, c *client.Client, turn int) error {
	total, err := c.Call(ctx, "total", "counter.add", []byte("1"), client.RequestID(fmt.Sprint("add", turn)), client.Threads(turn%3))
	if err == nil && string(total) != strconv.Itoa(turn) {
		return fmt.Errorf("addition %d made the counter %s", turn, total)
	}
	s.counted = turn
	return err
}

// other uses the remaining features. A kill may fail them in many ways, so only
// their successes are counted.
func (s *soak) other(ctx context.Context, c *client.Client, turn int) (err error) {
	switch turn % 6 {
	case 0:
		_, err = c.Locate(ctx, "printer")
	case 1:
		_, err = c.Query(ctx, "ping", nil, client.Audience{}, func(client.Reply) {})
	case 2:
		_, err = c.Publish(ctx, "news", []byte("all is well"))
	case 3:
		var lease *client.Lease
		if lease, err = c.Lock(ctx, "door"); err == nil {
			err = lease.Release(ctx)
		}
	case 4:
		for _, err = range c.Subscribe(ctx, []string{"news"}, client.FromOldest()) {
			break
		}
	case 5:
		_, err = c.SubmitTask(ctx, client.TaskSpec{Name: "counter.add", Object: "tasks", Args: []string{"1"}})
	}
	if err == nil {
		s.others.Add(1)
	}
	return nil
}

var soakGauges = []string{"go_goroutines", "process_open_fds", "go_memstats_next_gc_bytes"}

func gauge(metrics, name string) float64 {
	value, _ := strconv.ParseFloat(regexp.MustCompile(`(?m)^` + name + ` (.*)$`).FindStringSubmatch(metrics)[1], 64)
	return value
}

func TestSoak(t *testing.T) {
	if *soakFor == 0 {
		t.Skip("give -soak 20m and -timeout 30m to run it")
	}
	n := startNetwork(t, 10)
	// A replica and a peer without one are never killed, so that a leak adds up in them.
	replicas := n.awaitReplicas(3)
	spared := []*node{replicas[0], n.except(replicas...)[0]}
	var webs []dashboard
	for _, p := range spared {
		p.stop()
		p.start("--http", "127.0.0.1:0")
		webs = append(webs, dashboardOf(t, p))
	}
	for _, p := range n.peers[:4] {
		p.cli("resource", "add", "printer").ok()
	}
	eventually(t, n.whole)

	stop, cancel := context.WithTimeout(t.Context(), *soakFor)
	s := &soak{t: t, peers: n.peers, stop: stop}
	var workers sync.WaitGroup
	defer workers.Wait()
	defer cancel()
	workers.Go(func() { s.repeat(50*time.Millisecond, s.put) })
	workers.Go(func() { s.repeat(100*time.Millisecond, s.count) })
	workers.Go(func() { s.repeat(300*time.Millisecond, s.other) })

	samples, kills := map[string][]float64{}, 0
	pace := time.NewTicker(4 * time.Second)
	defer pace.Stop()
	for ; stop.Err() == nil && !t.Failed(); kills++ {
		<-pace.C
		for i, web := range webs {
			metrics := web.await("/metrics", 200)
			for _, name := range soakGauges {
				series := spared[i].Name + " " + name
				samples[series] = append(samples[series], gauge(metrics, name))
			}
		}
		victims := append(n.except(spared...), replicas[1:]...) // replicas twice as often
		victim := victims[rand.IntN(len(victims))]
		victim.Kill()
		for range rand.IntN(3) {
			<-pace.C
		}
		victim.start()
	}
	cancel()
	workers.Wait()

	for key := range s.written {
		spared[1].must(func(ctx context.Context) error { return s.check(ctx, spared[1].Client, key, -1) })
	}
	spared[1].cli("get", "total").prints(strconv.Itoa(s.counted))
	t.Logf("%d kills, %d puts, %d additions, %d other requests", kills, slices.Max(s.written[:]), s.counted, s.others.Load())
	for series, values := range samples {
		quarter := len(values) / 4
		second, last := medianOf(values[quarter:2*quarter]), medianOf(values[len(values)-quarter:])
		if t.Logf("%s: %.0f in the second quarter, %.0f in the last", series, second, last); last > 1.15*second {
			t.Errorf("%s has grown: %v", series, values)
		}
	}
}

func medianOf(values []float64) float64 { return slices.Sorted(slices.Values(values))[len(values)/2] }
