package integration

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"os"
	"os/exec"
	"reflect"
	"slices"
	"strconv"
	"sync"
	"testing"
	"time"

	"golang.org/x/sync/errgroup"

	"example.com/kith/api/client"
	"example.com/kith/internal/kubeproc"
)

const (
	etcdAddress  = "127.0.0.1:2379"
	kubePatience = 10 * time.Minute
	kubePageSize = 7
)

// Each machine has a peer and a kube-apiserver that knows only that peer. Every
// peer is killed in turn, so one of them is the sequencer.
func TestInternetKubernetes(t *testing.T) {
	if _, err := exec.LookPath(kubeproc.Program); err != nil {
		t.Skipf("scripts/test-etcd runs this: %v", err)
	}
	w := newInternet(t)
	hub, a, b := w.server("hub").found("--etcd", etcdAddress), w.site(keepsPorts).machine("ada"), w.site(keepsPorts).machine("ben")
	for _, m := range []*machine{a, b} {
		m.launch("--token", hub.token(), "--etcd", etcdAddress)
	}
	eventually(t, w.whole)
	hub.cli("group", "create", "etcd", "--consistency", "ordered", "--timeout", "1m").ok()

	ctx, cancel := context.WithTimeout(t.Context(), kubePatience)
	defer cancel()
	// Without its cache, a server passes every list and watch to the store.
	servers := []*kubeproc.Server{startKubernetes(ctx, hub), startKubernetes(ctx, a), startKubernetes(ctx, b, "--watch-cache=false")}
	for i, victim := range w.machines {
		eventually(t, pathIs(a, b, client.PathDirect)) // or the two would need the hub as their relay
		if err := servers[i].CreateNamespace(ctx, victim.name); err != nil {
			t.Fatal(err)
		}
		history := &kubeHistory{}
		survivors := []kubeproc.ConfigMaps{servers[(i+1)%3].ConfigMaps(victim.name), servers[(i+2)%3].ConfigMaps(victim.name)}
		if err := history.record(ctx, survivors, func() { victim.end(os.Kill) }); err != nil {
			t.Fatalf("while %s was killed: %v", victim.name, err)
		}

		victim.launch("--etcd", etcdAddress)
		eventually(t, w.whole)
		eventually(t, func(ctx context.Context) error {
			return history.list(ctx, servers[i].ConfigMaps(victim.name), kubeproc.Page{})
		})
		history.check(t)
		t.Logf("%s killed: %d events, %d paged lists, %d increments, %d conflicts; the longest create took %s",
			victim.name, len(history.watches[0]), len(history.lists), history.increments, history.conflicts, history.longestCreate)
	}
	w.checkNoStrays()
}

func startKubernetes(ctx context.Context, m *machine, flags ...string) (server *kubeproc.Server) {
	var err error
	m.do(func() {
		server, err = kubeproc.Launch(kubeproc.Config{Dir: m.dir + "-kube", Etcd: etcdAddress, Flags: flags, Dial: m.DialContext})
	})
	if err != nil {
		m.t.Fatal(err)
	}
	m.t.Cleanup(func() {
		if server.Kill(); m.t.Failed() {
			m.t.Logf("log of kube-apiserver at %s:\n%s", m.name, server.Log())
		}
	})
	if err := server.AwaitReady(ctx); err != nil {
		m.t.Fatal(err)
	}
	return server
}

// kubeHistory is what the clients of one namespace were told.
type kubeHistory struct {
	mu                    sync.Mutex
	watches               [2][]kubeproc.Event
	written               []kubeproc.ConfigMap
	lists                 []kubeproc.Page
	increments, conflicts int
	longestCreate         time.Duration
}

func (h *kubeHistory) note(change func()) {
	h.mu.Lock()
	defer h.mu.Unlock()
	change()
}

// record has clients at two servers write, list and watch, and calls fail in the
// midst of that. No request may fail but by a conflict.
func (h *kubeHistory) record(ctx context.Context, servers []kubeproc.ConfigMaps, fail func()) error {
	const turns = 60
	empty, err := servers[0].List(ctx, 1, kubeproc.Page{})
	if err != nil {
		return err
	}
	watchers, ctx := errgroup.WithContext(ctx)
	for i, server := range servers {
		watchers.Go(func() error { return h.watch(ctx, server, empty.Version, &h.watches[i]) })
	}
	watchers.Go(func() error {
		if _, err := h.create(ctx, servers[0], "counter"); err != nil {
			return err
		}
		var clients errgroup.Group
		finished, finish := context.WithCancel(ctx)
		repeat := func(do func() error) {
			clients.Go(func() (err error) {
				for err == nil && finished.Err() == nil {
					err = do()
				}
				return err
			})
		}
		for _, server := range servers {
			repeat(func() error { return h.increment(ctx, server) })
			repeat(func() error { return h.list(ctx, server, kubeproc.Page{}) })
		}
		err := h.churnAround(ctx, servers, turns, fail)
		finish()
		if err = errors.Join(err, clients.Wait()); err == nil {
			_, err = h.create(ctx, servers[0], "last")
		}
		return err
	})
	return watchers.Wait()
}

// churnAround writes before and after fail, and leaves a list unfinished across it.
func (h *kubeHistory) churnAround(ctx context.Context, servers []kubeproc.ConfigMaps, turns int, fail func()) error {
	if err := h.churn(ctx, servers, 0, turns); err != nil {
		return err
	}
	var firstPages [2]kubeproc.Page
	for i, server := range servers {
		var err error
		if firstPages[i], err = server.List(ctx, kubePageSize, kubeproc.Page{}); err != nil {
			return err
		}
	}
	fail()
	return errors.Join(h.churn(ctx, servers, turns, 2*turns), h.list(ctx, servers[0], firstPages[0]), h.list(ctx, servers[1], firstPages[1]))
}

