package integration

import (
	"context"
	"flag"
	"fmt"
	"os"
	"os/exec"
	"runtime"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"example.com/kith/internal/netlab"
)

var netns = flag.Bool("netns", false, "run the TestInternet tests, which build networks in namespaces")

// The made-up internet uses documentation addresses, and has no link to this
// machine's own network.
const (
	publicV4  = "203.0.113."
	publicV6  = "2001:db8::"
	backbone4 = publicV4 + "254"
)

// namespace is a network namespace whose failures fail the test.
type namespace struct {
	*netlab.Namespace
	t testing.TB
	// distant is set if its interface "wan" leads to a distant internet.
	distant *netlab.Host
}

func newNamespace(t testing.TB) *namespace {
	t.Helper()
	created, err := netlab.NewNamespace()
	if err != nil {
		t.Skipf("this needs root: %v", err)
	}
	t.Cleanup(created.Close)
	ns := &namespace{Namespace: created, t: t}
	ns.sh("echo 0 >/proc/sys/net/ipv6/conf/default/accept_dad")
	return ns
}

// The main thread stands for the process in /proc, so it must not enter a namespace.
func init() { runtime.LockOSThread() }

// do runs work where the sockets and processes that it creates belong to ns.
func (ns *namespace) do(work func()) {
	err := ns.Do(func() error {
		work()
		return nil
	})
	if err != nil {
		ns.t.Errorf("entering a namespace: %v", err)
	}
}

func (ns *namespace) sh(format string, args ...any) string {
	ns.t.Helper()
	out, err := ns.Shell(fmt.Sprintf(format, args...))
	if err != nil {
		ns.t.Fatal(err)
	}
	return out
}

func (ns *namespace) nft(format string, args ...any) {
	ns.t.Helper()
	ns.sh("nft -f - <<'END'\n%s\nEND", fmt.Sprintf(format, args...))
}

var bridgePorts atomic.Int32

// plug joins ns, as interface name, to the bridge in another namespace.
func (ns *namespace) plug(name string, into *namespace) {
	port := bridgePorts.Add(1)
	ns.sh("ip link add %s type veth peer name port%d netns %s; ip link set %[1]s up", name, port, into.Path())
	into.sh("ip link set port%d master switch up", port)
}

// silence drops every packet to and from ns until restore is called.
func (ns *namespace) silence() (restore func()) {
	ns.nft(`table inet silence {
		chain in { type filter hook prerouting priority -400; iifname "wan" drop; }
		chain out { type filter hook postrouting priority 400; oifname "wan" drop; }
	}`)
	return func() { ns.nft("delete table inet silence") }
}

// internet is a switch for public machines, and their default route. Whatever
// they send to it is meant for an address that no member has.
type internet struct {
	*namespace
	dir      string
	hosts    int
	machines []*machine
	// addDistant, if set, makes the hosts, and the switch is unused.
	addDistant func() *netlab.Host
}

// turns lets two busy tests run at once. More would measure this machine's
// load, and not the peers.
var turns = make(chan struct{}, 2)

// newInternet waits for its turn.
func newInternet(t *testing.T) *internet {
	t.Helper()
	needNamespaces(t)
	turns <- struct{}{}
	t.Cleanup(func() { <-turns })
	return buildInternet(t)
}

// newSlowInternet starts at once, for a test that spends minutes waiting.
func newSlowInternet(t *testing.T) *internet {
	t.Helper()
	needNamespaces(t)
	return buildInternet(t)
}

// newDistantInternet has a round trip between any two of its servers and sites.
// Their addresses cannot change, and checkNoStrays sees nothing.
func newDistantInternet(t *testing.T, roundTrip time.Duration) *internet {
	t.Helper()
	w, network := newInternet(t), &netlab.Network{}
	t.Cleanup(network.Close)
	var hosts []*netlab.Host
	w.addDistant = func() *netlab.Host {
		host, err := network.AddHost()
		if err != nil {
			t.Skipf("this needs TUN devices: %v", err)
		}
		for _, other := range hosts {
			host.SetPath(other, netlab.Path{RoundTrip: roundTrip})
		}
		hosts = append(hosts, host)
		return host
	}
	return w
}

func needNamespaces(t *testing.T) {
	t.Helper()
	if !*netns {
		t.Skip("give -netns to run the tests in network namespaces; they need root, and under four minutes with -parallel 32")
	}
	if os.Geteuid() != 0 {
		t.Skip("creating network namespaces needs root")
	}
	for _, tool := range []string{"ip", "nft"} {
		if _, err := exec.LookPath(tool); err != nil {
			t.Skipf("iproute2 and nftables are needed: %v", err)
		}
	}
	t.Parallel()
	binary(t)
}

