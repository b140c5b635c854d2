package child

import (
	"bytes"
	"os"
	"strconv"
	"strings"
	"syscall"
	"time"
)

// census finds a run's processes: those in its group, and those with its mark.
type census struct {
	group int
	mark  string
	// foreign spares reading the machine's other processes at each measurement.
	foreign map[int]bool
}

// Fields of /proc/PID/stat, counted from the one after the name.
const stateField, groupField, residentField = 0, 2, 21

// count returns the resident bytes of each live process of the run.
func (c *census) count() map[int]int64 {
	proc, err := os.Open("/proc")
	if err != nil {
		return nil
	}
	defer proc.Close()
	names, _ := proc.Readdirnames(0)
	members, foreign := map[int]int64{}, map[int]bool{}
	for _, name := range names {
		pid, err := strconv.Atoi(name)
		if err != nil {
			continue
		}
		if !c.foreign[pid] {
			if resident, ours := c.examine(name); ours {
				members[pid] = resident
				continue
			}
		}
		foreign[pid] = true
	}
	c.foreign = foreign
	return members
}

func (c *census) examine(pid string) (resident int64, ours bool) {
	stat, _ := os.ReadFile("/proc/" + pid + "/stat") // it may have gone
	fields := strings.Fields(string(stat[bytes.LastIndexByte(stat, ')')+1:]))
	if len(fields) <= residentField || fields[stateField] == "Z" {
		return 0, false
	}
	if fields[groupField] != strconv.Itoa(c.group) {
		if env, _ := os.ReadFile("/proc/" + pid + "/environ"); !bytes.Contains(env, []byte(c.mark)) {
			return 0, false
		}
	}
	pages, _ := strconv.ParseInt(fields[residentField], 10, 64)
	return pages * int64(os.Getpagesize()), true
}

func (c *census) memory() (total int64) {
	for _, resident := range c.count() {
		total += resident
	}
	return total
}

// killStrays kills until none is left. It gives up on one that is stuck in the kernel.
func (c *census) killStrays() {
	for pause := time.Millisecond; pause < 2*time.Second; pause *= 2 {
		c.foreign = nil
		members := c.count()
		if delete(members, c.group); len(members) == 0 {
			return
		}
		for pid := range members {
			_ = syscall.Kill(pid, syscall.SIGKILL)
		}
		time.Sleep(pause)
	}
}
