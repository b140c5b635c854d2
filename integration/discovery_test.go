package integration

import (
	"bufio"
	"context"
	"encoding/json"
	"fmt"
	"math/rand/v2"
	"net"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"example.com/kith/internal/peerproc"
)

type explainedJSON struct {
	Resources []resourceJSON `json:"resources"`
	Steps     []struct {
		Action string `json:"action"`
	} `json:"steps"`
	Messages int     `json:"messages"`
	Elapsed  float64 `json:"elapsed_ms"`
}

func holdings(found []resourceJSON) string {
	var texts []string
	for _, r := range found {
		texts = append(texts, r.Name+"@"+r.PeerName)
	}
	slices.Sort(texts)
	return strings.Join(texts, " ")
}

// finds requires a command to list exactly these NAME@PEER.
func (p *node) finds(want string, args ...string) {
	p.t.Helper()
	if got := holdings(decode[[]resourceJSON](p.cli(append(args, "--json")...))); got != want {
		p.t.Fatalf("%v on %s gave %q, want %q", args, p.Name, got, want)
	}
}

// awaitFinds is finds for a change that takes a moment.
func (p *node) awaitFinds(want string, args ...string) {
	p.t.Helper()
	eventually(p.t, func(context.Context) error {
		var found []resourceJSON
		r := p.cli(append(args, "--json")...)
		if r.code != 3 && (r.code != 0 || json.Unmarshal([]byte(r.stdout), &found) != nil) || holdings(found) != want {
			return fmt.Errorf("want %q from %v", want, r)
		}
		return nil
	})
}

// useTool runs a program that users have, and skips the test without it.
func useTool(t *testing.T, name string, args ...string) (string, error) {
	t.Helper()
	if _, err := exec.LookPath(name); err != nil {
		t.Skipf("%s is not installed", name)
	}
	ctx, cancel := context.WithTimeout(t.Context(), patience)
	defer cancel()
	out, err := exec.CommandContext(ctx, name, args...).CombinedOutput()
	return string(out), err
}

func saveConfig(t *testing.T, path, text string) string {
	t.Helper()
	if err := os.WriteFile(path, []byte(text), 0o600); err != nil {
		t.Fatal(err)
	}
	return path
}

func TestFindMoveAndSearch(t *testing.T) {
	t.Parallel()
	n := startNetwork(t, 4)
	eventually(t, n.whole)
	a, b, c, d := n.peers[0], n.peers[1], n.peers[2], n.peers[3]
	b.cli("resource", "add", "small", "--attr", "kind=gpu", "--attr", "vram_gb=8").ok()
	c.cli("resource", "add", "large", "--attr", "kind=gpu", "--attr", "vram_gb=100").ok()
	c.cli("resource", "add", "disk", "--attr", "kind=disk").ok()
	a.finds("large@p3", "find", `attrs.kind == "gpu" && attrs.vram_gb >= 24`)
	a.finds("small@p2", "find", `attrs.vram_gb < 24 && arp.availability >= 0 && rtt_ms < 60000`)
	a.finds("", "find", `attrs.colour == "red"`)
	if one := decode[[]map[string]any](a.cli("find", "true", "--limit", "1", "--json")); len(one) != 1 || one[0]["age_ms"] == nil {
		t.Errorf("with --limit 1: %v", one)
	}
	a.cli("find", `attrs.kind == && 1`).fails(2, "^")

	a.cli("locate", "large", "--strategy", "hint").fails(3, "hint")
	for strategy, action := range map[string]string{"auto": "multicast", "multicast": "multicast", "dht": "dht", "serial": "serial", "polling": "poll", "traversal": "traversal"} {
		e := decode[explainedJSON](a.cli("locate", "large", "--strategy", strategy, "--explain", "--json"))
		if holdings(e.Resources) != "large@p3" || e.Messages < 2 || e.Elapsed <= 0 {
			t.Errorf("%s: %+v", strategy, e)
		}
		r := d.cli("locate", "nothing", "--strategy", strategy, "--explain")
		if r.code != 3 || !strings.Contains(r.stdout, action) {
			t.Errorf("want exit 3 and the step %s from %v", action, r)
		}
	}
	a.cli("locate", "large", "--strategy", "guess").fails(2, "polling")

	c.cli("resource", "move", "large").fails(2, "--to")
	c.cli("resource", "move", "large", "--to", "nobody").fails(3, "nobody")
	c.cli("resource", "move", "large", "--to", "p2").prints("p2 now holds large.\n")
	c.cli("resource", "move", "large", "--to", "p4").ok()
	a.finds("large@p4", "locate", "large", "--strategy", "hint")
	a.awaitFinds("large@p4", "find", "attrs.vram_gb == 100")
	d.Kill()
	a.cli("locate", "large").fails(3)
	a.awaitFinds("", "find", "attrs.vram_gb == 100")
	d.start()
	a.awaitFinds("large@p4", "find", "attrs.vram_gb == 100")
}

