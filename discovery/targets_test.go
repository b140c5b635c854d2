package discovery

import (
	"errors"
	"flag"
	"fmt"
	"log/slog"
	"math/rand/v2"
	"net/netip"
	"runtime"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/libp2p/go-libp2p/gologshim"
	ma "github.com/multiformats/go-multiaddr"

	"example.com/kith/internal/simnet"
	"example.com/kith/overlay"
	"example.com/kith/overlay/admission"
	"example.com/kith/overlay/overlaytest"
)

var targets = flag.Bool("targets", false, "run the tests with dozens of hosts")

// inVirtualTime runs a long test on a clock that only links and timers advance,
// so that its figures do not depend on the machine.
func inVirtualTime(t *testing.T, test func(*testing.T)) {
	if !*targets {
		t.Skip("it takes a minute; give -targets")
	}
	synctest.Test(t, func(t *testing.T) {
		t.Cleanup(func() { time.Sleep(time.Minute) }) // the libraries' last timers run out
		test(t)
	})
}

// startHosts runs real libp2p hosts in this process, with rtt between any two.
func startHosts(t testing.TB, count int, rtt time.Duration) (peers []*testPeer) {
	gologshim.SetDefaultHandler(slog.DiscardHandler) // libp2p complains of each connection that it has no keep-alive
	links := simnet.New(simnet.Link{Delay: rtt / 2})
	for i := range count {
		wire := links.Boot(netip.AddrFrom4([4]byte{127, 0, byte(i / 250), byte(1 + i%250)}))
		cfg := overlay.Config{Dir: t.TempDir(), Listen: []ma.Multiaddr{ma.StringCast("/ip4/127.0.0.1/tcp/0")}, Wire: wire}
		var err error
		if i == 0 {
			_, err = admission.Found(cfg.Dir)
		} else {
			cfg.Token, err = peers[0].net.Invite(t.Context(), admission.InviteOptions{})
		}
		net, failed := overlay.Open(cfg)
		if err := errors.Join(err, failed); err != nil {
			t.Fatal(err)
		}
		if i == 0 {
			net.SetLedger(new(overlaytest.Ledger))
		}
		peers = append(peers, startPeer(t, fmt.Sprint("p", i), cfg.Dir, net, 0))
		if err := net.Join(t.Context()); err != nil {
			t.Fatal(err)
		}
	}
	awaitAlive(t, peers)
	return peers
}

func nameOf(i int) string { return fmt.Sprint("resource-", i) }

// inParallel calls do with 0 to count-1, on so many goroutines.
func inParallel(count, goroutines int, do func(i int)) {
	var next atomic.Int64
	var all sync.WaitGroup
	for range goroutines {
		all.Go(func() {
			for i := int(next.Add(1)) - 1; i < count; i = int(next.Add(1)) - 1 {
				do(i)
			}
		})
	}
	all.Wait()
}

// medianMillis times count calls of do, a few at a time.
func medianMillis(count int, do func(i int)) float64 {
	times := make([]time.Duration, count)
	inParallel(count, 4, func(i int) {
		began := time.Now()
		do(i)
		times[i] = time.Since(began)
	})
	slices.Sort(times)
	return times[count/2].Seconds() * 1000
}

// publish spreads count resources over the peers, and waits until the tables are within M and gossip has told of them.
func publish(t testing.TB, peers []*testPeer, count int) {
	for first, p := range peers {
		var specs []Spec
		for i := first; i < count; i += len(peers) {
			specs = append(specs, Spec{Name: nameOf(i), Attrs: map[string]string{"kind": "disk"}})
		}
		if err := p.Publish("benchmark", specs); err != nil {
			t.Fatal(err)
		}
	}
	for _, p := range slices.Concat(peers, peers) {
		await(t, p.name+" has settled", func() bool {
			p.locator.mu.Lock()
			defer p.locator.mu.Unlock()
			for group := range p.locator.machine.Groups {
				if _, settled := p.locator.machine.Registrar(group); !settled {
					return false
				}
			}
			joined := p.locator.machine.Joined()
			return len(joined) <= p.locator.machine.Table && !slices.ContainsFunc(peers, func(other *testPeer) bool {
				return slices.ContainsFunc(joined, func(group int) bool { return !other.monitor.InGroup(p.net.ID(), group) })
			})
		})
	}
}

func TestFiftyHosts(t *testing.T) { inVirtualTime(t, fiftyHosts) }

