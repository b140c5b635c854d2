package integration

import (
	"context"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"syscall"
	"testing"

	"example.com/kith/api/client"
)

// dashboard is a peer's --http listener.
type dashboard struct {
	t   *testing.T
	url string
}

// dashboardOf reads the address from the peer's log.
func dashboardOf(t *testing.T, p *node) dashboard {
	t.Helper()
	var found []string
	eventually(t, func(context.Context) error {
		if found = regexp.MustCompile(`http://127\.0\.0\.1:\d+`).FindStringSubmatch(p.Log()); found == nil {
			return fmt.Errorf("%s has logged no address", p.Name)
		}
		return nil
	})
	return dashboard{t, found[0]}
}

// await waits until a path gives a status, and a body that matches each pattern.
func (s dashboard) await(path string, status int, patterns ...string) (body string) {
	s.t.Helper()
	eventually(s.t, func(ctx context.Context) error {
		req, err := http.NewRequestWithContext(ctx, http.MethodGet, s.url+path, nil)
		if err != nil {
			return err
		}
		res, err := http.DefaultClient.Do(req)
		if err != nil {
			return err
		}
		defer res.Body.Close()
		data, err := io.ReadAll(res.Body)
		body = string(data)
		if res.StatusCode != status || slices.ContainsFunc(patterns, func(p string) bool { return !regexp.MustCompile(p).Match(data) }) {
			return fmt.Errorf("want %d and %q from %s, got %d: %s", status, patterns, path, res.StatusCode, body)
		}
		return err
	})
	return body
}

func TestDashboardFollowsTheNetwork(t *testing.T) {
	t.Parallel()
	const secret = "s3cr3t"
	n := newNetwork(t)
	p1, p2, p3 := n.add(), n.add(), n.add()
	config := filepath.Join(n.dir, "p2.yaml")
	if err := os.WriteFile(config, []byte("tasks: {greet: {command: [echo]}}"), 0o600); err != nil {
		t.Fatal(err)
	}
	p1.cli("init").ok()
	p1.start("--http", "127.0.0.1:0")
	web, token := dashboardOf(t, p1), p1.invite("--uses", "2")
	p2.launch("--token", token, "--config", config)
	p3.launch("--token", token, "--label", "note=\x1b[2J<b>")
	n.awaitReady()
	n.awaitReplicas(3)
	watch := startFeed[[]client.Member](t, p1.Dir, "members", "--watch")
	awaitWatched := func(state client.State) {
		eventually(t, func(context.Context) error {
			if last := watch.last(); len(last) != 3 || last[2].State != state {
				return fmt.Errorf("members --watch last printed %v", last)
			}
			return nil
		})
	}
	awaitWatched(client.Alive)

	p1.cli("put", "motd", secret).ok()
	p1.cli("get", "nothing").fails(3)
	p1.cli("call", "hits", "counter.add", "1", "--threads", "3").ok()
	p2.cli("task", "run", "greet", "--", secret).ok()
	p2.cli("broadcast", "deploy", secret).ok()
	p2.cli("resource", "add", "printer", "--attr", "floor=2").ok()
	p2ID := decode[client.Status](p2.cli("status", "--json")).ID
	shown := web.await("/", 200, "<title>Kith") +
		web.await("/data/network", 200, `"name":"p3","state":"alive"`) +
		web.await("/data/events", 200, `"title":"p2",[^}]*"broadcast"},"tags":\["deploy"`) +
		web.await("/data/links", 200, `"`+p2ID+`":\[{"peer_id":"\w+","path":"lan"},{`) +
		web.await("/data/peer-links?peer="+p2ID, 200, `^{"`+p2ID+`":\[[^\]]+\]}`) +
		web.await("/data/history?peer="+p2ID, 200, p2ID) +
		web.await("/data/groups", 200, `"main","note":"strict, majority of 3".*"can take 1 more failure"`) +
		web.await("/data/tasks", 200, `"greet".*"succeeded"},"facts":"on p2`) +
		web.await("/data/calls", 200, `"counter.add","note":"on hits".*"succeeded"`, `committed"`) +
		web.await("/data/resources?q=floor%3D2", 200, `"printer","note":"on p2","tags":\["floor=2"\]`) +
		web.await("/data/resources?q="+url.QueryEscape("attrs.floor >= 2"), 200, `"printer"`) +
		web.await("/data/resources?q="+url.QueryEscape("attrs. >"), 400) +
		web.await("/data/findings", 200, `"findings":\[\]`) +
		web.await("/readyz/quorum", 200) +
		web.await("/metrics", 200, `members{state="alive"} 3`, `failures_tolerated{group="main"} 1`,
			`{method="put",outcome="ok"} 1\n`, `{method="download",outcome="not_found"} 1\n`,
			`commits_total{group="main",path="unanimous"} [1-9]`, `sync_duration_seconds_count{group="main"} [1-9]`, `quorum_round_trip_seconds{group="main"} `)
	if strings.Contains(shown, secret) || strings.Contains(shown, token) {
		t.Errorf("the dashboard shows a secret:\n%s", shown)
	}
	if table := p1.cli("members").ok(); !strings.Contains(table, `note=\x1b[2J<b>`) {
		t.Errorf("a label is not shown as text: %q", table)
	}
	p1.cli("__complete", "revoke", "p").prints("p1\np2\np3\n:4\n")
	p1.cli("__complete", "get", "x", "--group", "").prints("main\n:4\n")

	checkGrafanaQueries(t, web.await("/metrics", 200))

	p3.Kill()
	web.await("/data/groups", 200, `can take no failure`)
	web.await("/data/events", 200, `"title":"p3",[^}]*"was declared dead"`)
	awaitWatched(client.Dead)
	p2.Kill()
	web.await("/metrics", 200, `group_writable{group="main"} 0`, `group_replicas_up{group="main"} 1`)
	web.await("/readyz/quorum", 503)
	web.await("/readyz", 200)
	web.await("/data/groups", 200, `"main".*"no quorum"`)
	web.await("/data/findings", 200, `^[^\]]*writes are impossible.","advice":"Bring back as many as you can of p[23], p[23]. If [^"]*peer group recover main. on p1.","since"`)
	p1.stop()
}

