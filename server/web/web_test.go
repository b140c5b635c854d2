package web

import (
	"context"
	"encoding/base64"
	"encoding/json"
	"errors"
	"io/fs"
	"net/http"
	"regexp"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"example.com/kith/api"
	"example.com/kith/api/client"
	"example.com/kith/internal/run"
)

var privatePaths = []string{
	"/", "/main.js", "/metrics", "/data/network", "/data/links", "/data/peer-links?peer=x", "/data/history", "/data/groups",
	"/data/tasks", "/data/calls", "/data/resources", "/data/resources?q=attrs.kind+%3D%3D+%22gpu%22", "/data/findings", "/data/traffic",
	"/data/events", "/data/forwards", "/data/schedules", "/data/workers", "/data/locks", "/data/guests", "/data/tasks?q=" + secret,
}

var healthPaths = []string{"/healthz", "/readyz", "/readyz/quorum"}

func TestForeignHostsAndOriginsAreRefused(t *testing.T) {
	s := makeUp(8).serve(t, Access{Hosts: []string{"Kith.Example"}})
	for headers, want := range map[string]int{
		"Accept: */*":                       200,
		"Host: localhost:9000":              200, // through a tunnel
		"Host: [::1]:9000":                  200,
		"Host: KITH.example.":               200,
		"Origin: http://" + s.addr.String(): 200,
		"Origin: https://kith.example":      200, // a proxy that rewrites Host
		"Sec-Fetch-Site: same-origin":       200,

		"Host: other.example":           403,
		"Host: localhost.other.example": 403,
		"Host: 127.0.0.1.other.example": 403,
		"Host: 192.0.2.1":               403,
		"Origin: http://other.example":  403,
		"Origin: http://127.0.0.1:1":    403, // another program on this machine
		"Origin: null":                  403,
		"Sec-Fetch-Site: cross-site":    403, // as from an image
		"Sec-Fetch-Site: same-site":     403,

		"Host: other.example|Origin: http://other.example": 403,
	} {
		for _, path := range slices.Concat(privatePaths, healthPaths) {
			if got, _ := fetch(t, s, "GET "+path, strings.Split(headers, "|")...); got != want {
				t.Errorf("%s with %s: status %d, want %d", path, headers, got, want)
			}
		}
	}
	for path, want := range map[string]int{"/": 200, "/data/find": 403} {
		if got, _ := fetch(t, s, "GET "+path, "Sec-Fetch-Site: cross-site", "Sec-Fetch-Dest: document"); got != want {
			t.Errorf("a link from another site to %s: status %d, want %d", path, got, want)
		}
	}
}

func TestThePasswordGuardsAllButHealth(t *testing.T) {
	s := makeUp(8).serve(t, Access{Password: "pässword: long"})
	as := func(credentials string) string {
		return "Authorization: Basic " + base64.StdEncoding.EncodeToString([]byte(credentials))
	}
	for header, want := range map[string]int{"Accept: */*": 401, as("me:"): 401, as("me:pässword"): 401, as("me:pässword: long"): 200} {
		for _, path := range privatePaths {
			if got, _ := fetch(t, s, "GET "+path, header); got != want {
				t.Errorf("%s with %s: status %d, want %d", path, header, got, want)
			}
		}
	}
	for _, path := range healthPaths {
		if status, body := fetch(t, s, "GET "+path); status != http.StatusOK || body != "ok\n" {
			t.Errorf("%s: %d %q", path, status, body)
		}
	}
}

func TestOnlyLoopbackNeedsNoPassword(t *testing.T) {
	for addr, open := range map[string]bool{
		"127.0.0.1:1": true, "127.9.9.9:1": true, "[::1]:1": true, "localhost:1": true,
		":1": false, "0.0.0.0:1": false, "[::]:1": false, "192.0.2.1:1": false, "localhost.example:1": false,
	} {
		if err := (Access{Addr: addr}).Check(); open != (err == nil) || !open && !errors.Is(err, api.ErrInvalid) {
			t.Errorf("%s without a password: %v", addr, err)
		}
		if err := (Access{Addr: addr, Password: "x"}).Check(); err != nil {
			t.Errorf("%s with a password: %v", addr, err)
		}
	}
}

func TestItOnlyReadsAndShowsNoSecret(t *testing.T) {
	s := makeUp(8).serve(t, Access{})
	for deadline := time.Now().Add(time.Minute); !strings.Contains(panelOf(t, s, "events").text(), "deploy"); time.Sleep(time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatal("the events were not recorded")
		}
	}
	for _, path := range privatePaths {
		if _, body := fetch(t, s, "GET "+path); strings.Contains(body, secret) || strings.Contains(body, base64.StdEncoding.EncodeToString([]byte(secret))) {
			t.Errorf("%s shows a secret: %s", path, body)
		}
		for _, method := range []string{"POST ", "PUT ", "DELETE "} {
			if status, _ := fetch(t, s, method+path); status != http.StatusMethodNotAllowed {
				t.Errorf("%s%s: status %d", method, path, status)
			}
		}
	}
}

func TestAssetsNameNoOtherSite(t *testing.T) {
	names, _ := fs.Glob(assets, "assets/*")
	if len(names) == 0 {
		t.Fatal("there are no assets")
	}
	for _, name := range names {
		text, _ := assets.ReadFile(name)
		for _, address := range regexp.MustCompile(`\w+://[^"' ]+`).FindAllString(string(text), -1) {
			if address != "http://www.w3.org/2000/svg" { // a namespace, which nothing fetches
				t.Errorf("%s names %s", name, address)
			}
		}
	}
}

