package integration

import (
	"context"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"

	"example.com/kith/api/client"
)

// startWithPlugins runs a founder, and a second peer with this configuration.
func startWithPlugins(t *testing.T, config string) (asker, host *node, path string) {
	n := startNetwork(t, 1)
	asker, host, path = n.peers[0], n.add(), writeConfig(t, config)
	host.start("--token", asker.invite(), "--config", path)
	eventually(t, n.whole)
	return asker, host, path
}

// awaitFound waits until an expression finds exactly these names.
func (p *node) awaitFound(expr string, want ...string) {
	p.t.Helper()
	eventually(p.t, func(context.Context) error {
		var names []string
		for _, r := range decode[[]client.Resource](p.cli("find", expr, "--json", "--timeout", "50s")) {
			names = append(names, r.Name)
		}
		if slices.Sort(names); !slices.Equal(names, want) {
			return fmt.Errorf("%s finds %q, want %q", expr, names, want)
		}
		return nil
	})
}

// awaitFailure waits until one of the peer's plugins has failed for a reason.
func (p *node) awaitFailure(name, reason string) {
	p.t.Helper()
	eventually(p.t, func(ctx context.Context) error {
		list, err := p.Client.LocalPlugins(ctx)
		if !slices.ContainsFunc(list, func(l client.LocalPlugin) bool { return l.Name == name && strings.Contains(l.Error, reason) }) {
			return fmt.Errorf("%s has not failed with %q: %+v, %w", name, reason, list, err)
		}
		return nil
	})
}

func awaitText(t *testing.T, path, want string) (text string) {
	t.Helper()
	eventually(t, func(context.Context) error {
		data, _ := os.ReadFile(path)
		if text = string(data); !strings.Contains(text, want) {
			return fmt.Errorf("%s holds %q, without %q", path, text, want)
		}
		return nil
	})
	return text
}

func TestExecutablePlugins(t *testing.T) {
	t.Parallel()
	dir := t.TempDir()
	probe, events := filepath.Join(dir, "probe.sh"), filepath.Join(dir, "events")
	if err := os.WriteFile(probe, []byte(`#!/bin/sh
read -r request
[ "$request" = '{"kind":"probe"}' ] || exit 1
printf '{"metrics": {"celsius": %s},' "$1"
echo '"resources": [{"name": "tape", "attrs": {"slots": 4}}]}'
`), 0o700); err != nil {
		t.Fatal(err)
	}
	const config = `
plugins:
  probes:
    rack: {command: [%q, %d], timeout: 1m}
  handlers:
    note: {command: [sh, -c, 'cat >>"$0"', %q], events: ["member:dead", "broadcast:deploy"], timeout: 1m}
  responders:
    parrot: {command: [cat], timeout: 1m}
  connectors:
    hpc: {kind: slurm, command: [sh, -c, 'cat "$0"', %q], timeout: 1m}
`
	sinfo, _ := filepath.Abs("../plugins/connectors/testdata/sinfo.txt")
	asker, host, path := startWithPlugins(t, fmt.Sprintf(config, probe, 21, events, sinfo))
	asker.awaitFound("attrs.celsius < 25 || attrs.slots == 4", "rack", "tape")
	asker.awaitFound(`attrs.kind == "slurm-node" && attrs.ready && attrs.cpus_idle >= 4`, "n1.hpc")

	const hostile = "$(touch x); `id` \"'"
	answer := decode[struct{ Replies []struct{ Reply string } }](asker.cli("query", "parrot", hostile, "--json", "--timeout", "50s"))
	if len(answer.Replies) != 1 || !strings.Contains(answer.Replies[0].Reply, fmt.Sprintf(`"args":%q`, hostile)) {
		t.Errorf("the responder got %+v", answer)
	}

	if err := os.WriteFile(path, fmt.Appendf(nil, config, probe, 30, events, sinfo), 0o600); err != nil {
		t.Fatal(err)
	}
	host.must(func(context.Context) error { return host.Signal(syscall.SIGHUP) })
	asker.awaitFound("attrs.celsius == 30", "rack")
	if list := decode[[]client.LocalPlugin](host.cli("plugin", "status", "--json")); len(list) != 4 || list[3].Name != "parrot" || list[3].Runs != 1 {
		t.Errorf("the reload has disturbed a plugin that did not change: %+v", list)
	}

	asker.cli("broadcast", "other", "unwanted", "--timeout", "50s").ok()
	asker.cli("broadcast", "deploy", "v2", "--timeout", "50s").ok()
	awaitText(t, events, `"payload":"v2"`)
	asker.Kill()
	if text := awaitText(t, events, `"name":"p1","state":"dead"`); strings.Contains(text, "unwanted") {
		t.Errorf("the handler got %s", text)
	}
}

