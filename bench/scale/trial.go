package main

import (
	"cmp"
	"context"
	"fmt"
	"os"
	"runtime"
	"slices"
	"sync"
	"syscall"
	"time"
)

const (
	// joins is how many newcomers a phase adds, and afterJoin how long the work that each causes is counted.
	joins     = 3
	afterJoin = 3 * time.Second
	// A starved machine runs so many busy threads on each core, for at least starvedTime.
	busyPerCore = 32
	starvedTime = 20 * time.Second
	patience    = 3 * time.Minute
)

// trial is one network of one system.
type trial struct {
	options
	system system
	size   int
	note   func(what string, value float64)
	views  []*view
	// idleCPU is the share of a core that an idle member takes, once that has been measured.
	idleCPU float64
}

type phase struct {
	name     string
	kithOnly bool
	run      func(*trial, context.Context) error
}

var phases = []phase{
	{"idle", false, (*trial).measureIdle},
	{"frozen", false, (*trial).freezeOne},
	{"join", true, (*trial).measureJoins},
	{"starved", true, (*trial).starve},
	{"restart", true, (*trial).restartAll},
}

func (t *trial) add(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	v, err := t.system.add(ctx)
	t.views = append(t.views, v)
	return err
}

func (t *trial) form(ctx context.Context) error {
	began := time.Now()
	for i := range t.size {
		if err := t.add(ctx); err != nil {
			return err
		}
		if i%50 == 49 {
			fmt.Fprintf(os.Stderr, "%d members after %.0f s\n", i+1, time.Since(began).Seconds())
		}
	}
	if agents, ok := t.system.(*serfAgents); ok {
		if err := t.joinAgain(ctx, agents); err != nil {
			return err
		}
	}
	if err := t.awaitWhole(ctx); err != nil {
		return err
	}
	t.note(formSeconds, time.Since(began).Seconds())
	t.note(formSuspicions, float64(t.suspicions()))
	return nil
}

// joinAgain has the agents that missed some arrivals fetch the first one's list. Serf's gossip
// is lossy while many join, and among 200 its own repair comes only every two minutes.
func (t *trial) joinAgain(ctx context.Context, agents *serfAgents) error {
	const gossipTime = 3 * time.Second
	whole := func(v *view) bool { return v.othersAlive() == len(t.views)-1 }
	if err := t.await(ctx, -1, func(v *view) bool { return v != t.views[0] || whole(v) }); err != nil {
		return err
	}
	gossip, cancel := context.WithTimeout(ctx, gossipTime)
	defer cancel()
	if t.awaitWhole(gossip) == nil {
		return nil
	}
	for i, v := range t.views {
		if err := v.read(); err != nil {
			return err
		}
		if whole(v) {
			continue
		}
		fmt.Fprintf(os.Stderr, "%s has missed %d, and joins again\n", v.self, len(t.views)-1-v.othersAlive())
		if err := agents.join(ctx, i); err != nil {
			return err
		}
	}
	return nil
}

// await waits until the view of every member but one holds.
func (t *trial) await(ctx context.Context, except int, holds func(*view) bool) error {
	for deadline := time.Now().Add(patience); ; {
		behind := 0
		for i, v := range t.views {
			if err := v.read(); err != nil {
				return err
			}
			if i != except && !holds(v) {
				behind++
			}
		}
		if behind == 0 {
			return nil
		}
		if time.Now().After(deadline) {
			return fmt.Errorf("%d members have not got there in %v, after %d suspicions", behind, patience, t.suspicions())
		}
		if err := sleep(ctx, 100*time.Millisecond); err != nil {
			return err
		}
	}
}

func (t *trial) awaitWhole(ctx context.Context) error {
	return t.await(ctx, -1, func(v *view) bool { return v.othersAlive() == len(t.views)-1 })
}

// suspicions counts the members that were suspected since the last call, however many peers heard of each.
func (t *trial) suspicions() int {
	most := map[string]int{}
	for _, v := range t.views {
		for name, times := range v.suspected {
			most[name] = max(most[name], times)
		}
		clear(v.suspected)
	}
	total := 0
	for _, times := range most {
		total += times
	}
	return total
}

