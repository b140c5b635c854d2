package hostload

import (
	"io/fs"
	"math"
	"path"
	"slices"
	"strconv"
	"strings"
)

// limits are the tightest of the process's control groups, with the use of the
// group that sets each. They are infinite where there is none, as off Linux.
type limits struct {
	cores, cpuSeconds   float64
	memory, memoryInUse float64
}

const cgroupMount = "sys/fs/cgroup"

func readLimits(root fs.FS) limits {
	l := limits{cores: math.Inf(1), memory: math.Inf(1)}
	for _, line := range words(root, "proc/self/cgroup") {
		parts := strings.SplitN(line, ":", 3)
		if len(parts) != 3 {
			continue
		}
		controllers := strings.Split(parts[1], ",")
		// A limit may be set on any ancestor, and a container often sees its
		// own group as the root.
		for group := path.Clean("/" + parts[2]); ; group = path.Dir(group) {
			dir := path.Join(cgroupMount, parts[1], group)
			switch {
			case parts[1] == "":
				l.readV2(root, dir)
			case slices.Contains(controllers, "cpu"):
				l.limitCPU(number(root, dir+"/cpu.cfs_quota_us", 0)/number(root, dir+"/cpu.cfs_period_us", 0),
					number(root, path.Join(cgroupMount, "cpuacct", group, "cpuacct.usage"), 0)/1e9)
			case slices.Contains(controllers, "memory"):
				l.limitMemory(number(root, dir+"/memory.limit_in_bytes", 0),
					number(root, dir+"/memory.usage_in_bytes", 0)-stat(root, dir+"/memory.stat", "total_inactive_file"))
			}
			if group == "/" {
				break
			}
		}
	}
	return l
}

func (l *limits) readV2(root fs.FS, dir string) {
	l.limitCPU(number(root, dir+"/cpu.max", 0)/number(root, dir+"/cpu.max", 1), stat(root, dir+"/cpu.stat", "usage_usec")/1e6)
	l.limitMemory(number(root, dir+"/memory.max", 0),
		number(root, dir+"/memory.current", 0)-stat(root, dir+"/memory.stat", "inactive_file"))
}

func (l *limits) limitCPU(cores, seconds float64) {
	if cores > 0 && cores < l.cores {
		l.cores, l.cpuSeconds = cores, seconds
	}
}

func (l *limits) limitMemory(bytes, inUse float64) {
	if bytes > 0 && bytes < l.memory {
		l.memory, l.memoryInUse = bytes, inUse
	}
}

// allowedCPUs returns those to which the process is pinned, by its affinity or its cpuset.
// Off Linux it returns none.
func allowedCPUs(root fs.FS) map[string]bool {
	status, allowed := words(root, "proc/self/status"), map[string]bool{}
	at := slices.Index(status, "Cpus_allowed_list:")
	if at < 0 || at+1 == len(status) {
		return nil
	}
	for span := range strings.SplitSeq(status[at+1], ",") { // as in 0-3,8
		ends := strings.Split(span, "-")
		for n := int(numberAt(ends, 0)); n <= int(numberAt(ends, len(ends)-1)); n++ {
			allowed["cpu"+strconv.Itoa(n)] = true
		}
	}
	return allowed
}

// assumedMbps is the speed of a link that reports none, such as Wi-Fi or a
// virtual machine's.
const assumedMbps = 1000

// linkSpeed returns the speed of the fastest physical interface.
func linkSpeed(root fs.FS) float64 {
	devices, _ := fs.Glob(root, "sys/class/net/*/device") // the pattern is valid
	var fastest float64
	for _, device := range devices {
		fastest = max(fastest, number(root, path.Dir(device)+"/speed", 0))
	}
	if fastest == 0 {
		return assumedMbps
	}
	return fastest
}

// words splits a file at white space. A missing file has none.
func words(root fs.FS, name string) []string {
	data, _ := fs.ReadFile(root, name)
	return strings.Fields(string(data))
}

// number returns a file's i-th word, or 0 if that is not a number, like "max".
func number(root fs.FS, name string, i int) float64 { return numberAt(words(root, name), i) }

// stat returns the number that follows key in a file, or 0.
func stat(root fs.FS, name, key string) float64 {
	all := words(root, name)
	if i := slices.Index(all, key); i >= 0 {
		return numberAt(all, i+1)
	}
	return 0
}

func numberAt(words []string, i int) float64 {
	if i >= len(words) {
		return 0
	}
	x, _ := strconv.ParseFloat(words[i], 64)
	return x
}
