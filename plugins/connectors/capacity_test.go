package connectors

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
)

func TestASlurmNodeIsReadyOnlyInAPartitionThatIsUp(t *testing.T) {
	t.Parallel()
	for partitions, ready := range map[string]bool{"down": false, "drain": false, "inact": false, "down inact": false, "down up": true, "up down": true} {
		var lines string
		for i, state := range strings.Fields(partitions) {
			lines += fmt.Sprintf("n@p%d@%s@infinite@0/4/0/4@1@(null)@(null)@idle\n", i, state)
		}
		node := strings.Split(probe(t, Config{Kind: "slurm", Command: script("cat " + write(t, lines))}), "\n")[1]
		if strings.Contains(node, "ready=true") != ready || strings.Contains(node, "cpus_idle=4") != ready {
			t.Errorf("in partitions that are %s: %s", partitions, node)
		}
	}
}

func TestKubernetesCountsTheGPUsOfEveryVendor(t *testing.T) {
	t.Parallel()
	for allocatable, gpus := range map[string]int{
		`"nvidia.com/gpu": "1", "nvidia.com/mig-1g.5gb": "4", "nvidia.com/mig-3g.20gb": "1"`:                                         6,
		`"nvidia.com/mig-1g.5gb.shared": "14"`:                                                                                       14,
		`"nvidia.com/gpu.shared": "8", "nvidia.com/gpumem": "16384"`:                                                                 8,
		`"gpu.intel.com/i915": "2", "gpu.intel.com/xe": "1", "gpu.intel.com/i915_monitoring": "1", "gpu.intel.com/millicores": "2k"`: 3,
		`"amd.com/gpu": "2", "amd.com/cpx_nps4": "8", "example.com/fpga": "1"`:                                                       10,
	} {
		list := write(t, `{"kind": "NodeList", "items": [{"metadata": {"name": "n"}, "spec": {"taints": [{"key": "nvidia.com/gpu", "effect": "NoSchedule"}]},
			"status": {"allocatable": {`+allocatable+`}, "conditions": [{"type": "Ready", "status": "True"}]}}]}`)
		got := probe(t, Config{Kind: "kubernetes", Command: script("cat " + list)})
		if !strings.Contains(got, fmt.Sprintf(" gpus=%d ", gpus)) || !strings.Contains(got, "ready=true") {
			t.Errorf("%s: got %s", allocatable, got)
		}
	}
}

func TestPrometheusReadsAPageAsItIsWritten(t *testing.T) {
	t.Parallel()
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		fmt.Fprint(w, `# HELP wait How long.
# TYPE wait histogram
wait_bucket{le="1.0"} 3
wait_bucket{le="1e+06"} 4
wait_bucket{le="+Inf"} 5
wait_count 5
# HELP wait Said twice, with a bad \escape.
# TYPE wait histogram
wait_count 5
pause{quantile="0.50"} 7
  # TYPE pause summary
# TYPE build info
build{version="1.0"} 1
build{version="1"} 2
`)
	}))
	defer server.Close()
	expect(t, Config{Kind: "prometheus", URL: server.URL, Metrics: map[string]string{
		"spelled": `wait_bucket{le="1.0"}`, "short": `wait_bucket{le="1"}`, "large": `wait_bucket{le="1000000"}`, "all": `wait_bucket{le="+Inf"}`,
		"count": "wait_count", "sum": "wait_sum", "median": `pause{quantile="0.5"}`, "build": `build{version="1.0"}`,
	}}, "\nlab all=5 build=1 connector=lab count=5 kind=prometheus large=4 median=7 short=3 spelled=3")
}
