package integration

import (
	"bufio"
	"encoding/json"
	"flag"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"example.com/kith/api/client"
	"example.com/kith/internal/peerproc"
)

var withBrowser = flag.Bool("browser", false, "look at real peers' dashboards in Chromium, as scripts/test-dashboard does")

// browser is a page in Chromium. Its steps take a CSS selector, and wait for a regular expression.
type browser struct {
	t       *testing.T
	steps   io.Writer
	replies *bufio.Reader
}

func needBrowser(t *testing.T) {
	if !*withBrowser {
		t.Skip("it needs Node.js and Chromium; run scripts/test-dashboard")
	}
}

func startBrowser(t *testing.T) *browser {
	cmd := exec.Command("node", "remote.js")
	cmd.Dir, cmd.Stderr = "../server/web/testdata/browser", t.Output()
	steps, inErr := cmd.StdinPipe()
	replies, outErr := cmd.StdoutPipe()
	noErrors(t, inErr, outErr, cmd.Start())
	t.Cleanup(func() { noErrors(t, steps.Close(), cmd.Wait()) })
	return &browser{t, steps, bufio.NewReader(replies)}
}

func (b *browser) do(step, where, what string) {
	b.t.Helper()
	noErrors(b.t, json.NewEncoder(b.steps).Encode(map[string]string{"do": step, "where": where, "what": what}))
	if reply, err := b.replies.ReadString('\n'); reply != "\n" {
		b.t.Fatalf("%s %s %q: %s %v", step, where, what, reply, err)
	}
}

func (b *browser) sees(where string, patterns ...string) {
	b.t.Helper()
	for _, pattern := range patterns {
		b.do("sees", where, pattern)
	}
}