func buildInternet(t *testing.T) *internet {
	t.Helper()
	w := &internet{namespace: newNamespace(t), dir: t.TempDir()}
	w.sh("ip link add switch up type bridge; ip addr add %s/24 dev switch", backbone4)
	w.nft(`table ip strays {
		set targets { type ipv4_addr; flags dynamic; }
		chain in { type filter hook prerouting priority 0; ip daddr != { %s0/24, 224.0.0.0/4 } add @targets { ip daddr }; }
	}`, publicV4)
	return w
}

// checkNoStrays fails the test if any peer has sent a packet to a third party
// or to another site's private address.
func (w *internet) checkNoStrays() {
	w.t.Helper()
	if set := w.sh("nft list set ip strays targets"); strings.Contains(set, "elements") {
		w.t.Errorf("packets leaked to the internet:\n%s", set)
	}
}

// attach returns a new namespace whose interface "wan" leads to the internet.
func (w *internet) attach() *namespace {
	if w.addDistant != nil {
		host := w.addDistant()
		return &namespace{Namespace: host.Namespace, t: w.t, distant: host}
	}
	ns := newNamespace(w.t)
	ns.plug("wan", w.namespace)
	return ns
}

// connect gives ns a public address that it has not had before, and returns it.
func (w *internet) connect(ns *namespace) (ip string) {
	w.hosts++
	if ns.distant != nil {
		return ns.distant.IP.String()
	}
	ip = fmt.Sprint(publicV4, w.hosts)
	ns.sh("ip addr flush dev wan; ip addr add %s/24 dev wan; ip route add default via %s", ip, backbone4)
	return ip
}

// server returns a machine with a public address.
func (w *internet) server(name string) *machine {
	ns := w.attach()
	return w.newMachine(name, ns, w.connect(ns))
}

// The kinds of NAT, as nftables statements.
const (
	keepsPorts  = "masquerade"
	randomPorts = "masquerade fully-random"
)

// site is a private network behind a NAT router.
type site struct {
	*namespace
	world  *internet
	ip     string // the router's public one
	subnet string
	hosts  int
}

func (w *internet) site(nat string) *site {
	s := &site{namespace: w.attach(), world: w}
	s.sh("ip link add switch up type bridge; echo 1 >/proc/sys/net/ipv4/ip_forward")
	s.renumber()
	s.nft(`table ip router {
		chain out { type nat hook postrouting priority 100; oifname "wan" %s; }
		chain forwarded { type nat hook prerouting priority -100; }
		chain in { type filter hook input priority 0; iifname "wan" ct state new drop; }
		chain through { type filter hook forward priority 0; iifname "wan" ct state new ct status & dnat == 0 drop; }
	}`, nat)
	return s
}

// renumber gives the site a new public address and a new subnet. No two sites
// share a subnet, so a packet for another's private address goes out and is seen.
func (s *site) renumber() {
	s.ip = s.world.connect(s.namespace)
	s.subnet = fmt.Sprintf("192.168.%d.", s.world.hosts)
	s.sh("ip addr flush dev switch; ip addr add %s254/24 dev switch", s.subnet)
}

// block drops the site's outgoing packets that match.
func (s *site) block(match string) { s.nft(`add rule ip router through oifname "wan" %s drop`, match) }

func (s *site) lease(ns *namespace) (ip string) {
	s.hosts++
	ip = fmt.Sprint(s.subnet, s.hosts)
	ns.sh("ip addr flush dev lan; ip addr add %s/24 dev lan; ip route add default via %s254", ip, s.subnet)
	return ip
}

func (s *site) machine(name string) *machine {
	ns := newNamespace(s.t)
	ns.plug("lan", s.namespace)
	return s.world.newMachine(name, ns, s.lease(ns))
}

// whole returns an error unless every running peer sees every other one alive,
// and is connected to it.
func (w *internet) whole(ctx context.Context) error {
	for _, observer := range w.machines {
		if !observer.running() {
			continue
		}
		members, err := observer.client.Members(ctx)
		if err != nil {
			return fmt.Errorf("%s: %w", observer.name, err)
		}
		for _, subject := range w.machines {
			if observer != subject && subject.running() {
				if _, err := observer.seesAmong(members, subject); err != nil {
					return err
				}
			}
		}
	}
	return nil
}
