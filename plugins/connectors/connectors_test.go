package connectors

import (
	"encoding/pem"
	"errors"
	"fmt"
	"maps"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"example.com/kith/api"
)

// The files in testdata were recorded under scripts/connector-lab, from Slurm
// 22.05.8, Kubernetes 1.34.3 and node exporter 1.5.0.

// probe returns a line for each resource, or the error.
func probe(t *testing.T, cfg Config) string {
	t.Helper()
	c, err := New("lab", cfg)
	if err != nil {
		t.Fatal(err)
	}
	report, err := c.Probe(t.Context())
	if err != nil {
		return err.Error()
	}
	var lines strings.Builder
	for _, r := range report.Resources {
		lines.WriteString("\n" + r.Name)
		for _, key := range slices.Sorted(maps.Keys(r.Attrs)) {
			fmt.Fprintf(&lines, " %s=%s", key, r.Attrs[key])
		}
	}
	return lines.String()
}

func expect(t *testing.T, cfg Config, want string) {
	t.Helper()
	if got := probe(t, cfg); got != want {
		t.Errorf("got %s\nwant %s", got, want)
	}
}

func expectFailure(t *testing.T, cfg Config, want string) {
	t.Helper()
	if got := probe(t, cfg); !strings.Contains(got, want) || strings.HasPrefix(got, "\n") || strings.Contains(got, "s3cret") {
		t.Errorf("got %s\nwant a failure with %q, and no secret", got, want)
	}
}

func script(text string) []string { return []string{"/bin/sh", "-c", text, "name"} }

func write(t *testing.T, text string) string {
	path := filepath.Join(t.TempDir(), "file")
	if err := os.WriteFile(path, []byte(text), 0o600); err != nil {
		t.Fatal(err)
	}
	return path
}

func TestOutputAsOtherSystemsPrintIt(t *testing.T) {
	t.Parallel()
	for kind, clean := range map[string]string{
		"slurm":      "n1@a@up@infinite@0/4/0/4@1@(null)@(null)@idle\nn2@a@up@infinite@0/4/0/4@1@(null)@(null)@idle\n",
		"kubernetes": `{"kind": "NodeList", "items": [{"metadata": {"name": "n1"}}]}`,
	} {
		printing := func(text string) Config { return Config{Kind: kind, Command: script("cat " + write(t, text))} }
		want := probe(t, printing(clean))
		if !strings.HasPrefix(want, "\nn1.lab") {
			t.Fatal(want)
		}
		utf16 := "\xff\xfe" + strings.Join(strings.Split(clean, ""), "\x00") + "\x00"
		for _, text := range []string{"\uFEFF" + clean, strings.ReplaceAll(clean, "\n", "\r"), utf16} {
			expect(t, printing(text), want)
		}
	}
}

func TestSlurm(t *testing.T) {
	t.Parallel()
	expect(t, Config{Kind: "slurm", Command: script("cat testdata/sinfo.txt")}, `
gpu1.lab connector=lab cpus=32 cpus_idle=0 features= gpus=5 kind=slurm-node memory_mib=256000 partitions=gpu ready=false state=down
n1.lab connector=lab cpus=8 cpus_idle=5 features=avx2,ssd gpus=0 kind=slurm-node memory_mib=16000 partitions=batch,gpu,closed ready=true state=mixed
n2.lab connector=lab cpus=4 cpus_idle=0 features= gpus=0 kind=slurm-node memory_mib=8000 partitions=batch ready=false state=drained
batch.partition.lab connector=lab cpus=12 cpus_idle=5 default=true gpus=0 kind=slurm-partition memory_mib=24000 nodes=2 ready=true state=up time_limit=2-00:00:00
closed.partition.lab connector=lab cpus=8 cpus_idle=0 default=false gpus=0 kind=slurm-partition memory_mib=16000 nodes=1 ready=false state=down time_limit=infinite
gpu.partition.lab connector=lab cpus=40 cpus_idle=5 default=false gpus=5 kind=slurm-partition memory_mib=272000 nodes=2 ready=true state=up time_limit=infinite`)
	expectFailure(t, Config{Kind: "slurm", Command: script("echo Unable to contact controller >&2; exit 1")}, "Unable to contact controller")
	expectFailure(t, Config{Kind: "slurm", Command: script("echo Welcome")}, `"Welcome"`)

	for _, c := range []struct {
		gres, state string
		gpus        int
		ready       bool
	}{
		{"gpu:4", "idle~", 4, true},
		{"gpu:a100:2(S:0-1),mps:100,gpu:3g.20gb:1(S:0,1)", "allocated+", 3, true},
		{"gpu:2080:8(S:0)", "idle*", 8, false},
		{"gpu_mem:16", "mixed@", 0, false},
	} {
		nodes, _, err := parseSinfo(fmt.Sprintf("n@p@up@infinite@0/1/0/1@1@%s@(null)@%s\r\n", c.gres, c.state))
		if n := nodes["n"]; err != nil || n.gpus != c.gpus || n.ready != c.ready || n.state != c.state {
			t.Errorf("%v: got %+v, %v", c, n, err)
		}
	}
}

