package discovery

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"example.com/kith/api"
	"example.com/kith/discovery/locate"
	"example.com/kith/internal/store"
	"example.com/kith/monitor"
	"example.com/kith/overlay"
	"example.com/kith/overlay/overlaytest"
)

type testPeer struct {
	*Directory
	net     *overlay.Network
	monitor *monitor.Monitor
	dir     string
	store   *store.Store
}

func startPeer(t testing.TB, name, dir string, net *overlay.Network, maxGroups int) *testPeer {
	t.Helper()
	st, err := store.Open(filepath.Join(dir, "store"), slog.New(slog.DiscardHandler))
	if err != nil {
		t.Fatal(err)
	}
	meter := func(tasks int) (availability, performance float64, _ error) { return 1 / float64(1+tasks), 0.5, nil }
	m, err := monitor.Start(monitor.Config{Network: net, Store: st, Name: name, Meter: meter})
	if err != nil {
		t.Fatal(err)
	}
	d, err := Start(Config{Network: net, Store: st, Monitor: m, MaxGroups: maxGroups})
	if err != nil {
		t.Fatal(err)
	}
	p := &testPeer{d, net, m, dir, st}
	t.Cleanup(func() { p.shutDown(t) })
	return p
}

func (p *testPeer) shutDown(t testing.TB) {
	if checkOpen(p.ctx) != nil {
		return
	}
	if err := errors.Join(p.Close(), p.monitor.Close(), p.net.Close(), p.store.Close()); err != nil {
		t.Error(err)
	}
}

func startPeers(t *testing.T, n int) []*testPeer { return startPeersWithTables(t, n, 0) }

func startPeersWithTables(t *testing.T, n, maxGroups int) []*testPeer {
	dir := t.TempDir()
	peers := []*testPeer{startPeer(t, "p0", dir, overlaytest.Found(t, dir), maxGroups)}
	for i := 1; i < n; i++ {
		dir := t.TempDir()
		peers = append(peers, startPeer(t, fmt.Sprint("p", i), dir, overlaytest.Add(t, peers[0].net, dir), maxGroups))
	}
	awaitAlive(t, peers)
	return peers
}

func awaitAlive(t testing.TB, peers []*testPeer) {
	t.Helper()
	for _, a := range peers {
		for _, b := range peers {
			await(t, a.name+" sees "+b.name, func() bool {
				m, ok := a.monitor.Member(b.net.ID())
				return ok && m.State == monitor.Alive
			})
		}
	}
}

func await(t testing.TB, what string, holds func() bool) {
	t.Helper()
	for deadline := time.Now().Add(time.Minute); !holds(); time.Sleep(10 * time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatalf("gave up waiting until %s", what)
		}
	}
}

func (p *testPeer) mustAdd(t *testing.T, name string, attrs map[string]string) {
	t.Helper()
	if _, err := p.Add(t.Context(), Spec{Name: name, Attrs: attrs}); err != nil {
		t.Fatal(err)
	}
}

// expect makes one lookup, which must find exactly the named holders.
func (p *testPeer) expect(t *testing.T, name string, holders ...string) []Resource {
	t.Helper()
	found, err := p.Locate(t.Context(), name)
	var got []string
	for _, r := range found {
		got = append(got, r.PeerName)
	}
	slices.Sort(got)
	if !slices.Equal(got, holders) || errors.Is(err, api.ErrNotFound) != (len(holders) == 0) {
		t.Fatalf("%s locates %q at %v (%v), want %v", p.name, name, got, err, holders)
	}
	return found
}

