package nodesim

import (
	"context"
	"sync"
	"sync/atomic"
	"time"

	"example.com/kith/internal/durable/durabletest"
	"example.com/kith/internal/platform"
	"example.com/kith/internal/run"
	"example.com/kith/internal/simnet"
)

var (
	_ = addAct("slow links", 3, slowLinks)
	_ = addAct("partition", 4, partition)
	_ = addAct("one broken link", 2, breakLink)
	_ = addAct("pause", 3, pause)
	_ = addAct("restart", 2, restart)
	_ = addAct("power loss", 5, func(w *world) { losePower(w, 1) })
	_ = addAct("power loss everywhere", 2, func(w *world) { losePower(w, maxMachines) })
	_ = addAct("full disk", 2, fillDisk)
	_ = addAct("wrong clock", 2, setClock)
	_ = addAct("copied-back directory", 2, copyBack)
)

// faults are those in force.
type faults struct {
	lasting context.Context
	endAll  context.CancelFunc
	undone  sync.WaitGroup
}

func newFaults() *faults {
	f := &faults{}
	f.lasting, f.endAll = context.WithCancel(context.Background())
	return f
}

// end returns when every fault has been undone.
func (f *faults) end() {
	f.endAll()
	f.undone.Wait()
	f.lasting, f.endAll = context.WithCancel(context.Background())
}

// lasts undoes a fault after a while, or when all faults end.
func (w *world) lasts(what string, undo func()) {
	length := between(w.rand, 200*time.Millisecond, pick(w.rand, 2*time.Second, 8*time.Second, 25*time.Second))
	w.note("%s, for %v", what, length)
	lasting := w.faults.lasting
	w.faults.undone.Go(func() {
		run.Sleep(lasting, length)
		w.note("over: %s", what)
		undo()
	})
}

func slowLinks(w *world) {
	m, inbound := pick(w.rand, w.all()...), w.rand.IntN(2) == 0
	delay := between(w.rand, 50*time.Millisecond, pick(w.rand, 200*time.Millisecond, 1500*time.Millisecond))
	w.lasts(m.name+" sends "+delay.String()+" later, at 10 Mbit/s", w.links.add(func(from, to int, link *simnet.Link) {
		if from == m.index || inbound && to == m.index {
			link.Delay, link.BytesPerSecond = link.Delay+delay, 10e6/8
		}
	}))
}

func partition(w *world) {
	all := shuffled(w.rand, w.all())
	side := all[:1+w.rand.IntN(len(all)/2)]
	w.lasts(names(side)+" cut off", w.links.cutOff(side...))
}

func breakLink(w *world) {
	all := shuffled(w.rand, w.all())
	a, b := all[0], all[1]
	w.lasts("nothing gets from "+a.name+" to "+b.name, w.links.add(func(from, to int, link *simnet.Link) {
		link.Blocked = link.Blocked || from == a.index && to == b.index
	}))
}

func pause(w *world) {
	for _, m := range w.take(1) {
		resume := m.pause()
		w.lasts(m.name+" paused", func() {
			resume()
			m.release()
		})
	}
}

// pause holds the machine's messages and its commits where they are. Nothing can
// stop its goroutines, so its timers run on.
func (m *machine) pause() (resume func()) {
	p, resumed, heal := m.process.Load(), make(chan struct{}), m.w.links.cutOff(m)
	p.atSync.Store(new(func(path string) {
		if isRedoLog(path) {
			<-resumed
		}
	}))
	return func() {
		close(resumed)
		heal()
	}
}

func restart(w *world) {
	for _, m := range w.take(1) {
		m.stop()
		w.lasts(m.name+" stopped", m.comeBack)
	}
}

// comeBack starts a machine that was taken.
func (m *machine) comeBack() {
	m.restart()
	m.release()
}

// losePower strikes when one of the machines is about to sync, if that is soon. Only
// then has it written anything that is not durable.
func losePower(w *world, count int) {
	struck := w.take(count)
	if len(struck) == 0 {
		return
	}
	loss, p := pick(w.rand, durabletest.Losses...), struck[0].process.Load()
	var syncsLeft atomic.Int64
	syncsLeft.Store(1 + w.rand.Int64N(5))
	due, cut := make(chan struct{}), make(chan struct{})
	p.atSync.Store(new(func(string) {
		if syncsLeft.Add(-1) == 0 {
			close(due)
			<-cut
		}
	}))
	select {
	case <-due:
	case <-time.After(between(w.rand, 0, 2*time.Second)):
	}
	for _, m := range struck {
		m.cutPower(loss)
	}
	close(cut)
	for _, m := range struck {
		w.lasts(m.name+" without power, and "+lossNames[loss], m.comeBack)
	}
}

var lossNames = map[durabletest.Loss]string{
	durabletest.LoseAll:   "all that was not synced is lost",
	durabletest.LoseData:  "data that was not synced is lost",
	durabletest.LoseNames: "names that were not synced are lost",
}

// The room at which a peer writes nothing, and at which it takes only deletions.
const (
	noSpace  = 40 << 20
	lowSpace = 100 << 20
)

func fillDisk(w *world) {
	for _, m := range w.take(1) {
		level := pick(w.rand, "full", "nearly full")
		m.free.Store(map[string]uint64{"full": noSpace, "nearly full": lowSpace}[level])
		w.lasts("the disk of "+m.name+" is "+level, func() {
			m.freeSpace()
			m.release()
		})
	}
}

// setClock lasts until the next calm, so that other faults meet it.
func setClock(w *world) {
	for _, m := range w.take(1) {
		m.stop()
		m.clock = platform.Clock{Offset: pick[time.Duration](w.rand, -1, 1) * pick(w.rand, 5*time.Second, 10*time.Minute, 50*time.Hour)}
		w.clocksWereSet = true
		w.note("%s restarts with its clock off by %v", m, m.clock.Offset)
		m.comeBack()
	}
}

// copyBack puts an older copy in place of a data directory. Meanwhile one peer may
// miss what the copy lacks, and then be the only one that the copy meets.
func copyBack(w *world) {
	w.spare()
	taken := w.take(2)
	if len(taken) < 2 {
		for _, m := range taken {
			m.release()
		}
		return
	}
	m, witness := taken[0], taken[1]
	defer witness.release()
	misled := w.rand.IntN(2) == 0
	if misled {
		w.note("%s stopped", witness)
		witness.stop()
	}
	w.note("%s is stopped, copied and started", m)
	m.stop()
	older := m.disk.Cut(durabletest.LoseData)
	m.restart()
	time.Sleep(between(w.rand, time.Second, 6*time.Second))
	w.note("%s is stopped, and its copy put back", m)
	m.stop()
	w.must("put a copy back", m.replaceDisk(older))
	if misled {
		w.lasts(names(taken)+" cut off, and started", w.links.cutOff(taken...))
		witness.restart()
	}
	m.comeBack()
}
