package integration

import (
	"context"
	"fmt"
	"net"
	"os"
	"os/exec"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"example.com/kith/api/client"
)

// These benchmarks want a network namespace of their own:
//
//	unshare -rn sh -c 'ip link set lo up && go test ./integration -run NONE -bench Monitor -benchtime 5x'

// settle lets round trips be measured, and the traffic of joining die down.
const settle = 20 * time.Second

func requireOwnNamespace(b *testing.B) {
	if interfaces, err := net.Interfaces(); err != nil || len(interfaces) != 1 {
		b.Skip("needs a network namespace with only loopback")
	}
}

// BenchmarkMonitorFrozen times how long a frozen peer among ten takes to be dead
// at all the others, and the same for Serf with its LAN profile.
func BenchmarkMonitorFrozen(b *testing.B) {
	requireOwnNamespace(b)
	const size = 10
	agents, n := startSerf(b, size), startNetwork(b, size)
	eventually(b, n.whole)
	time.Sleep(settle)
	var kith, serf, slowest time.Duration
	for i := 0; b.Loop(); i++ {
		victim, start := n.peers[i%size], time.Now()
		victim.must(func(context.Context) error { return victim.Signal(syscall.SIGSTOP) })
		for _, p := range n.except(victim) {
			p.awaitState(victim, client.Dead)
		}
		kith, slowest = kith+time.Since(start), max(slowest, time.Since(start))
		victim.thaw()
		eventually(b, n.whole)
		serf += agents.timeFreeze(i % size)
	}
	b.ReportMetric(kith.Seconds()/float64(b.N), "kith-s")
	b.ReportMetric(slowest.Seconds(), "kith-max-s")
	b.ReportMetric(serf.Seconds()/float64(b.N), "serf-s")
	b.ReportMetric(float64(kith)/float64(serf), "kith/serf")
}

// BenchmarkMonitorIdle counts every byte that 20 idle peers send, headers included.
func BenchmarkMonitorIdle(b *testing.B) {
	requireOwnNamespace(b)
	const size = 20
	n := startNetwork(b, size)
	eventually(b, n.whole)
	time.Sleep(settle)
	before := loopbackBytes(b)
	for b.Loop() {
		time.Sleep(15 * time.Second)
	}
	b.ReportMetric((loopbackBytes(b)-before)/size/b.Elapsed().Seconds(), "B/peer/s")
}

func loopbackBytes(b *testing.B) float64 {
	table, err := os.ReadFile("/proc/net/dev")
	_, counters, found := strings.Cut(string(table), "lo:")
	if err != nil || !found {
		b.Fatal("no counters for loopback: ", err)
	}
	bytes, err := strconv.ParseFloat(strings.Fields(counters)[0], 64)
	if err != nil {
		b.Fatal(err)
	}
	return bytes
}

// serfCluster is Serf agents, which are watched through their logs.
type serfCluster struct {
	b      *testing.B
	agents []*exec.Cmd
	logs   []string
}

func startSerf(b *testing.B, size int) *serfCluster {
	if _, err := exec.LookPath("serf"); err != nil {
		b.Skip("needs serf")
	}
	c := &serfCluster{b: b}
	for i := range size {
		log, err := os.CreateTemp(b.TempDir(), "serf")
		if err != nil {
			b.Fatal(err)
		}
		agent := exec.CommandContext(b.Context(), "serf", "agent", "-profile=lan", fmt.Sprintf("-node=s%d", i),
			fmt.Sprintf("-bind=127.0.0.1:%d", 7900+i), fmt.Sprintf("-rpc-addr=127.0.0.1:%d", 7300+i),
			"-retry-join=127.0.0.1:7900", "-retry-interval=1s")
		agent.Stdout = log
		if err := agent.Start(); err != nil {
			b.Fatal(err)
		}
		b.Cleanup(func() { _, _ = agent.Wait(), log.Close() }) // the context has killed it
		c.agents, c.logs = append(c.agents, agent), append(c.logs, log.Name())
	}
	for i := range size {
		c.await(i, true)
	}
	return c
}

// await waits until every other agent's last word on the subject is that it joined, or failed.
func (c *serfCluster) await(subject int, alive bool) {
	for i, path := range c.logs {
		eventually(c.b, func(context.Context) error {
			log, err := os.ReadFile(path)
			last := func(event string) int { return strings.LastIndex(string(log), fmt.Sprintf("%s: s%d ", event, subject)) }
			if i != subject && last("EventMemberJoin") > last("EventMemberFailed") != alive {
				return fmt.Errorf("agent %d has not noticed agent %d", i, subject)
			}
			return err
		})
	}
}

func (c *serfCluster) timeFreeze(victim int) time.Duration {
	signal := func(sig os.Signal) {
		if err := c.agents[victim].Process.Signal(sig); err != nil {
			c.b.Fatal(err)
		}
	}
	start := time.Now()
	signal(syscall.SIGSTOP)
	c.await(victim, false)
	took := time.Since(start)
	signal(syscall.SIGCONT)
	c.await(victim, true)
	return took
}
