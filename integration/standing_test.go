package integration

import (
	"context"
	"fmt"
	"net"
	"net/http"
	"net/http/httptest"
	"net/url"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"example.com/kith/api/client"
	"example.com/kith/internal/peerproc"
)

func (p *node) awaitStanding(name string, wanted func(client.StandingTask) bool) (s client.StandingTask) {
	p.t.Helper()
	eventually(p.t, func(ctx context.Context) error {
		found, err := p.Client.StandingTasks(ctx, name)
		if err != nil {
			return err
		}
		if s = found[0]; !wanted(s) {
			return fmt.Errorf("%s is %+v", name, s)
		}
		return nil
	})
	return s
}

// workersOf names the peers on which a standing task runs.
func workersOf(s client.StandingTask) (workers []string) {
	for _, t := range s.Open {
		workers = append(workers, t.Workers...)
	}
	slices.Sort(workers)
	return workers
}

func runsOn(workers ...string) func(client.StandingTask) bool {
	return func(s client.StandingTask) bool { return slices.Equal(workersOf(s), workers) }
}

func TestEachTickStartsOnceWhoeverDies(t *testing.T) {
	t.Parallel()
	w := startWorkshop(t, 3)
	p, creator := w.peers[0], w.peers[2]
	schedule := func(name, task string, args ...string) result {
		return creator.cli(append([]string{"task", "schedule", name, task, "--where", `peer_name != "p3"`}, args...)...)
	}
	schedule("bad", "greet", "--cron", "61 * * * *").fails(2, "no schedule")
	schedule("bad", "greet", "--cron", "@daily", "--time-zone", "Berlin").fails(2, "no time zone")
	schedule("bad", "unlisted", "--cron", "@daily").fails(3, "no live peer lists")
	p.cli("task", "stop", "bad").fails(3, "no schedule or kept task")

	ticks := filepath.Join(w.dir, "ticks")
	schedule("often", "sh", "--cron", "* * * * * *", "--", `echo $PEER_TASK_ID | tee -a "$0"`, ticks).ok()
	schedule("long", "job", "--cron", "@every 1s", "--", "long").ok()
	creator.cli("task", "keep", "long", "job").fails(4, "is a schedule")
	before := p.awaitStanding("often", func(s client.StandingTask) bool { return s.Started >= 2 })
	creator.Kill()
	p.awaitStanding("often", func(s client.StandingTask) bool { return s.Started >= before.Started+3 })

	long := p.awaitStanding("long", func(s client.StandingTask) bool { return s.Skipped > 0 && len(workersOf(s)) > 0 })
	if stopped := p.cli("task", "stop", "long").ok(); long.Started != 1 || !strings.Contains(stopped, long.LastTask) {
		t.Errorf("a tick that runs on did not hold back the next, or was not left running: %+v\n%s", long, stopped)
	}
	w.write("long", "")
	p.awaitTask(long.LastTask, func(t client.Task) bool { return t.State == client.TaskSucceeded })

	last := decode[client.StandingTask](p.cli("task", "status", "often", "--json"))
	if seconds := last.Next.Unix() - last.Since.Unix() - 1; int64(last.Started+last.Skipped+last.Missed) != seconds {
		t.Errorf("%d ticks have passed, but: %+v", seconds, last)
	}
	p.cli("task", "stop", "often").ok()
	var made []client.Task
	eventually(t, func(ctx context.Context) (err error) {
		made, err = p.Client.Tasks(ctx, "")
		if i := slices.IndexFunc(made, func(t client.Task) bool { return t.Ended.IsZero() }); i >= 0 {
			return fmt.Errorf("a task is open: %+v", made[i])
		}
		return err
	})
	seconds, ran := map[int64]bool{}, fileText(ticks)
	for _, task := range slices.DeleteFunc(made, func(t client.Task) bool { return t.Standing != "often" }) {
		if seconds[task.Submitted.Unix()] || task.State == client.TaskSucceeded && task.Runs == 1 && strings.Count(ran, task.ID) != 1 {
			t.Errorf("a tick started twice: %+v\n%s", task, ran)
		}
		seconds[task.Submitted.Unix()] = true
	}
	if uint64(len(seconds)) < last.Started {
		t.Errorf("it counted %d tasks, and made %d", last.Started, len(seconds))
	}
	p.cli("task", "standing", "--json").prints("[]\n")
}