func TestInBrowserOnABadDay(t *testing.T) {
	needBrowser(t)
	t.Parallel()
	n, b := newNetwork(t), startBrowser(t)
	p1, p2, p3, p4 := n.add(), n.add(), n.add(), n.add()
	p2.Name, p3.Name = "build-server-eu-west-01", "build-server-eu-west-02"
	port, err := peerproc.FreePort()
	config, address := filepath.Join(n.dir, "worker.yaml"), fmt.Sprint("127.0.0.1:", port)
	noErrors(t, err, os.WriteFile(config, []byte(`
task_slots: 8
task_resources: {gpu: ["0"]}
forwards: {docs: {service: absent, listen: "127.0.0.1:0"}}
tasks:
  exit: {command: [sh, -c, 'exit $1', sh]}
  slow: {command: [sleep, "600"], timeout: 1s}
  nap: {command: [sh, -c, 'sleep 2; [ $1 != 7 ]', sh]}
  train: {command: [sleep, "600"], needs: {gpu: 1}}
`), 0o600))
	p1.cli("init").ok()
	p1.start("--http", address)
	token := p1.invite("--uses", "3")
	p2.launch("--token", token)
	p3.launch("--token", token)
	n.peers = n.peers[:3]
	n.awaitReady()
	n.awaitReplicas(3)
	n.peers = append(n.peers, p4)
	p4.start("--token", token, "--config", config)
	n.awaitReady()
	b.do("open", "", "http://"+address)
	b.sees("#findings", "Nothing is wrong")

	t.Log("every failure has its reason")
	p4.cli("resource", "add", "wiki", "--port=1", "--check-http=/").ok()
	b.sees("#resources", "wiki.*failing.*connection refused")
	b.sees("#findings", "wiki on p4 fails its check.*connection refused.*Since")
	b.sees("title", `^\(1 problem\)`)
	b.sees("#forwards", "docs.*on p4.*not connected.*absent")
	for _, args := range []string{"exit -- 3", "slow", "train", "train"} {
		p1.cli(append([]string{"task", "run", "--detach"}, strings.Fields(args)...)...).ok()
	}
	b.sees("#tasks", "Exit code 3", "slow.*1s", "It waits for .*gpu")
	b.sees("#workers", "p4.*gpu: 1 of 1 in use")
	var lines strings.Builder
	for i := range 50 {
		fmt.Fprintln(&lines, i+1)
	}
	p1.pipe([]byte(lines.String()), "task", "run", "nap", "--each=-", "--detach").ok()
	b.sees("#tasks", `\d+ of 50 done`, "1 failed of 50", "Exit code 3")
	b.do("click", "#tasks [data-open]", "")
	b.sees("#tasks .parts", `-07.*took [2-9] s.*Exit code 1`)
	p1.cli("task", "keep", "model", "train").ok()
	p1.cli("task", "schedule", "nightly", "exit", "--cron=0 3 * * *", "--", "0").ok()
	b.sees("#schedules", "model.*0 of 1 running", "nightly.*next in")
	lease, err := p2.Client.Lock(t.Context(), "deploy")
	noErrors(t, err)
	b.sees("#locks", "deploy.*held by build-server-eu-west-01")
	b.do("picture", "", "failures")
	noErrors(t, lease.Release(t.Context()))

	t.Log("a search is kept current")
	for i := range 100 {
		noErrors(t, p2.Client.AddResource(t.Context(), fmt.Sprint("disk-", i), nil))
	}
	noErrors(t, p4.Client.AddResource(t.Context(), "a100", map[string]string{"kind": "gpu"}))
	b.sees("#resources", "The first 50 of 102")
	b.do("type", "#resources-search", "kind=gpu")
	b.do("lacks", "#resources", "disk-")
	b.sees("#resources", "a100")
	p4.Kill()
	b.sees("#resources", "Nothing matches")
	b.sees("#findings", "p4 cannot be reached")

	t.Log("nothing old looks healthy, and a death keeps its date")
	b.do("click", "#pause", "")
	b.sees("title", `^\(paused\)`)
	b.do("noGreen", "", "")
	b.do("click", "#pause", "")
	b.sees("#peers", `p4dead for [2-9]\d s`)
	b.do("scrollDown", "", "")
	p1.Kill()
	b.sees("title", `^\(not live\)`)
	b.do("inSight", "#staleness", "")
	b.do("noGreen", "", "")
	b.sees("#staleness", `[4-9] s ago`)
	died := memberNamed(t, p2, "p4").Since
	p1.start("--http", address)
	p1.awaitState(p4, client.Dead)
	if since := memberNamed(t, p1, "p4").Since; since.Sub(died).Abs().Seconds() > 10 {
		t.Errorf("p4 died at %v, and after a restart at %v", died, since)
	}
	b.do("lacks", "title", "not live")
	b.sees("#events", "p4.*was declared dead")
	b.do("lacks", "#events", "stopped answering")

	t.Log("a lost quorum comes first")
	p2.Kill()
	b.sees("#graph .node.dead text", "-01")
	b.sees("#graph .node.alive text", "-02")
	p3.Kill()
	b.sees("#findings li:first-child", "main has no quorum, so reads and writes are impossible.*Since.*Bring back.*west-01.*peer group recover main on p1")
	b.do("open", "", "http://"+address)
	b.sees("#tasks-problem", "quorum")
	b.do("lacks", "#tasks-body", ".")
	b.do("picture", "", "no-quorum")
}

func memberNamed(t *testing.T, at *node, name string) client.Member {
	for _, m := range decode[[]client.Member](at.cli("members", "--json")) {
		if m.Name == name {
			return m
		}
	}
	t.Fatalf("%s does not know %s", at.Name, name)
	return client.Member{}
}

func TestInBrowserAmongFiftyPeers(t *testing.T) {
	needBrowser(t)
	n, b := newNetwork(t), startBrowser(t)
	first := n.add()
	first.cli("init").ok()
	first.start("--http", "127.0.0.1:0")
	token := first.invite("--uses", "49")
	for i := range 49 {
		p := n.add()
		if i >= 47 {
			p.Name = "ben"
		}
		p.start("--token", token)
	}
	b.do("open", "", dashboardOf(t, first).url)
	b.sees("#summary", "50 of 50")
	b.sees("#peers", "1–20 of 50 peers")
	ben := n.peers[49]
	id := decode[client.Status](ben.cli("status", "--json")).ID
	ben.Kill()
	b.sees("#findings", fmt.Sprintf(`ben \(%.16s\) cannot be reached`, id))
	b.sees("#peers tbody tr:first-child", fmt.Sprintf(`ben \(%.16s\)dead`, id))
	b.do("picture", "", "fifty")
}