// fiftyHosts looks up 1,000 names among 50 hosts that are 40 ms apart,
// by multicast and in the DHT. No asker has looked for its name before.
func fiftyHosts(t *testing.T) {
	const hosts, names, provided = 50, 1000, 200
	peers, ctx := startHosts(t, hosts, 40*time.Millisecond), t.Context()
	asker := func(i, round int) *testPeer { return peers[(i+1+(i/hosts+round)%(hosts-1))%hosts] }
	var missed, processed atomic.Int64
	look := func(i, round int) {
		found, story, _ := asker(i, round).Look(ctx, nameOf(i), LookOptions{Explain: true})
		if len(found) != 1 || found[0].Peer != peers[i%hosts].net.ID() {
			missed.Add(1)
		}
		var involved []string
		for _, step := range story.Steps {
			involved = append(involved, step.Peers...)
		}
		processed.Add(int64(len(slices.Compact(slices.Sorted(slices.Values(involved))))))
	}
	inParallel(names, 4, func(i int) {
		if _, err := peers[i%hosts].Add(ctx, Spec{Name: nameOf(i)}); err != nil {
			t.Error(err)
		}
		look(i, 0) // the moment that Add has returned
	})
	t.Logf("%d of %d first lookups missed", missed.Load(), names)
	inDHT := func(round int) float64 {
		return medianMillis(provided, func(i int) {
			if found, _, err := asker(i, round).Look(ctx, nameOf(i), LookOptions{Strategy: "dht"}); len(found) != 1 {
				t.Errorf("the DHT found %v: %v", found, err)
			}
		})
	}
	inDHT(3) // both ways get one round in which to open their connections
	medianMillis(names, func(i int) { look(i, 1) })
	processed.Store(0)
	lookup, dht := medianMillis(names, func(i int) { look(i, 2) }), inDHT(4)
	perLookup := float64(processed.Load()) / names
	t.Logf("median lookup %.0f ms, by %.1f peers; through the DHT %.0f ms", lookup, perLookup, dht)
	if missed.Load() > 0 || lookup > dht/2 || perLookup >= hosts/5 {
		t.Errorf("a target is not met; %d lookups missed", missed.Load())
	}
}

func liveHeapMiB() float64 {
	var stats runtime.MemStats
	runtime.GC()
	runtime.GC()
	runtime.ReadMemStats(&stats)
	return float64(stats.HeapAlloc) / (1 << 20)
}

func TestManyResources(t *testing.T) { inVirtualTime(t, manyResources) }

// manyResources grows one network of 12 hosts, 40 ms apart, from 10,000 resources to 100,000.
func manyResources(t *testing.T) {
	peers := startHosts(t, 12, 40*time.Millisecond)
	empty := liveHeapMiB()
	var millis, memory [2]float64
	for i, count := range []int{10_000, 100_000} {
		publish(t, peers, count)
		millis[i] = medianMillis(1000, func(int) {
			if _, err := peers[rand.IntN(len(peers))].Locate(t.Context(), nameOf(rand.IntN(count))); err != nil {
				t.Error(err)
			}
		})
		memory[i] = liveHeapMiB() - empty
		t.Logf("%d resources: median lookup %.0f ms, %.0f MiB on all hosts together", count, millis[i], memory[i])
	}
	if millis[1] > millis[0] || memory[1] > 10*memory[0] {
		t.Error("a target is not met")
	}
}

func TestAThirdDies(t *testing.T) { inVirtualTime(t, aThirdDies) }

// aThirdDies stops 10 of 30 hosts whose tables are full, and at once
// looks for each of the survivors' 2,000 resources until it is found.
func aThirdDies(t *testing.T) {
	const hosts, survivors, names = 30, 20, 3000
	peers := startHosts(t, hosts, 10*time.Millisecond)
	publish(t, peers, names)
	began := time.Now()
	inParallel(hosts-survivors, hosts-survivors, func(i int) { peers[survivors+i].shutDown(t) })
	var missed atomic.Int64
	inParallel(names, 500, func(i int) {
		for i%hosts < survivors && time.Since(began) < time.Minute {
			if _, err := peers[(i%hosts+1)%survivors].Locate(t.Context(), nameOf(i)); err == nil {
				return
			}
			missed.Add(1)
		}
	})
	took := time.Since(began)
	t.Logf("all were found after %v, and %d lookups missed before", took, missed.Load())
	if took > 10*time.Second {
		t.Error("that is more than 10 s")
	}
}