func TestFirstLookupFindsEveryHolder(t *testing.T) {
	t.Parallel()
	peers := startPeers(t, 4)
	for i := range 20 {
		name := fmt.Sprint("disk-", i)
		peers[1].mustAdd(t, name, map[string]string{"size": name})
		if found := peers[3].expect(t, name, "p1"); found[0].Attrs["size"] != name || found[0].Peer != peers[1].net.ID() {
			t.Fatalf("found %+v", found)
		}
		peers[2].mustAdd(t, name, nil)
		peers[0].expect(t, name, "p1", "p2")
		peers[1].expect(t, name, "p1", "p2")
		if err := peers[1].Remove(t.Context(), name); err != nil {
			t.Fatal(err)
		}
		peers[3].expect(t, name, "p2")
	}
	peers[0].expect(t, "nothing")
}

func TestOnlyHoldersSubscribe(t *testing.T) {
	t.Parallel()
	peers := startPeers(t, 3)
	subscribers := func() int { return len(peers[0].net.TopicPeers(topic(userKey("db").Group(locate.Groups)))) }
	peers[1].mustAdd(t, "db", nil)
	peers[2].expect(t, "db", "p1")
	await(t, "the holder alone subscribes", func() bool { return subscribers() == 1 })
	if err := peers[1].Remove(t.Context(), "db"); err != nil {
		t.Fatal(err)
	}
	await(t, "nobody subscribes", func() bool { return subscribers() == 0 })
}

func TestLookupWithMostPeersDeadAndAfterRestart(t *testing.T) {
	t.Parallel()
	peers := startPeers(t, 5)
	for _, p := range peers[1:] {
		p.mustAdd(t, "shared", nil)
		p.mustAdd(t, "of-"+p.name, map[string]string{"k": "v"})
	}
	for _, p := range peers[2:] {
		p.shutDown(t)
	}
	peers[0].expect(t, "shared", "p1")
	peers[0].expect(t, "of-p3")

	back := startPeer(t, "p3", peers[3].dir, overlaytest.Restart(t, peers[3].dir), 0)
	awaitAlive(t, []*testPeer{peers[0], peers[1], back})
	back.expect(t, "of-p1", "p1")
	if found := peers[0].expect(t, "of-p3", "p3"); found[0].Attrs["k"] != "v" {
		t.Errorf("after the restart: %+v", found)
	}
}

func TestAnnouncedNamesAreApart(t *testing.T) {
	t.Parallel()
	peers := startPeers(t, 2)
	peers[1].Announce("main")
	await(t, "the announcement is found", func() bool {
		holders, _ := peers[0].Holders(t.Context(), "main")
		return len(holders) == 1 && holders[0] == peers[1].net.ID()
	})
	peers[0].expect(t, "main")
	if local := peers[1].Local(); len(local) != 0 {
		t.Errorf("Local() = %v", local)
	}
	peers[1].Withdraw("main")
	if holders, err := peers[0].Holders(t.Context(), "main"); !errors.Is(err, api.ErrNotFound) {
		t.Errorf("after Withdraw: %v, %v", holders, err)
	}
}

func TestBadInput(t *testing.T) {
	t.Parallel()
	p := startPeers(t, 1)[0]
	ctx := t.Context()
	add := func(name string, attrs map[string]string) error {
		_, err := p.Add(ctx, Spec{Name: name, Attrs: attrs})
		return err
	}
	for what, err := range map[string]error{
		"empty name":       add("", nil),
		"long name":        add(strings.Repeat("n", api.MaxNameBytes+1), nil),
		"large attributes": add("n", map[string]string{"k": strings.Repeat("v", api.MaxAttrsBytes)}),
		"unnamed":          add("n", map[string]string{"": "v"}),
		"not UTF-8":        add("n", map[string]string{"k": "\xff"}),
	} {
		if !errors.Is(err, api.ErrInvalid) {
			t.Errorf("%s: %v", what, err)
		}
	}
	if err := p.Remove(ctx, "n"); !errors.Is(err, api.ErrNotFound) {
		t.Errorf("Remove of a name that was never added: %v", err)
	}
	cancelled, cancel := context.WithCancel(ctx)
	cancel()
	if _, err := p.Locate(cancelled, "n"); !errors.Is(err, api.ErrUnavailable) {
		t.Errorf("a lookup that was cut short: %v", err)
	}
}