func TestResourcesOutliveAThirdOfThePeers(t *testing.T) {
	t.Parallel()
	n := newNetwork(t)
	config := saveConfig(t, filepath.Join(n.dir, "peer.yaml"), "location_groups: 6\n")
	founder := n.add()
	founder.cli("init").ok()
	founder.start("--config", config)
	token := founder.invite("--uses", "5")
	for range 5 {
		n.add().launch("--config", config, "--token", token)
	}
	n.awaitReady()
	eventually(t, n.whole)
	const names = 28 // more than the four survivors' tables hold
	for i := range names {
		if err := founder.Client.AddResource(t.Context(), fmt.Sprint("disk-", i), nil); err != nil {
			t.Fatal(err)
		}
	}
	n.peers[4].Kill()
	n.peers[5].Kill()
	results := make(chan error)
	for i := range names {
		go func() {
			ctx, cancel := context.WithTimeout(t.Context(), 10*time.Second)
			defer cancel()
			results <- peerproc.Await(ctx, func() error {
				_, err := n.peers[1+i%3].Client.Locate(ctx, fmt.Sprint("disk-", i))
				return err
			})
		}()
	}
	for range names {
		if err := <-results; err != nil {
			t.Error(err)
		}
	}
}

// webServer answers /health, /large, and any other path with its name.
type webServer struct {
	port string
	sick atomic.Bool
}

func largePage() []byte {
	page := make([]byte, 4<<20)
	_, _ = rand.NewChaCha8([32]byte{}).Read(page)
	return page
}

func startWebServer(t *testing.T, name string) *webServer {
	s := &webServer{}
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		switch {
		case r.URL.Path == "/large":
			_, _ = w.Write(largePage())
		case r.URL.Path == "/health" && s.sick.Load():
			w.WriteHeader(http.StatusServiceUnavailable)
		default:
			fmt.Fprint(w, name)
		}
	}))
	t.Cleanup(server.Close)
	_, s.port, _ = net.SplitHostPort(server.Listener.Addr().String())
	return s
}

// forward runs `peer forward` until the test ends, and returns where it listens.
func (p *node) forward(t *testing.T, name string) (addr string) {
	cmd := peerproc.Command(t.Context(), binary(t), "forward", name, "--listen", "127.0.0.1:0", "--json", "--data-dir", p.Dir)
	cmd.Stderr = t.Output()
	out, err := cmd.StdoutPipe()
	if err == nil {
		err = cmd.Start()
	}
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = cmd.Wait() }) // the end of the test kills it
	var first struct{ Listen string }
	line, _ := bufio.NewReader(out).ReadBytes('\n')
	if err := json.Unmarshal(line, &first); err != nil {
		t.Fatalf("%v in %q", err, line)
	}
	return first.Listen
}

func TestForwardFailsOverWithCurl(t *testing.T) {
	t.Parallel()
	n := startNetwork(t, 3)
	eventually(t, n.whole)
	user := n.peers[0]
	for _, p := range n.peers[1:] {
		p.cli("resource", "add", "wiki", "--port", startWebServer(t, p.Name).port, "--check-tcp").ok()
	}
	n.peers[1].cli("resource", "add", "told", "--attr", "port="+startWebServer(t, "private").port).ok()
	user.cli("forward", "told").fails(3, "publishes a port")
	user.cli("forward", "nothing").fails(3)
	user.cli("forward", "wiki", "--listen", "8080").fails(2, "127.0.0.1:")

	addr := user.forward(t, "wiki")
	user.cli("forward", "wiki", "--listen", addr).fails(1, "in use")
	curl := func(path string) (string, error) {
		return useTool(t, "curl", "-q", "--silent", "--show-error", "--noproxy", "*", "http://"+addr+path)
	}
	if page, err := curl("/large"); err != nil || page != string(largePage()) {
		t.Fatalf("%d other bytes came: %v", len(page), err)
	}
	for range 2 {
		name, err := curl("/")
		holder := slices.IndexFunc(n.peers, func(p *node) bool { return p.Name == name && p.Running() })
		if err != nil || holder < 1 {
			t.Fatalf("curl got %q: %v", name, err)
		}
		n.peers[holder].Kill()
	}
	if page, err := curl("/"); err == nil {
		t.Errorf("with every holder dead, curl got %q", page)
	}
	n.peers[1].start()
	eventually(t, func(context.Context) error {
		_, err := curl("/")
		return err
	})
}

