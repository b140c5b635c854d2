package child

import (
	"os"
	"time"
)

// process is a row of the system's table of processes.
type process struct {
	pid, parent, group int
	started            int64 // tells it from an earlier process of the same number
	resident           int64 // in bytes
	zombie             bool
}

// processTree finds a run's processes: those in its guard's group, those with its mark
// in their environment, those that it found before, and the children of all these.
type processTree struct {
	group int
	mark  string
	// inherited, if set, reports whether a process is the run's for another reason.
	inherited func(process) bool

	known map[int]int64 // when each was started
	// foreign spares reading the machine's other processes at each measurement.
	foreign map[int]bool
}

// adopt counts a process as the run's.
func (c *processTree) adopt(pid int) {
	if p, ok := readProcess(pid); ok {
		c.known = map[int]int64{pid: p.started}
	}
}

// live returns the run's processes, without its guard.
func (c *processTree) live() []process {
	c.foreign = nil
	return c.count()
}

// count is live, but does not look again at a process that was not the run's.
func (c *processTree) count() (members []process) {
	var found []process
	children, foreign := map[int][]process{}, map[int]bool{}
	guard, _ := readProcess(c.group)
	for _, pid := range listProcesses() {
		foreign[pid] = true
		if c.foreign[pid] || pid == c.group || pid == os.Getpid() {
			continue
		}
		p, ok := readProcess(pid)
		switch {
		case !ok || p.zombie:
		case c.claims(p, guard):
			found = append(found, p)
		default:
			children[p.parent] = append(children[p.parent], p)
		}
	}
	c.known, c.foreign = map[int]int64{}, foreign
	for len(found) > 0 {
		p := found[0]
		members, found = append(members, p), append(found[1:], children[p.pid]...)
		c.known[p.pid] = p.started
		delete(foreign, p.pid)
	}
	return members
}

// claims looks for the mark last, since that costs the most, and not in what is older than the run's guard.
func (c *processTree) claims(p, guard process) bool {
	started, known := c.known[p.pid]
	return p.group == c.group || known && started == p.started || c.inherited != nil && c.inherited(p) ||
		p.started >= guard.started && hasMark(p.pid, c.mark)
}

func (c *processTree) memory() (total int64) {
	for _, p := range c.count() {
		total += p.resident
	}
	return total
}

// killAll kills until none is left. It gives up on one that is stuck in the kernel.
func (c *processTree) killAll() {
	for pause := time.Millisecond; pause < 2*time.Second; pause *= 2 {
		members := c.live()
		if len(members) == 0 {
			return
		}
		for _, p := range members {
			p.signal(os.Kill)
		}
		time.Sleep(pause)
	}
}

// signal fails only for a process that is gone, or that this user may not touch.
func (p process) signal(s os.Signal) {
	if handle, err := os.FindProcess(p.pid); err == nil {
		_, _ = handle.Signal(s), handle.Release()
	}
}