func TestExecutablesThatMisbehaveAreStopped(t *testing.T) {
	t.Parallel()
	dir := t.TempDir()
	faults := []struct{ name, script, timeout, reason string }{
		{"spin", "while :; do :; done", "3s", "longer than its limit of 3s"},
		{"hoard", "{ head -c 300000000 /dev/zero; sleep 1000; } | tail", "1m", "limit of 32 MiB of memory"},
		{"flood", "yes", "1m", "limit of 1 MiB of output"},
		{"crash", "echo out of toner >&2; kill -s KILL $$", "1m", `ended by a signal: killed, after saying "out of toner"`},
		{"babble", "echo hello", "1m", "its output is not a report"},
		{"stay", "sleep 1000", "1h", ""},
	}
	config := "plugins:\n  probes:\n"
	for _, f := range faults {
		// Each has a child in its group, and one that has left it.
		script := `sleep 1000 & first=$!; setsid sleep 1000 & echo $$ $first $! >"$0"; ` + f.script
		config += fmt.Sprintf("    %s: {command: [sh, -c, %q, %q], timeout: %s, interval: 1h, max_memory_mib: 32}\n", f.name, script, filepath.Join(dir, f.name), f.timeout)
	}
	asker, host, _ := startWithPlugins(t, config)
	for _, f := range faults {
		pids := strings.Fields(awaitText(t, filepath.Join(dir, f.name), "\n"))
		if f.reason != "" {
			host.awaitFailure(f.name, f.reason)
		} else {
			asker.awaitState(host, client.Alive)
			host.stop()
		}
		for _, pid := range pids {
			if stat, err := os.ReadFile("/proc/" + pid + "/stat"); err == nil && !strings.Contains(string(stat), ") Z") && !strings.Contains(string(stat), ") X") {
				t.Errorf("%s has left a process: %s", f.name, stat)
			}
		}
	}
}

func TestConnectorsAgainstRealSystems(t *testing.T) {
	lab := os.Getenv("KITH_LAB")
	if lab == "" {
		t.Skip("run it under scripts/connector-lab")
	}
	asker, host, _ := startWithPlugins(t, strings.ReplaceAll(`
plugins:
  connectors:
    hpc: {kind: slurm, interval: 1s}
    kubectl: {kind: kubernetes}
    api: {kind: kubernetes, url: "https://127.0.0.1:6443", ca_file: LAB/apiserver.crt, token_file: LAB/reader.token}
    denied: {kind: kubernetes, url: "https://127.0.0.1:6443", ca_file: LAB/apiserver.crt}
    host: {kind: prometheus, url: "http://127.0.0.1:9100/metrics", metrics: {load: node_load1, memory: node_memory_MemTotal_bytes}}
    core: {kind: prometheus, url: "http://127.0.0.1:9100/metrics", by: cpu, metrics: {idle: 'node_cpu_seconds_total{mode="idle"}'}}
`, "LAB", lab))
	asker.awaitFound(`attrs.kind == "slurm-node" && attrs.cpus_idle == 5 && attrs.memory_mib == 16000`, "n1.hpc")
	asker.awaitFound(`attrs.kind == "slurm-node" && !attrs.ready`, "gpu1.hpc", "n2.hpc")
	asker.awaitFound(`attrs.kind == "slurm-partition" && attrs.gpus == 5`, "gpu.partition.hpc")
	asker.awaitFound(`attrs.ready && attrs.cpus == 15.5 && attrs.gpus == 2 && attrs["label.topology.kubernetes.io/zone"] == "attic"`, "big.api", "big.kubectl")
	asker.awaitFound(`attrs.connector == "api" && !attrs.ready`, "cordoned.api", "lost.api")
	asker.awaitFound(`attrs.load >= 0 && attrs.memory > 1000000`, "host")
	asker.awaitFound(`attrs.cpu == 0 && attrs.idle > 0`, "0.core")
	host.awaitFailure("denied", "403 Forbidden")
	if out, err := exec.Command("scontrol", "update", "NodeName=n2", "State=RESUME").CombinedOutput(); err != nil {
		t.Fatalf("%v: %s", err, out)
	}
	asker.awaitFound(`attrs.kind == "slurm-partition" && attrs.cpus_idle == 9`, "batch.partition.hpc")
}