func (t *trial) measureIdle(ctx context.Context) error {
	// The joins saturate the machine, and a peer publishes its recovery from that within half a second for each member.
	if err := sleep(ctx, cmp.Or(t.settle, 30*time.Second+time.Duration(t.size)*time.Second/2)); err != nil {
		return err
	}
	spent, err := usageDuring(t.system, func() error { return sleep(ctx, t.idle) })
	if err != nil {
		return err
	}
	each := float64(len(t.views)) * spent.elapsed.Seconds()
	t.idleCPU = spent.cpu.Seconds() / each
	t.note(idleCPU, 1000*t.idleCPU)
	t.note(idleTraffic, spent.bytes/each)
	if err := t.noteEach(memory, func(i int) (float64, error) { return anonymousMiB(t.system.pids()[i]) }); err != nil {
		return err
	}
	peers, ok := t.system.(*kithPeers)
	if !ok {
		return nil
	}
	if err := t.noteEach(connections, func(i int) (float64, error) { return tcpConnections(peers.pids()[i]) }); err != nil {
		return err
	}
	if err := t.noteEach(goroutines, func(i int) (float64, error) { return peers.goroutines(ctx, i) }); err != nil {
		return err
	}
	return peers.saveProfiles(ctx, t.profiles)
}

// noteEach notes the median and the greatest of a figure that each member has.
func (t *trial) noteEach(what string, of func(member int) (float64, error)) (err error) {
	values := make([]float64, len(t.views))
	for i := range values {
		if values[i], err = of(i); err != nil {
			return err
		}
	}
	slices.Sort(values)
	t.note(what, values[len(values)/2])
	t.note(what+most, values[len(values)-1])
	return nil
}

func (t *trial) freezeOne(ctx context.Context) error {
	victim := t.size / 2
	pid, began := t.system.pids()[victim], time.Now()
	if err := syscall.Kill(pid, syscall.SIGSTOP); err != nil {
		return err
	}
	if err := t.await(ctx, victim, func(v *view) bool { return v.states[nameOf(victim)] == dead }); err != nil {
		return err
	}
	t.note(frozenSeconds, time.Since(began).Seconds())
	if err := syscall.Kill(pid, syscall.SIGCONT); err != nil {
		return err
	}
	return t.awaitWhole(ctx)
}

// measureJoins includes the start of the newcomer's process, and leaves out what idling would have cost.
func (t *trial) measureJoins(ctx context.Context) error {
	spent, err := usageDuring(t.system, func() error { return t.addSome(ctx) })
	t.note(joinCPU, (spent.cpu.Seconds()-t.idleCPU*float64(len(t.views))*spent.elapsed.Seconds())/joins)
	return err
}

func (t *trial) addSome(ctx context.Context) error {
	for range joins {
		if err := t.add(ctx); err != nil {
			return err
		}
		if err := t.awaitWhole(ctx); err != nil {
			return err
		}
		if err := sleep(ctx, afterJoin); err != nil {
			return err
		}
	}
	return nil
}

// starve has peers join while busy threads compete with them for every core.
func (t *trial) starve(ctx context.Context) error {
	t.suspicions()
	threads := busyPerCore * runtime.NumCPU()
	defer runtime.GOMAXPROCS(runtime.GOMAXPROCS(threads + 2))
	busy, stop := context.WithCancel(ctx)
	var spinning sync.WaitGroup
	defer spinning.Wait()
	defer stop()
	for range threads {
		spinning.Go(func() {
			for busy.Err() == nil { //nolint:revive // spinning is its job
			}
		})
	}
	began := time.Now()
	if err := t.addSome(ctx); err != nil {
		return err
	}
	if err := sleep(ctx, starvedTime-time.Since(began)); err != nil {
		return err
	}
	err := t.awaitWhole(ctx)
	t.note(starvedSuspicions, float64(t.suspicions()))
	return err
}

func (t *trial) restartAll(ctx context.Context) error {
	t.system.killAll()
	for _, v := range t.views {
		if err := v.read(); err != nil {
			return err
		}
		clear(v.states)
	}
	t.suspicions()
	began := time.Now()
	if err := t.system.(*kithPeers).launchAll(); err != nil {
		return err
	}
	if err := t.awaitWhole(ctx); err != nil {
		return err
	}
	t.note(restartSeconds, time.Since(began).Seconds())
	t.note(restartSuspicions, float64(t.suspicions()))
	return nil
}

func sleep(ctx context.Context, d time.Duration) error {
	select {
	case <-time.After(d):
		return nil
	case <-ctx.Done():
		return ctx.Err()
	}
}