// The test listens in place of the task "web", so that each peer of one machine has a port of its own.
const keptSettings = `
task_slots: 4
proxy: 127.0.0.1:0
tasks:
  web: {command: [/bin/sh, -c, 'seq 1500000; exec sleep 600'], port: %d, allow: [p1, p2, p3]}
  crash: {command: [/bin/sh, -c, 'echo no licence; exit 3']}
`

func TestAKeptServiceFollowsItsCopy(t *testing.T) {
	t.Parallel()
	n := newNetwork(t)
	for i := range 3 {
		p := n.add()
		server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { fmt.Fprint(w, p.Name) }))
		t.Cleanup(server.Close)
		config := writeConfig(t, fmt.Sprintf(keptSettings, server.Listener.Addr().(*net.TCPAddr).Port))
		if i == 0 {
			p.cli("init").ok()
			p.start("--config", config, "--http", "127.0.0.1:0")
		} else {
			p.start("--config", config, "--token", n.peers[0].invite())
		}
	}
	n.awaitReplicas(3)
	eventually(t, n.whole)
	user := n.peers[0]
	proxy := &http.Transport{Proxy: http.ProxyURL(&url.URL{Scheme: "http", Host: user.proxyAddr()}), DisableKeepAlives: true}
	served := func(status int, by string) {
		t.Helper()
		eventually(t, func(ctx context.Context) error {
			req, _ := http.NewRequestWithContext(ctx, http.MethodGet, "http://wiki.kith/", nil)
			res, err := proxy.RoundTrip(req)
			if err != nil {
				return err
			}
			defer res.Body.Close()
			var got string
			if _, _ = fmt.Fscan(res.Body, &got); res.StatusCode != status || by != "" && got != by {
				return fmt.Errorf("the proxy gave %d %s", res.StatusCode, got)
			}
			return nil
		})
	}

	user.cli("task", "keep", "broken", "crash").ok()
	keep := []string{"task", "keep", "wiki", "web", "--where", `peer_name != "p1"`}
	user.cli(append(keep, "--copies", "2")...).ok()
	user.awaitStanding("wiki", runsOn("p2", "p3"))
	first := decode[client.StandingTask](user.cli(append(keep, "--json")...))
	host := workshop{network: n}.named(workersOf(first)[0])
	served(http.StatusOK, host.Name)
	if listed := host.cli("resource", "list").ok(); !strings.Contains(listed, "(3 allowed)") {
		t.Errorf("the service is open to more than its task is:\n%s", listed)
	}
	eventually(t, func(context.Context) error {
		if out := user.cli("task", "logs", "wiki").stdout; len(out) != 64<<10 || !strings.HasSuffix(out, "\n1500000\n") {
			return fmt.Errorf("the tail has %d bytes", len(out))
		}
		return nil
	})

	host.cli(keep...).ok() // it now drives the kept task too
	host.Kill()
	other := n.except(user, host)[0]
	served(http.StatusOK, other.Name)
	user.cli("task", "cancel", first.Open[0].ID).ok()
	second := user.awaitStanding("wiki", func(s client.StandingTask) bool { return runsOn(other.Name)(s) && s.Open[0].ID != first.Open[0].ID })
	served(http.StatusOK, other.Name)

	user.awaitStanding("broken", func(s client.StandingTask) bool { return s.Failed >= 2 && strings.Contains(s.LastError, "code 3") })
	dashboardOf(t, user).await("/metrics", http.StatusOK, `kith_kept_copies{name="broken"} 1`, `kith_standing_tasks_failed_total{name="broken"} [1-9]`)
	user.cli("task", "schedule", "nightly", "crash", "--cron", "@every 1s").ok()
	user.awaitStanding("nightly", func(s client.StandingTask) bool { return !s.FailingSince.IsZero() })
	eventually(t, func(context.Context) error {
		if r := user.cli("doctor", "--check"); r.code != 1 || !strings.Contains(r.stdout, "schedule nightly failed") || !strings.Contains(r.stdout, "kept task broken ends") {
			return fmt.Errorf("doctor exits with %d, and says %s", r.code, r.stdout)
		}
		return nil
	})
	user.cli("task", "stop", "wiki").ok()
	user.awaitTask(second.Open[0].ID, func(t client.Task) bool { return t.State == client.TaskCancelled })
	served(http.StatusBadGateway, "")
}