func TestReadiness(t *testing.T) {
	joining, cutOff := makeUp(8), makeUp(8)
	joining.joining.Store(true)
	cutOff.noQuorum.Store(true)
	for n, want := range map[*madeUp][]int{joining: {200, 503, 503}, cutOff: {200, 200, 503}} {
		s := n.serve(t, Access{})
		for i, path := range healthPaths {
			if got, body := fetch(t, s, "GET "+path); got != want[i] {
				t.Errorf("%s: %d %q, want %d", path, got, body, want[i])
			}
		}
	}
}

func panelOf(t *testing.T, s *Server, path string) (p panel) {
	t.Helper()
	_, body := fetch(t, s, "GET /data/"+path)
	if err := json.Unmarshal([]byte(body), &p); err != nil {
		t.Fatal(body, err)
	}
	return p
}

func (p panel) text() (all string) {
	for _, r := range p.Rows {
		all += r.text()
	}
	return all
}

func TestOpenAndFailedTasksComeFirstAndABatchIsOneRow(t *testing.T) {
	s := makeUp(8).serve(t, Access{})
	p := panelOf(t, s, "tasks")
	var order []string
	for _, r := range p.Rows[:5] {
		order = append(order, r.Note)
	}
	if !slices.Equal(order, []string{"task t299", "batch b", "task t250", "task t260 on hits", "task t100"}) {
		t.Errorf("the order is %q", order)
	}
	if len(p.Rows) != maxRows || p.Total != 201 || p.Matched != 201 || p.Counts["succeeded"] != 296 {
		t.Errorf("%d rows of %d and %d, and %v", len(p.Rows), p.Matched, p.Total, p.Counts)
	}
	if batch := p.Rows[1]; batch.Status != (mark{bad, "1 failed of 100"}) || len(batch.Parts) != 1 || batch.Parts[0].Note != "task b-008" {
		t.Errorf("the batch is %+v", batch)
	}
	if facts := p.Rows[4].Facts; facts != "on lab-002, waited 10 s, took 2 s" {
		t.Errorf("the facts are %q", facts)
	}
	for typed, want := range map[string]int{"T298": 1, "render+b-008": 1, "b-009": 0, "failed+exit": 2} {
		if found := panelOf(t, s, "tasks?q="+typed); found.Matched != want || len(found.Rows) != want {
			t.Errorf("%s finds %+v", typed, found)
		}
	}
}

func TestASlowViewHoldsUpNoVisitor(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		workers, _ := run.NewGroup()
		defer workers.Close()
		asked := 0
		get := prompt(workers, func() (int, error) {
			time.Sleep(5 * time.Second)
			asked++
			return asked, nil
		})
		for _, step := range []struct {
			pause time.Duration
			want  int
		}{{0, 0}, {time.Second, 0}, {5 * time.Second, 1}, {5 * time.Second, 2}, {time.Minute, 0}} {
			time.Sleep(step.pause)
			began := time.Now()
			if got, err := get(); got != step.want || (err == nil) != (got > 0) || time.Since(began) > promptness {
				t.Fatalf("%+v: got %d, %v after %v", step, got, err, time.Since(began))
			}
		}
	})
}

func TestTrafficIsWhatEndedInTheInterval(t *testing.T) {
	before := tally{failed: 5, spent: time.Hour}
	before.byDuration[9] = 1000
	after := before
	after.byDuration[1], after.byDuration[5], after.failed, after.spent = 98, 2, 15, time.Hour+200*time.Millisecond
	if got := after.since(before, 5*time.Second); got != (trafficSample{Rate: 20, Failed: 2, Mean: 2, Slow: 25}) {
		t.Errorf("got %+v", got)
	}
}

func TestVisitorsShareAnswersAndSlowOnesRest(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		asked, takes := 0, time.Duration(0)
		show := cached(t.Context(), time.Second, func(context.Context) (int, error) {
			asked++
			time.Sleep(takes)
			return asked, nil
		})
		for _, step := range []struct {
			pause, takes time.Duration
			want         int
		}{{0, 0, 1}, {time.Second / 2, 0, 1}, {time.Second, time.Second, 2}, {3 * time.Second, 0, 2}, {time.Second, 0, 3}} {
			time.Sleep(step.pause)
			takes = step.takes
			if got, _ := show(); got != step.want {
				t.Fatalf("%+v: got answer %v", step, got)
			}
		}
	})
}

func TestTheJournalIsBounded(t *testing.T) {
	var j journal
	stays := client.Member{ID: "stays", State: client.Alive, ARP: client.ARP{Availability: 0.25, Reliability: 1, Performance: 0.5}}
	for range 2 * maxEvents {
		j.sample([]client.Member{stays, {ID: "forgotten"}})
		j.note(client.Event{Member: &stays})
	}
	stays.State = client.Dead
	j.sample([]client.Member{stays})
	j.note(client.Event{Member: &stays})
	past := j.samples["stays"]
	if len(j.samples) != 1 || len(past) != 3*maxSamples || !slices.Equal(past[len(past)-6:], []byte{25, 100, 50, absent, absent, absent}) {
		t.Errorf("the samples are %v", j.samples)
	}
	if len(j.events) != maxEvents || j.events[maxEvents-1].state != client.Dead || !j.dropped {
		t.Errorf("the events are %v", j.events)
	}
}