func TestKubernetes(t *testing.T) {
	t.Parallel()
	const want = `
big.lab arch=amd64 connector=lab cpus=15.5 gpus=2 kind=kubernetes-node label.topology.kubernetes.io/zone=attic memory_mib=65536 os=linux pods=110 ready=true state=ready
cordoned.lab arch= connector=lab cpus=4 gpus=0 kind=kubernetes-node memory_mib=7629 os= pods=0 ready=false state=cordoned
lost.lab arch= connector=lab cpus=2 gpus=0 kind=kubernetes-node memory_mib=3814 os= pods=0 ready=false state=not-ready`
	server := httptest.NewUnstartedServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		switch {
		case r.Header.Get("Authorization") != "Bearer s3cret":
			w.WriteHeader(http.StatusUnauthorized)
		case r.URL.Path != "/api/v1/nodes":
			fmt.Fprint(w, "{}")
		case r.URL.Query().Has("continue"):
			http.ServeFile(w, r, "testdata/nodes-2.json")
		default:
			http.ServeFile(w, r, "testdata/nodes-1.json")
		}
	}))
	server.StartTLS()
	defer server.Close()
	ca := write(t, string(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: server.Certificate().Raw})))
	token := write(t, "\uFEFFs3cret\r\n")
	expect(t, Config{Kind: "kubernetes", URL: server.URL + "/", CAFile: ca, TokenFile: token}, want)
	expect(t, Config{Kind: "kubernetes", Command: script(`case "$*" in *continue=*) cat testdata/nodes-2.json;; *) cat testdata/nodes-1.json;; esac`)}, want)
	expectFailure(t, Config{Kind: "kubernetes", URL: server.URL, CAFile: ca}, "401 Unauthorized")
	expectFailure(t, Config{Kind: "kubernetes", URL: server.URL, TokenFile: token}, "certificate")
	expectFailure(t, Config{Kind: "kubernetes", URL: server.URL, CAFile: token}, "no certificate in PEM form")
	expectFailure(t, Config{Kind: "kubernetes", URL: server.URL + "/other", CAFile: ca, TokenFile: token}, "not a list of Kubernetes nodes")

	for text, want := range map[string]float64{"0": 0, "100m": 0.1, "1k": 1e3, "2E": 2e18, "2E3": 2e3, "1.5Ki": 1536, "1Ti": 1 << 40, "": -1, "Mi": -1, "1x": -1} {
		if got, err := parseQuantity(text); (err != nil) != (want < 0) || err == nil && got != want {
			t.Errorf("%q: got %v, %v", text, got, err)
		}
	}
}

