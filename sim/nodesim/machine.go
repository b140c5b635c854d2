package nodesim

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"path/filepath"
	"slices"
	"strings"
	"sync/atomic"
	"time"

	"example.com/kith"
	"example.com/kith/api/client"
	"example.com/kith/internal/durable/durabletest"
	"example.com/kith/internal/platform"
	"example.com/kith/internal/simnet"
)

const (
	ampleSpace = 1 << 40
	year       = 365 * 24 * time.Hour
)

// machine is an address and a disk, on which one admin runs. Whoever has taken it
// may start and stop it.
type machine struct {
	w     *world
	index int
	name  string
	seed  platform.Seed
	// syncTime is how long the disk takes to sync the redo log.
	syncTime time.Duration

	id    string
	token string
	disk  *durabletest.Disk
	clock platform.Clock
	boots int

	process atomic.Pointer[process] // nil while the peer is not running
	free    atomic.Uint64           // bytes on the disk
	syncs   atomic.Int64
	taken   atomic.Bool // by a fault or an act
	unused  atomic.Bool // by clients
	// retiring lets the peer end by itself, and gone means that it never runs again.
	retiring, gone atomic.Bool
}

// process is one run of a peer.
type process struct {
	machine *machine
	name    string
	node    *kith.Node
	host    *simnet.Host
	// ctx ends when the peer is stopped or loses power.
	ctx context.Context
	end context.CancelFunc
	// dead means that the power is gone. The node goes on until it is closed, but
	// nothing that it does from then on counts.
	dead atomic.Bool
	// atSync, if set, is called before each sync.
	atSync atomic.Pointer[func(path string)]
}

func (m *machine) String() string { return m.name }

func (w *world) newMachine() *machine {
	w.mu.Lock()
	defer w.mu.Unlock()
	index := len(w.machines)
	m := &machine{
		w: w, index: index, name: fmt.Sprint("p", index), seed: platform.Seed(w.rand.Uint64()),
		syncTime: pick(w.rand, 0, time.Millisecond, 8*time.Millisecond), disk: durabletest.New(w.t),
	}
	m.free.Store(ampleSpace)
	w.machines = append(w.machines, m)
	return m
}

// all returns the machines that have not gone for good.
func (w *world) all() []*machine {
	w.mu.Lock()
	defer w.mu.Unlock()
	return slices.DeleteFunc(slices.Clone(w.machines), func(m *machine) bool { return m.gone.Load() })
}

// take returns up to n running machines that nothing else has taken.
func (w *world) take(n int) (taken []*machine) {
	for _, m := range shuffled(w.rand, w.all()) {
		if len(taken) < n && m.process.Load() != nil && m.taken.CompareAndSwap(false, true) {
			taken = append(taken, m)
		}
	}
	return taken
}

// freeSpace returns when the peer has had time to notice.
func (m *machine) freeSpace() {
	m.free.Store(ampleSpace)
	time.Sleep(100 * time.Millisecond)
}

func (m *machine) release() { m.taken.Store(false) }

func (m *machine) client() *client.Client { return m.process.Load().node.Client() }

func (m *machine) found() error {
	if _, err := kith.Init(m.disk.Root); err != nil {
		return err
	}
	return m.start()
}

// join may be repeated after a failure.
func (m *machine) join(admin *client.Client) (err error) {
	if m.token == "" {
		if m.token, err = admin.Invite(context.Background(), client.Invitation{Role: client.RoleAdmin, TTL: 7 * 24 * time.Hour}); err != nil {
			return err
		}
	}
	return m.start()
}

func (m *machine) start() error {
	m.boots++
	p := &process{machine: m, name: fmt.Sprintf("%s.%d", m.name, m.boots), host: m.w.links.Boot(addressOf(m.index))}
	m.disk.BeforeSync(p.beforeSync)
	ctx, cancel := context.WithTimeout(platform.With(context.Background(), p.platform()), 20*time.Second)
	defer cancel()
	var err error
	p.node, err = kith.Start(ctx, kith.Config{
		DataDir: m.disk.Root, Name: m.name, Token: m.token, TaskSlots: 2, Tasks: listedTasks,
		Listen: []string{fmt.Sprintf("/ip4/%s/tcp/4747", addressOf(m.index))},
		Topics: kith.TopicsConfig{Retention: year}, Logger: slog.New(liveLog{m.w.journal.logger(p.name).Handler(), p}),
	})
	if err != nil {
		return err
	}
	status, err := p.node.Client().Status(context.Background())
	if m.id == "" {
		m.id = status.ID
		m.w.trace("%s is %s", m, m.id)
	}
	m.token = ""
	p.ctx, p.end = context.WithCancel(context.Background())
	m.process.Store(p)
	m.w.background.Go(p.watch)
	return err
}

// restart starts a member, which has no excuse for failing.
func (m *machine) restart() {
	if err := m.start(); err != nil {
		m.w.failf("%s does not start: %v", m, err)
	}
}

func (p *process) platform() platform.Platform {
	m := p.machine
	return platform.Platform{
		Wire: p.host, NoSocket: true, Clock: m.clock, Seed: m.seed + platform.Seed(m.boots),
		Meter: func(tasks int) (availability, performance float64, err error) {
			return 1 / float64(1+tasks), 0.5, nil
		},
		FreeBytes: func() uint64 {
			if p.dead.Load() { // or its store could not be closed
				return ampleSpace
			}
			return m.free.Load()
		},
	}
}

// liveLog drops what a node says after it has lost power.
type liveLog struct {
	slog.Handler
	process *process
}

func (l liveLog) Enabled(context.Context, slog.Level) bool { return !l.process.dead.Load() }

func (p *process) watch() {
	<-p.node.Done()
	if p.ctx.Err() == nil && !p.machine.retiring.Load() {
		p.machine.w.failf("%s ended by itself: %v", p.name, p.node.Err())
	}
}

func isRedoLog(path string) bool { return strings.HasPrefix(filepath.Base(path), "REDO") }

func (p *process) beforeSync(path string) error {
	if p.dead.Load() {
		return nil
	}
	p.machine.syncs.Add(1)
	if isRedoLog(path) && p.machine.syncTime > 0 {
		time.Sleep(p.machine.syncTime)
	}
	if call := p.atSync.Load(); call != nil {
		(*call)(path)
	}
	return nil
}

// stop ends the peer in good order, if it is running.
func (m *machine) stop() {
	p := m.process.Swap(nil)
	if p == nil {
		return
	}
	p.end()
	if err := p.node.Close(); err != nil {
		m.w.failf("%s does not stop cleanly: %v", p.name, err)
	}
}

// kill silences the peer at once, and leaves its disk to be replaced.
func (m *machine) kill() {
	p := m.process.Swap(nil)
	if p == nil {
		return
	}
	p.dead.Store(true)
	p.host.PowerOff()
	p.end()
	m.w.background.Go(func() {
		time.Sleep(time.Millisecond) // by which time the disk has been read
		_ = p.node.Close()
	})
}

// cutPower kills the peer, and leaves it what its disk had made durable.
func (m *machine) cutPower(loss durabletest.Loss) {
	m.kill()
	image, err := afterPowerCut(m.disk, loss)
	if err = errors.Join(err, m.replaceDisk(image)); err != nil {
		m.w.failf("the disk of %s: %v", m, err)
	}
}

func (m *machine) replaceDisk(dir string) (err error) {
	m.disk, err = diskWith(m.w.t, dir)
	return err
}

// destroy takes the machine away for good.
func (m *machine) destroy() {
	m.kill()
	m.gone.Store(true)
}