func TestHealthPasswordAndJSONLogWhileJoining(t *testing.T) {
	t.Parallel()
	const password = "correct-horse"
	n := startNetwork(t, 1)
	founder, newcomer := n.peers[0], n.add()
	token := founder.invite()
	founder.stop()
	newcomer.tryRun("--token", token, "--http", ":0").fails(2, "needs a password")

	config := filepath.Join(n.dir, "peer.yaml")
	save := func(text string) {
		if err := os.WriteFile(config, []byte(text), 0o600); err != nil {
			t.Fatal(err)
		}
	}
	save("log_format: json\nlog_level: debug\nhttp: 127.0.0.1:0\n")
	newcomer.Env = append(newcomer.Env, "PEER_HTTP_PASSWORD="+password)
	newcomer.launch("--token", token, "--config", config)
	web := dashboardOf(t, newcomer)
	owner := dashboard{t, strings.Replace(web.url, "//", "//me:"+password+"@", 1)}
	web.await("/healthz", 200)
	web.await("/readyz", 503, "not joined")
	web.await("/metrics", 401)
	owner.await("/metrics", 200, `kith_ready 0`)
	founder.tryRun("--http", strings.TrimPrefix(web.url, "http://")).fails(1, "choose another --http address")

	founder.start()
	web.await("/readyz", 200)
	owner.await("/metrics", 200, `kith_ready 1`)
	save("log_format: xml\n")
	newcomer.must(func(context.Context) error { return newcomer.Signal(syscall.SIGHUP) })
	eventually(t, func(context.Context) error {
		if !strings.Contains(newcomer.Log(), "choose text or json") {
			return fmt.Errorf("%s has not refused the file", newcomer.Name)
		}
		return nil
	})
	newcomer.stop()
	for line := range strings.Lines(newcomer.Log()) {
		var record struct{ Time, Level, Msg string }
		if json.Unmarshal([]byte(line), &record) != nil || record.Msg == "" || strings.Contains(line, password) || strings.Contains(line, token) {
			t.Errorf("the log has the line %q", line)
		}
	}
}