func TestStandingTasksUnderGrantsAndInBackups(t *testing.T) {
	t.Parallel()
	n := newNetwork(t)
	p := n.add()
	port, err := peerproc.FreePort()
	noErrors(t, err)
	address := fmt.Sprint("127.0.0.1:", port)
	p.cli("init").ok()
	p.start("--api", address, "--config", writeConfig(t, "task_slots: 4\ntasks:\n  wait: {command: [/bin/sleep, 600]}\n  greet: {command: [/bin/echo]}\n"))
	token := strings.TrimSpace(p.cli("token", "create", "ci", "--allow", "task:wait").ok())
	bearing := func(args ...string) result {
		return invocation{args: append([]string{"task"}, args...), env: []string{"PEER_API=" + address, "PEER_API_TOKEN=" + token}}.run(t)
	}
	p.cli("task", "keep", "ours", "wait").ok()
	p.cli("task", "schedule", "nightly", "greet", "--cron", "0 3 29 2 *", "--time-zone", "Asia/Tokyo").ok()
	bearing("schedule", "theirs", "greet", "--cron", "@daily").fails(1, "task:greet")
	bearing("keep", "ours", "wait").fails(1, "another has the name")
	bearing("stop", "ours").fails(3)
	if out := bearing("keep", "theirs", "wait").ok(); !strings.Contains(out, "not published") {
		t.Errorf("without service:theirs: %s", out)
	}
	if own := decode[[]client.StandingTask](bearing("standing", "--json")); len(own) != 1 || own[0].Name != "theirs" {
		t.Errorf("a token sees %+v", own)
	}
	guest := n.addGuest("task:wait")
	guest.cli("task", "keep", "visiting", "wait").ok()
	copies := []client.StandingTask{p.awaitStanding("theirs", runsOn("p1")), p.awaitStanding("visiting", runsOn("p1"))}

	file := filepath.Join(n.dir, "main.kith")
	p.cli("backup", file).ok()
	p.cli("token", "revoke", "ci").ok()
	p.cli("access", "set", guest.Name, "--allow", "task:greet").ok()
	for _, s := range copies {
		p.awaitTask(s.LastTask, func(t client.Task) bool { return t.State == client.TaskCancelled })
	}

	ours := p.awaitStanding("ours", runsOn("p1"))
	p.cli("task", "stop", "nightly").ok()
	p.cli("restore", file, "--force").ok()
	p.awaitStanding("ours", func(s client.StandingTask) bool { return runsOn("p1")(s) && s.LastTask != ours.LastTask })
	p.awaitStanding("nightly", func(s client.StandingTask) bool { return s.Next.UTC().Format("01-02 15") == "02-28 18" })
	eventually(t, func(ctx context.Context) error {
		if all, err := p.Client.StandingTasks(ctx, ""); len(all) != 2 {
			return fmt.Errorf("a restore brought back those whose grants had ended: %+v, %w", all, err)
		}
		return nil
	})
}