// churn creates objects at one server, changes them at the other, and deletes some.
func (h *kubeHistory) churn(ctx context.Context, servers []kubeproc.ConfigMaps, from, to int) error {
	for turn := from; turn < to; turn++ {
		here, there := servers[turn%2], servers[1-turn%2]
		object, err := h.create(ctx, here, fmt.Sprint("object-", turn))
		if err != nil {
			return err
		}
		object.Data = map[string]string{"by": "the first"}
		if err := h.update(ctx, there, object); err != nil {
			return err
		}
		object.Data = map[string]string{"by": "the second"}
		if err := h.update(ctx, here, object); !errors.Is(err, kubeproc.ErrConflict) {
			return errors.Join(errors.New("an update of an old version met no conflict"), err)
		}
		if _, err := there.Create(ctx, object.Name); !errors.Is(err, kubeproc.ErrConflict) {
			return errors.Join(errors.New("a second create met no conflict"), err)
		}
		if turn%3 == 2 {
			if err := here.Delete(ctx, fmt.Sprint("object-", turn/3)); err != nil {
				return err
			}
		}
	}
	return nil
}

func (h *kubeHistory) create(ctx context.Context, server kubeproc.ConfigMaps, name string) (kubeproc.ConfigMap, error) {
	began := time.Now()
	created, err := server.Create(ctx, name)
	if err == nil {
		h.note(func() {
			h.written, h.longestCreate = append(h.written, created), max(h.longestCreate, time.Since(began))
		})
	}
	return created, err
}

func (h *kubeHistory) update(ctx context.Context, server kubeproc.ConfigMaps, object kubeproc.ConfigMap) error {
	updated, err := server.Update(ctx, object)
	if err == nil {
		h.note(func() { h.written = append(h.written, updated) })
	}
	return err
}

func (h *kubeHistory) increment(ctx context.Context, server kubeproc.ConfigMaps) error {
	counter, err := server.Get(ctx, "counter")
	if err != nil {
		return err
	}
	count, _ := strconv.Atoi(counter.Data["count"]) // it starts empty
	counter.Data = map[string]string{"count": strconv.Itoa(count + 1)}
	switch err := h.update(ctx, server, counter); {
	case err == nil:
		h.note(func() { h.increments++ })
	case errors.Is(err, kubeproc.ErrConflict):
		h.note(func() { h.conflicts++ })
	default:
		return err
	}
	return nil
}

// list reads all pages after the given first one, which may be zero.
func (h *kubeHistory) list(ctx context.Context, server kubeproc.ConfigMaps, whole kubeproc.Page) error {
	for whole.Version == 0 || whole.Continue != "" {
		page, err := server.List(ctx, kubePageSize, whole)
		if err != nil {
			return err
		}
		if whole.Version != 0 && page.Version != whole.Version {
			return fmt.Errorf("a list of version %d went on at %d", whole.Version, page.Version)
		}
		whole = kubeproc.Page{Metadata: page.Metadata, Items: append(whole.Items, page.Items...)}
	}
	h.note(func() { h.lists = append(h.lists, whole) })
	return nil
}

func (h *kubeHistory) watch(ctx context.Context, server kubeproc.ConfigMaps, after int64, events *[]kubeproc.Event) error {
	for event, err := range server.Watch(ctx, after) {
		if err != nil {
			return fmt.Errorf("watching: %w", err)
		}
		if *events = append(*events, event); event.Object.Name == "last" {
			break
		}
	}
	return nil
}

// check takes one watch for the truth, with which everything else must agree.
func (h *kubeHistory) check(t *testing.T) {
	t.Helper()
	events := h.watches[0]
	if !reflect.DeepEqual(events, h.watches[1]) {
		t.Errorf("the two watches differ:\n%v\n%v", events, h.watches[1])
	}
	var watched []kubeproc.ConfigMap
	for i, event := range events {
		if i > 0 && event.Object.Version <= events[i-1].Object.Version {
			t.Errorf("%v came after %v", event, events[i-1])
		}
		if event.Type != "DELETED" {
			watched = append(watched, event.Object)
		}
	}
	slices.SortFunc(h.written, func(a, b kubeproc.ConfigMap) int { return int(a.Version - b.Version) })
	if !reflect.DeepEqual(watched, h.written) {
		t.Errorf("the watch has other writes than were acknowledged:\n%v\n%v", watched, h.written)
	}
	for _, list := range h.lists {
		state := replayUpTo(events, list.Version)
		same := func(name string, item kubeproc.ConfigMap) bool { return reflect.DeepEqual(state[name], item) }
		if !slices.EqualFunc(slices.Sorted(maps.Keys(state)), list.Items, same) {
			t.Fatalf("the list of version %d is %v, but the events give %v", list.Version, list.Items, state)
		}
	}
	last := h.lists[len(h.lists)-1]
	if count := replayUpTo(events, last.Version)["counter"].Data["count"]; count != strconv.Itoa(h.increments) || last.Version < events[len(events)-1].Object.Version {
		t.Errorf("after %d increments, the peer that came back has %q at version %d", h.increments, count, last.Version)
	}
}

func replayUpTo(events []kubeproc.Event, version int64) map[string]kubeproc.ConfigMap {
	state := map[string]kubeproc.ConfigMap{}
	for _, event := range events {
		switch {
		case event.Object.Version > version:
		case event.Type == "DELETED":
			delete(state, event.Object.Name)
		default:
			state[event.Object.Name] = event.Object
		}
	}
	return state
}
