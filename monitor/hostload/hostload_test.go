package hostload

import (
	"math"
	"testing"
	"testing/fstest"
	"time"

	"github.com/shirou/gopsutil/v4/cpu"
)

func files(contents map[string]string) fstest.MapFS {
	root := fstest.MapFS{}
	for name, text := range contents {
		root[name] = &fstest.MapFile{Data: []byte(text + "\n")}
	}
	return root
}

func TestLimits(t *testing.T) {
	confined := limits{cores: 0.5, cpuSeconds: 3, memory: 1000, memoryInUse: 600}
	for name, c := range map[string]struct {
		files map[string]string
		want  limits
	}{
		"none": {nil, limits{cores: math.Inf(1), memory: math.Inf(1)}},
		"version 2, on an ancestor": {map[string]string{
			"proc/self/cgroup":                 "0::/pod/app",
			"sys/fs/cgroup/pod/app/cpu.max":    "max 100000",
			"sys/fs/cgroup/pod/app/memory.max": "max",
			"sys/fs/cgroup/pod/cpu.max":        "50000 100000",
			"sys/fs/cgroup/pod/cpu.stat":       "usage_usec 3000000\nuser_usec 1",
			"sys/fs/cgroup/pod/memory.max":     "1000",
			"sys/fs/cgroup/pod/memory.current": "900",
			"sys/fs/cgroup/pod/memory.stat":    "anon 5\ninactive_file 300",
			"sys/fs/cgroup/cpu.max":            "400000 100000",
		}, confined},
		"version 1, mounted at the container's group": {map[string]string{
			"proc/self/cgroup":                            "4:memory:/docker/abc\n3:cpu,cpuacct:/docker/abc",
			"sys/fs/cgroup/cpu,cpuacct/cpu.cfs_quota_us":  "50000",
			"sys/fs/cgroup/cpu,cpuacct/cpu.cfs_period_us": "100000",
			"sys/fs/cgroup/cpuacct/cpuacct.usage":         "3000000000",
			"sys/fs/cgroup/memory/memory.limit_in_bytes":  "1000",
			"sys/fs/cgroup/memory/memory.usage_in_bytes":  "900",
			"sys/fs/cgroup/memory/memory.stat":            "total_inactive_file 300",
		}, confined},
	} {
		if got := readLimits(files(c.files)); got != c.want {
			t.Errorf("%s: %+v, want %+v", name, got, c.want)
		}
	}
}

func TestFullContainerOnAnIdleHostIsBusy(t *testing.T) {
	root := files(map[string]string{"proc/self/cgroup": "0::/", "sys/fs/cgroup/cpu.max": "100000 100000", "sys/fs/cgroup/cpu.stat": "usage_usec 0"})
	m, host, start := &Meter{root: root}, Reading{Cores: 64, Memory: 1 << 30}, time.Unix(1, 0)
	if r := m.combine(host, counters{at: start, total: 1}); r.Cores != 1 || r.Availability(0) != 1 || r.Performance() >= host.Performance() {
		t.Fatalf("at rest: %+v", r)
	}
	root["sys/fs/cgroup/cpu.stat"].Data = []byte("usage_usec 60000000")
	if r := m.combine(host, counters{at: start.Add(time.Minute), busy: 60, total: 64 * 60}); r.Availability(0) > 0.01 {
		t.Errorf("after a minute at its limit: %+v", r)
	}
}

func TestAvailabilityFollowsTheScarcest(t *testing.T) {
	r := Reading{Cores: 4, Busy: 0.25, Memory: 100, MemoryInUse: 50}
	short := r
	short.MemoryInUse = 98
	for want, got := range map[float64]float64{0.75: r.Availability(0), 0.5: r.Availability(2), 0: r.Availability(9), 0.1: short.Availability(0)} {
		if math.Abs(got-want) > 1e-9 {
			t.Errorf("got %v, want %v", got, want)
		}
	}
}

func TestLinkSpeedIsThatOfAPhysicalInterface(t *testing.T) {
	root := files(map[string]string{
		"sys/class/net/eth0/speed": "100", "sys/class/net/eth0/device/vendor": "",
		"sys/class/net/eth1/speed": "-1", "sys/class/net/eth1/device/vendor": "",
		"sys/class/net/veth0/speed": "10000",
	})
	if got := linkSpeed(root); got != 100 {
		t.Errorf("got %v", got)
	}
}

func TestCPUsKeepToTheQuota(t *testing.T) {
	for quota, want := range map[string]int{"max": 64, "50000": 1, "200000": 2, "250000": 3, "9000000": 64} {
		root := files(map[string]string{"proc/self/cgroup": "0::/", "sys/fs/cgroup/cpu.max": quota + " 100000"})
		if got := cpusWithin(root, 64); got != want {
			t.Errorf("a quota of %s gives %d CPUs, want %d", quota, got, want)
		}
	}
}

func TestAPinnedPeerGoesByItsOwnCPUs(t *testing.T) {
	times := []cpu.TimesStat{{CPU: "cpu0", User: 10}, {CPU: "cpu1", Idle: 10}, {CPU: "cpu2", User: 10}, {CPU: "cpu3", Idle: 10}}
	for list, want := range map[string]float64{"0": 0, "1": 1, "0,2": 0, "0-1": 0.5, "0-3": 0.5, "2,40": 0.5} {
		root := files(map[string]string{"proc/self/status": "Name:\tpeer\nCpus_allowed_list:\t" + list + "\nMems_allowed_list:\t0"})
		m := &Meter{root: root, allowed: allowedCPUs(root)}
		if got := m.combine(Reading{Cores: 1, Memory: 1}, m.count(times, time.Unix(1, 0))).Availability(0); got != want {
			t.Errorf("on the CPUs %s the availability is %v, want %v", list, got, want)
		}
	}
}
