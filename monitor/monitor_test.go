package monitor

import (
	"errors"
	"fmt"
	"log/slog"
	"path/filepath"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"

	"example.com/kith/api"
	"example.com/kith/internal/store"
	"example.com/kith/overlay"
	"example.com/kith/overlay/overlaytest"
)

type testPeer struct {
	*Monitor
	net       *overlay.Network
	name, dir string
	store     *store.Store
}

func startPeer(t *testing.T, name, dir string, net *overlay.Network) *testPeer {
	t.Helper()
	st, err := store.Open(filepath.Join(dir, "store"), slog.New(slog.DiscardHandler))
	if err != nil {
		t.Fatal(err)
	}
	m, err := Start(Config{Network: net, Store: st, Name: name, Labels: map[string]string{"site": name}})
	if err != nil {
		t.Fatal(err)
	}
	p := &testPeer{m, net, name, dir, st}
	t.Cleanup(func() { p.shutDown(t) })
	return p
}

func (p *testPeer) shutDown(t *testing.T) {
	if p.store == nil {
		return
	}
	if err := errors.Join(p.Close(), p.net.Close(), p.store.Close()); err != nil {
		t.Error(err)
	}
	p.store = nil
}

func (p *testPeer) restart(t *testing.T) *testPeer {
	return startPeer(t, p.name, p.dir, overlaytest.Restart(t, p.dir))
}

func startPeers(t *testing.T, n int) []*testPeer {
	dir := t.TempDir()
	peers := []*testPeer{startPeer(t, "p0", dir, overlaytest.Found(t, dir))}
	for i := 1; i < n; i++ {
		dir := t.TempDir()
		peers = append(peers, startPeer(t, fmt.Sprint("p", i), dir, overlaytest.Add(t, peers[0].net, dir)))
	}
	for _, p := range peers {
		awaitState(t, peers, p, Alive)
	}
	return peers
}

func await(t *testing.T, what string, holds func() bool) {
	t.Helper()
	for deadline := time.Now().Add(time.Minute); !holds(); time.Sleep(10 * time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatalf("gave up waiting until %s", what)
		}
	}
}

func awaitState(t *testing.T, observers []*testPeer, subject *testPeer, state State) {
	t.Helper()
	for _, o := range observers {
		await(t, fmt.Sprintf("%s holds %s %s", o.name, subject.name, state), func() bool {
			m, ok := o.Member(subject.net.ID())
			return ok && m.State == state
		})
	}
}

func TestStoppedPeerDiesAndComesBack(t *testing.T) {
	t.Parallel()
	peers := startPeers(t, 4)
	victim, others := peers[3], peers[:3]
	m, _ := peers[1].Member(victim.net.ID())
	if m.Name != "p3" || m.Labels["site"] != "p3" || m.ARP.Performance <= 0 || m.ARP.Score <= 0 || m.ARP.Score > 1 {
		t.Fatalf("p1 sees p3 as %+v", m)
	}
	var mu sync.Mutex
	var states []State
	defer peers[1].Watch(func(m Member) {
		mu.Lock()
		defer mu.Unlock()
		if m.ID == victim.net.ID() {
			states = append(states, m.State)
		}
	})()

	victim.shutDown(t)
	awaitState(t, others, victim, Dead)
	if m, _ := peers[1].Member(victim.net.ID()); m.ARP.Reliability != 0 || m.ARP.Score != 0 {
		t.Errorf("a dead peer has %+v", m.ARP)
	}
	awaitState(t, others, victim.restart(t), Alive)
	await(t, "the watcher has seen transit, dead, alive", func() bool {
		mu.Lock()
		defer mu.Unlock()
		i := slices.Index(states, Dead)
		return i > 0 && states[i-1] == Transit && slices.Contains(states[i:], Alive)
	})
}

func TestLeave(t *testing.T) {
	t.Parallel()
	peers := startPeers(t, 3)
	if err := peers[2].Leave(t.Context()); err != nil {
		t.Fatal(err)
	}
	peers[2].shutDown(t)
	awaitState(t, peers[:2], peers[2], Left)
}

func TestMemberThatNeverReturnsIsRemembered(t *testing.T) {
	t.Parallel()
	peers := startPeers(t, 2)
	peers[0].shutDown(t)
	peers[1].shutDown(t)
	alone := peers[0].restart(t)
	if m, err := alone.Resolve("p1"); err != nil || m.ID != peers[1].net.ID() || m.State == Alive {
		t.Fatalf("Resolve(p1) = %+v, %v", m, err)
	}
	awaitState(t, []*testPeer{alone}, peers[1], Dead)
}

func TestCrashLowersReliability(t *testing.T) {
	st, err := store.Open(t.TempDir(), slog.New(slog.DiscardHandler))
	if err != nil {
		t.Fatal(err)
	}
	defer st.Close()
	start := func(want float64) *savedMembers {
		t.Helper()
		s, err := loadSaved(st, time.Hour)
		if err != nil || s.reliability != want {
			t.Fatalf("recall = %+v, %v; want reliability %v", s, err, want)
		}
		return s
	}
	start(1)
	s := start(crashFactor)
	if err := s.save([]Member{{ID: "self", ARP: ARP{Reliability: 0.9}}}, "self", false); err != nil {
		t.Fatal(err)
	}
	start(0.9)
}

func TestTasksLowerAvailability(t *testing.T) {
	t.Parallel()
	p := startPeers(t, 1)[0]
	for range 4096 {
		defer p.BeginTask()()
	}
	await(t, "the peer is unavailable", func() bool { return p.Load() == 1 })
}

func TestANameWaitsForAPeerThatHasJustJoined(t *testing.T) {
	founder, dir := startPeers(t, 1)[0], t.TempDir()
	newcomer := overlaytest.Add(t, founder.net, dir)
	await(t, "it has joined", func() bool {
		return founder.net.Connected(newcomer.ID()) && slices.Contains(founder.net.Known(), newcomer.ID())
	})
	found := make(chan error, 1)
	go func() {
		founder.awaitNewcomers(time.Minute)
		_, err := resolve(founder.Members(), "p1")
		found <- err
	}()
	startPeer(t, "p1", dir, newcomer)
	if err := <-found; err != nil {
		t.Error(err)
	}
}

func TestResolve(t *testing.T) {
	members := []Member{
		{ID: "a", Name: "db"}, {ID: "b", Name: "db-2"}, {ID: "c", Name: "web"},
		{ID: "d", Name: "web", State: Left}, {ID: "e", Name: "old", State: Left},
	}
	for text, want := range map[string]peer.ID{"db": "a", "db-": "b", "web": "c", "w": "c", "old": "e", peer.ID("d").String(): "d"} {
		if m, err := resolve(members, text); err != nil || m.ID != want {
			t.Errorf("resolve(%q) = %v, %v", text, m.Name, err)
		}
	}
	for text, want := range map[string]error{"d": api.ErrInvalid, "": api.ErrInvalid, "nobody": api.ErrNotFound} {
		if _, err := resolve(members, text); !errors.Is(err, want) {
			t.Errorf("resolve(%q) fails with %v, want %v", text, err, want)
		}
	}
}

func TestClockCountsSleepButNotStepsBack(t *testing.T) {
	if got := passed(time.Second, 8*time.Hour); got != 8*time.Hour {
		t.Errorf("a night's sleep passed as %v", got)
	}
	if got := passed(time.Second, -time.Hour); got != time.Second {
		t.Errorf("a second during which the clock was set back passed as %v", got)
	}
}
