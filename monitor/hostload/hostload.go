// Package hostload measures how busy and how capable the local host is, within
// the limits of the container that the process runs in.
package hostload

import (
	"fmt"
	"io/fs"
	"math"
	"os"
	"runtime"
	"slices"
	"time"

	"github.com/shirou/gopsutil/v4/cpu"
	"github.com/shirou/gopsutil/v4/mem"
)

// Reading describes the host, or the container if that is smaller.
type Reading struct {
	Cores float64
	// Busy is the share of Cores in use, averaged over some seconds.
	Busy                float64
	Memory, MemoryInUse float64 // bytes
	LinkMbps            float64
}

// memoryComfort is the share of memory that may be in use without counting as load.
const memoryComfort = 0.8

// Availability is what the scarcest of CPU, task slots and memory has left.
func (r Reading) Availability(tasks int) float64 {
	pressure := (r.MemoryInUse/r.Memory - memoryComfort) / (1 - memoryComfort)
	return 1 - unit(max(r.Busy, float64(tasks)/r.Cores, pressure))
}

// Performance rates the hardware on logarithmic scales that reach 1 at 64
// cores, 256 GiB and 100 Gbit/s.
func (r Reading) Performance() float64 {
	scale := func(x, top float64) float64 { return unit(math.Log1p(x) / math.Log1p(top)) }
	return 0.5*scale(r.Cores, 64) + 0.3*scale(r.Memory/(1<<30), 256) + 0.2*scale(r.LinkMbps, 100_000)
}

func unit(x float64) float64 { return min(max(x, 0), 1) }

// smoothing is the time constant of Busy.
const smoothing = 4 * time.Second

// Meter takes readings. It is not safe for concurrent use.
type Meter struct {
	root     fs.FS
	linkMbps float64
	// allowed has the names of the CPUs that the process may run on, as cpu.Times gives them.
	allowed map[string]bool
	last    counters
	busy    float64
	// unlimited is when the process was last found to have no limits.
	unlimited time.Time
}

// counters are cumulative, in seconds of CPU.
type counters struct {
	at                    time.Time
	busy, total, confined float64
}

// NewMeter returns a meter of the local host.
func NewMeter() *Meter {
	root := os.DirFS("/")
	return &Meter{root: root, linkMbps: linkSpeed(root), allowed: allowedCPUs(root)}
}

// CPUs returns how many CPUs the process can keep busy, with a part of one counted as whole.
func CPUs() int { return cpusWithin(os.DirFS("/"), runtime.NumCPU()) }

func cpusWithin(root fs.FS, cpus int) int {
	return int(math.Ceil(min(float64(cpus), readLimits(root).cores)))
}

// Read measures the host. The first reading gives its mean load since it booted.
func (m *Meter) Read() (Reading, error) {
	times, err := cpu.Times(len(m.allowed) > 0)
	if err != nil {
		return Reading{}, fmt.Errorf("read the CPU times: %w", err)
	}
	if len(times) == 0 {
		return Reading{}, fmt.Errorf("read the CPU times: %w", fs.ErrNotExist)
	}
	memory, err := mem.VirtualMemory()
	if err != nil {
		return Reading{}, fmt.Errorf("read the memory in use: %w", err)
	}
	host := Reading{
		Cores: float64(runtime.NumCPU()), LinkMbps: m.linkMbps,
		Memory: float64(memory.Total), MemoryInUse: float64(memory.Total) - float64(memory.Available),
	}
	return m.combine(host, m.count(times, time.Now())), nil
}

// count adds up the CPUs that the process may run on: the idleness of others is of no use to
// it. It takes them all if one is missing, since some containers number them anew.
func (m *Meter) count(times []cpu.TimesStat, now time.Time) counters {
	own := slices.DeleteFunc(slices.Clone(times), func(t cpu.TimesStat) bool { return !m.allowed[t.CPU] })
	if len(own) > 0 && len(own) == len(m.allowed) {
		times = own
	}
	sum := counters{at: now}
	for _, t := range times {
		busy := t.User + t.Nice + t.System + t.Irq + t.Softirq + t.Steal
		sum.busy += busy
		sum.total += busy + t.Idle + t.Iowait
	}
	return sum
}

// limits looks for a container's only now and then while there are none, as that reads a dozen files.
func (m *Meter) limits(host Reading, now time.Time) limits {
	const recheck = 30 * time.Second
	if !m.unlimited.IsZero() && now.Sub(m.unlimited) < recheck {
		return limits{cores: math.Inf(1), memory: math.Inf(1)}
	}
	found := readLimits(m.root)
	if found.cores >= host.Cores && found.memory >= host.Memory {
		m.unlimited = now
	}
	return found
}

// combine narrows a reading of the host to the container, and fills in Busy.
func (m *Meter) combine(r Reading, now counters) Reading {
	limits := m.limits(r, now.at)
	now.confined = limits.cpuSeconds
	if limits.memory < r.Memory {
		r.MemoryInUse = max(limits.memoryInUse, limits.memory-(r.Memory-r.MemoryInUse))
		r.Memory = limits.memory
	}
	confined := limits.cores < r.Cores
	r.Cores = min(r.Cores, limits.cores)
	if now.total > m.last.total {
		busy, weight := (now.busy-m.last.busy)/(now.total-m.last.total), 1.0
		if elapsed := now.at.Sub(m.last.at).Seconds(); !m.last.at.IsZero() && elapsed > 0 {
			weight = 1 - math.Exp(-elapsed/smoothing.Seconds())
			if confined {
				busy = max(busy, (now.confined-m.last.confined)/elapsed/r.Cores)
			}
		}
		m.busy += weight * (unit(busy) - m.busy)
		m.last = now
	}
	r.Busy = m.busy
	return r
}
