package nodesim

import (
	"context"
	"flag"
	"fmt"
	"log/slog"
	"net"
	"net/netip"
	"runtime"
	"slices"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"example.com/kith"
	"example.com/kith/api/client"
	"example.com/kith/internal/platform"
	"example.com/kith/internal/run"
	"example.com/kith/internal/simnet"
)

var sizes = flag.String("sizes", "", "the sizes through which TestCostsLevelOff grows its network, such as 40,80,160")

// traffic counts what a network's connections carry, at the ends that dialled.
type traffic struct {
	bytes, dials atomic.Int64
	mu           sync.Mutex
	open         map[netip.Addr]int
}

func (tr *traffic) count(c net.Conn, change int) {
	tr.mu.Lock()
	defer tr.mu.Unlock()
	for _, end := range []net.Addr{c.LocalAddr(), c.RemoteAddr()} {
		tr.open[end.(*net.TCPAddr).AddrPort().Addr()] += change
	}
}

func (tr *traffic) connections(peers int) (mean float64, most int) {
	tr.mu.Lock()
	defer tr.mu.Unlock()
	for _, count := range tr.open {
		mean, most = mean+float64(count)/float64(peers), max(most, count)
	}
	return mean, most
}

type countedWire struct {
	*simnet.Host
	traffic *traffic
}

func (w countedWire) DialContext(ctx context.Context, network, address string) (net.Conn, error) {
	c, err := w.Host.DialContext(ctx, network, address)
	if err != nil {
		return nil, err
	}
	w.traffic.dials.Add(1)
	w.traffic.count(c, 1)
	return countedConn{c, w.traffic, sync.OnceFunc(func() { w.traffic.count(c, -1) })}, nil
}

type countedConn struct {
	net.Conn
	traffic *traffic
	closed  func()
}

func (c countedConn) Read(p []byte) (int, error) {
	n, err := c.Conn.Read(p)
	c.traffic.bytes.Add(int64(n))
	return n, err
}

func (c countedConn) Write(p []byte) (int, error) {
	c.traffic.bytes.Add(int64(len(p)))
	return c.Conn.Write(p)
}

func (c countedConn) Close() error {
	c.closed()
	return c.Conn.Close()
}

// crowd is a network of whole nodes that only grows.
type crowd struct {
	t       *testing.T
	wires   *simnet.Network
	traffic traffic
	nodes   []*kith.Node
	token   string
}

func (c *crowd) check(err error) {
	if c.t.Helper(); err != nil {
		c.t.Fatal(err)
	}
}

func (c *crowd) add() {
	i, dir := len(c.nodes), c.t.TempDir()
	if i == 0 {
		_, err := kith.Init(dir)
		c.check(err)
	} else {
		var err error
		c.token, err = c.nodes[0].Client().Invite(c.t.Context(), client.Invitation{})
		c.check(err)
	}
	ip := netip.AddrFrom4([4]byte{10, 0, byte(i / 250), byte(1 + i%250)})
	node, err := kith.Start(platform.With(c.t.Context(), platform.Platform{
		Wire: countedWire{c.wires.Boot(ip), &c.traffic}, NoSocket: true,
		Meter: func(int) (float64, float64, error) { return 1, 0.5, nil }, FreeBytes: func() uint64 { return ampleSpace },
	}), kith.Config{
		DataDir: dir, Name: fmt.Sprint("p", i), Token: c.token,
		Listen: []string{fmt.Sprintf("/ip4/%s/tcp/4747", ip)}, Logger: slog.New(slog.DiscardHandler),
	})
	c.check(err)
	c.nodes = append(c.nodes, node)
}

func (c *crowd) checkWhole() {
	for i, node := range c.nodes {
		members, err := node.Client().Members(c.t.Context())
		c.check(err)
		if alive := slices.DeleteFunc(members, func(m client.Member) bool { return m.State != client.Alive }); len(alive) != len(c.nodes) {
			c.t.Fatalf("p%d sees %d of %d alive", i, len(alive), len(c.nodes))
		}
	}
}

// TestCostsLevelOff holds an idle peer's connections and bytes to little more than they are at the first size.
func TestCostsLevelOff(t *testing.T) {
	if *sizes == "" {
		t.Skip("it takes minutes; give -sizes")
	}
	synctest.Test(t, func(t *testing.T) {
		time.Sleep(time.Until(firstDay))
		c := &crowd{t: t, wires: simnet.New(simnet.Link{Delay: 10 * time.Millisecond}), traffic: traffic{open: map[netip.Addr]int{}}}
		defer time.Sleep(time.Minute) // the libraries' last timers run out
		defer func() { run.Each(c.nodes, func(_ int, node *kith.Node) { _ = node.Close() }) }()
		var firstConnections, firstBytes float64
		for text := range strings.SplitSeq(*sizes, ",") {
			size, err := strconv.Atoi(text)
			c.check(err)
			for len(c.nodes) < size {
				c.add()
			}
			const settle, idle = time.Minute, time.Minute
			time.Sleep(settle)
			c.traffic.bytes.Store(0)
			c.traffic.dials.Store(0)
			time.Sleep(idle)
			bytes := float64(c.traffic.bytes.Load()) / float64(size) / idle.Seconds()
			connections, most := c.traffic.connections(size)
			t.Logf("%d peers; each has %.1f connections (at most %d) and %d goroutines, sends %.0f B/s, and dials %.1f times a minute",
				size, connections, most, runtime.NumGoroutine()/size, bytes, float64(c.traffic.dials.Load())/float64(size))
			c.checkWhole()
			if firstBytes == 0 {
				firstConnections, firstBytes = connections, bytes
			}
			if connections > 1.3*firstConnections || bytes > 1.5*firstBytes {
				t.Errorf("the costs at %d peers have not levelled off", size)
			}
		}
	})
}