func TestDeclaredServicesInDNS(t *testing.T) {
	t.Parallel()
	n := startNetwork(t, 1)
	resolver, holder, web := n.add(), n.add(), startWebServer(t, "web")
	token, flag := n.peers[0].invite("--uses", "2"), filepath.Join(n.dir, "ready")
	config := saveConfig(t, filepath.Join(n.dir, "peer.yaml"), fmt.Sprintf(`resources:
  Wiki: {port: %s, attrs: {floor: 2}, check: {http: /health, interval: 100ms, timeout: 30s}}
  batch: {check: {command: [test, -e, %q], interval: 100ms, timeout: 30s}}
`, web.port, flag))
	holder.launch("--token", token, "--config", config)
	resolver.tryRun("--dns", "8600").fails(2, "--dns")
	resolver.tryRun("--token", token, "--dns", "127.0.0.1:"+web.port).fails(1, "DNS", "in use")
	resolver.start("--token", token, "--dns", "127.0.0.1:0")
	n.awaitReady()
	resolver.awaitFinds("Wiki@p3", "locate", "Wiki")

	port := regexp.MustCompile(`serving DNS.*:(\d+)`).FindStringSubmatch(resolver.Log())[1]
	dig := func(query string, patterns ...string) {
		t.Helper()
		out, err := useTool(t, "dig", append([]string{"@127.0.0.1", "-p", port, "+time=10"}, strings.Fields(query)...)...)
		for _, pattern := range patterns {
			if err != nil || !regexp.MustCompile(pattern).MatchString(out) {
				t.Fatalf("want %q from dig %s (%v):\n%s", pattern, query, err, out)
			}
		}
	}
	dig("+short wIkI.resource.KITH A", `^127.0.0.1\n$`)
	dig("+short +tcp p3.peer.kith A", `^127.0.0.1\n$`)
	dig("+short wiki.resource.kith TXT", `^"peer_name=p3" "floor=2"\n$`)
	dig("wiki.resource.kith SRV", "flags: qr aa rd;", `SRV\s+1 1 `+web.port+` p3.peer.kith.`, `p3.peer.kith.\s+0\s+IN\s+A\s+127.0.0.1`)
	dig("wiki.resource.kith AAAA", "NOERROR", "ANSWER: 0", "SOA")
	dig("batch.resource.kith", "NXDOMAIN", "SOA")
	dig("elsewhere.test", "REFUSED")

	web.sick.Store(true)
	saveConfig(t, flag, "")
	resolver.awaitFinds("batch@p3", "find", "true")
	dig("wiki.resource.kith", "NXDOMAIN")
	if list := holder.cli("resource", "list").ok(); !strings.Contains(list, "503") {
		t.Errorf("the holder lists:\n%s", list)
	}
	holder.cli("resource", "rm", "batch").fails(4, "configuration")

	reload := func(text string) {
		saveConfig(t, config, text)
		holder.must(func(context.Context) error { return holder.Signal(syscall.SIGHUP) })
	}
	reload("resources: {scanner: {}}\n")
	resolver.awaitFinds("scanner@p3", "find", "true")
	reload("resources: {broken: {port: 70000}}\n")
	eventually(t, func(context.Context) error {
		if !strings.Contains(holder.Log(), "70000") {
			return fmt.Errorf("%s has not logged the mistake", holder.Name)
		}
		return nil
	})
	resolver.finds("scanner@p3", "locate", "scanner")
}

func TestSimLocation(t *testing.T) {
	t.Parallel()
	type cost struct {
		Cost         float64 `json:"find_cost"`
		Lower, Upper float64
	}
	if r := decode[[]cost](cli(t, "sim", "location", "--groups", "20", "--json")); len(r) != 1 || r[0].Cost < 9.72 || r[0].Cost > r[0].Upper {
		t.Errorf("got %+v", r)
	}
	cli(t, "sim", "location", "--groups", "0").fails(2, "groups")
}
