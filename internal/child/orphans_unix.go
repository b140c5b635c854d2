//go:build unix

package child

import (
	"os"
	"os/exec"
	"os/signal"
	"sync"
	"syscall"
)

// orphans makes this process the parent of the descendants that lose theirs, so
// that they can be found whatever their group and environment, and reaps them.
type orphans struct {
	exits   chan os.Signal
	reaping sync.WaitGroup

	mu sync.Mutex
	// own has the start times of the other children, which are not reaped here.
	own map[int]int64
}

func adoptOrphans() *orphans {
	o := &orphans{exits: make(chan os.Signal, 1), own: map[int]int64{}}
	for _, p := range children() { // a shell leaves some, as for >(tee log)
		o.own[p.pid] = p.started
	}
	inheritOrphans()
	signal.Notify(o.exits, syscall.SIGCHLD)
	o.reaping.Go(func() {
		for range o.exits {
			for _, p := range children() {
				if p.zombie && o.holds(p) {
					_, _ = syscall.Wait4(p.pid, nil, syscall.WNOHANG, nil)
				}
			}
		}
	})
	return o
}

func children() (found []process) {
	for _, pid := range listProcesses() {
		if p, ok := readProcess(pid); ok && p.parent == os.Getpid() {
			found = append(found, p)
		}
	}
	return found
}

// startOwn starts a child that the caller waits for.
func (o *orphans) startOwn(cmd *exec.Cmd) error {
	o.mu.Lock()
	defer o.mu.Unlock()
	if err := cmd.Start(); err != nil {
		return err
	}
	p, _ := readProcess(cmd.Process.Pid)
	o.own[cmd.Process.Pid] = p.started
	return nil
}

func (o *orphans) holds(p process) bool {
	o.mu.Lock()
	defer o.mu.Unlock()
	started, own := o.own[p.pid]
	return p.parent == os.Getpid() && (!own || started != p.started)
}

func (o *orphans) stop() {
	signal.Stop(o.exits)
	close(o.exits)
	o.reaping.Wait()
}