func TestATaintedNodeIsNotReady(t *testing.T) {
	t.Parallel()
	for taint, want := range map[string]string{
		`"key": "node.kubernetes.io/disk-pressure", "effect": "NoSchedule"`: "ready=false state=tainted taints=node.kubernetes.io/disk-pressure",
		`"key": "spot", "effect": "PreferNoSchedule"`:                       "ready=true state=ready",
		`"key": "nvidia.com/gpu", "effect": "NoSchedule"`:                   "ready=true state=ready",
	} {
		list := write(t, `{"kind": "NodeList", "items": [{"metadata": {"name": "n"}, "spec": {"taints": [{`+taint+`}]},
			"status": {"allocatable": {"nvidia.com/gpu": "1"}, "conditions": [{"type": "Ready", "status": "True"}]}}]}`)
		if got := probe(t, Config{Kind: "kubernetes", Command: script("cat " + list)}); !strings.HasSuffix(got, want) {
			t.Errorf("%s: got %s", taint, got)
		}
	}
}

func TestPrometheus(t *testing.T) {
	t.Parallel()
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		switch r.URL.Path {
		case "/metrics":
			http.ServeFile(w, r, "testdata/metrics.txt")
		case "/moved":
			http.Redirect(w, r, "/metrics", http.StatusFound)
		case "/saved":
			fmt.Fprint(w, "\uFEFF# TYPE up gauge\r\nup{a=\"1\"} NaN\r\nup{a=\"2\"} 1")
		case "/endless":
			for line := []byte(strings.Repeat("# more\n", 10_000)); r.Context().Err() == nil; {
				_, _ = w.Write(line)
			}
		default:
			fmt.Fprint(w, "<html>")
		}
	}))
	defer server.Close()
	at := func(path string, metrics map[string]string) Config {
		return Config{Kind: "prometheus", URL: server.URL + path, Metrics: metrics}
	}
	host := at("/metrics", map[string]string{
		"load": "node_load1", "memory": "node_memory_MemTotal_bytes", "waited": `node_cpu_seconds_total{mode="iowait"}`,
		"pauses": "go_gc_duration_seconds_count", "absent": "node_absent",
	})
	host.Attrs = map[string]string{"kind": "host"}
	expect(t, host, "\nlab connector=lab kind=host load=25.02 memory=25273536512 pauses=0 waited=14.6")
	cores := at("/metrics", map[string]string{"idle": `node_cpu_seconds_total{mode="idle"}`, "load": "node_load1"})
	cores.By = "cpu"
	expect(t, cores, "\n0.lab connector=lab cpu=0 idle=169.84 kind=prometheus\n1.lab connector=lab cpu=1 idle=152.84 kind=prometheus")
	up := map[string]string{"up": "up"}
	expect(t, at("/saved", up), "\nlab connector=lab kind=prometheus up=1")
	for path, want := range map[string]string{"/metrics": "no series", "/moved": "302 Found", "/": "not in Prometheus's text format", "/endless": "limit of 16 MiB"} {
		expectFailure(t, at(path, up), want)
	}
	wrongScheme := at("/?key=s3cret", up)
	wrongScheme.URL = strings.Replace(wrongScheme.URL, "http:", "https:", 1)
	expectFailure(t, wrongScheme, "HTTP")
}

func TestMistakesInTheConfiguration(t *testing.T) {
	const url = "http://127.0.0.1"
	for want, cfg := range map[string]Config{
		"choose slurm":      {Kind: "k8s"},
		"takes no url":      {Kind: "slurm", URL: url},
		"only a prometheus": {Kind: "slurm", By: "cpu"},
		"need a url":        {Kind: "kubernetes", TokenFile: "token"},
		"keep one":          {Kind: "kubernetes", URL: url, Command: []string{"kubectl"}},
		"must have the":     {Kind: "kubernetes", URL: "localhost:6443"},
		"needs a url":       {Kind: "prometheus", URL: url},
		`"rate(x[5m])"`:     {Kind: "prometheus", URL: url, Metrics: map[string]string{"x": "rate(x[5m])"}},
		`"x 1"`:             {Kind: "prometheus", URL: url, Metrics: map[string]string{"x": "x 1"}},
		`""`:                {Kind: "prometheus", URL: url, Metrics: map[string]string{"x": ""}},
	} {
		if _, err := New("lab", cfg); !errors.Is(err, api.ErrInvalid) || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %s", err, want)
		}
	}
}
