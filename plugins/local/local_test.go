package local

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"slices"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"example.com/kith/api"
	"example.com/kith/api/client"
	"example.com/kith/discovery"
	"example.com/kith/overlay/fleet"
)

type probeFunc func(context.Context) (Report, error)

func (f probeFunc) Probe(ctx context.Context) (Report, error) { return f(ctx) }

type handlerFunc func(context.Context, client.Event) error

func (f handlerFunc) HandleEvent(ctx context.Context, e client.Event) error { return f(ctx, e) }

// newHost also returns what is published now.
func newHost(t *testing.T) (*Host, func() string) {
	var mu sync.Mutex
	var published []string
	h := New(Config{Responders: &fleet.Responders{}, Logger: slog.New(slog.DiscardHandler), Publish: func(_ string, specs []discovery.Spec) error {
		mu.Lock()
		defer mu.Unlock()
		published = nil
		for _, spec := range specs {
			published = append(published, fmt.Sprint(spec.Name, " ", spec.Attrs))
		}
		return nil
	}})
	t.Cleanup(func() { h.Close() })
	return h, func() string {
		synctest.Wait()
		mu.Lock()
		defer mu.Unlock()
		return strings.Join(published, ", ")
	}
}

func status(h *Host) string {
	synctest.Wait()
	p := h.Statuses()[0]
	return fmt.Sprintf("%d of %d failed: %s", p.Failures, p.Runs, p.Error)
}

func TestAReportOutlivesTwoFailuresButNotThree(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		h, published := newHost(t)
		runs := 0
		remove, err := h.AddProbe("ups", probeFunc(func(ctx context.Context) (Report, error) {
			runs++
			switch runs {
			case 2:
				return Report{}, errors.New("no answer")
			case 3:
				panic("oops")
			case 4:
				<-ctx.Done()
				return Report{}, ctx.Err()
			}
			return Report{Metrics: map[string]float64{"runs": float64(runs)}, Resources: []Resource{{Name: "outlet"}}}, nil
		}), Options{Interval: time.Minute})
		if err != nil {
			t.Fatal(err)
		}
		const first = "ups map[runs:1], outlet map[]"
		time.Sleep(30 * time.Second)
		for _, want := range [][2]string{
			{first, "0 of 1 failed: "},
			{first, "1 of 2 failed: no answer"},
			{first, "2 of 3 failed: it crashed: oops"},
			{"", "3 of 4 failed: it was stopped: it ran for longer than its limit of 10s"},
			{"ups map[runs:5], outlet map[]", "3 of 5 failed: "},
		} {
			if got := [2]string{published(), status(h)}; got != want {
				t.Errorf("got %q, want %q", got, want)
			}
			time.Sleep(time.Minute)
		}
		if _, err := h.AddProbe("ups", Executable{}, Options{}); !errors.Is(err, api.ErrCondition) {
			t.Errorf("a second of that name gave %v", err)
		}
		remove()
		if published() != "" {
			t.Errorf("a removed probe left %s", published())
		}
	})
}

func broadcast(name string) client.Event {
	return client.Event{Kind: client.BroadcastEvent, Broadcast: &client.Broadcast{Name: name}}
}

func TestASlowHandlerHoldsUpNobody(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		h, _ := newHost(t)
		var got, want []string
		proceed := make(chan struct{})
		remove, err := h.AddHandler("slow", handlerFunc(func(_ context.Context, e client.Event) error {
			<-proceed
			got = append(got, e.Broadcast.Name)
			return nil
		}), Options{})
		if err != nil {
			t.Fatal(err)
		}
		for i := range 1 + maxBacklog + 5 {
			want = append(want, fmt.Sprint(i))
			h.Notify(broadcast(want[i]))
			synctest.Wait()
		}
		if s := status(h); !strings.HasPrefix(s, "5 of 0 failed: it is more than 1,024 events behind") {
			t.Error(s)
		}
		close(proceed)
		synctest.Wait()
		remove()
		if !slices.Equal(got, want[:1+maxBacklog]) {
			t.Errorf("it got %d events: %v", len(got), got)
		}
	})
}

func TestEventFilters(t *testing.T) {
	events := []client.Event{
		{Kind: client.MemberEvent, Member: &client.Member{State: client.Alive}},
		{Kind: client.MemberEvent, Member: &client.Member{State: client.Dead}},
		broadcast("dead"), broadcast("a:b"),
	}
	for filter, want := range map[string]string{"": "0123", "member": "01", "member:dead": "1", "broadcast": "23", "member:alive broadcast:a:b": "03"} {
		got := ""
		for i, e := range events {
			if matches(strings.Fields(filter), e) {
				got += fmt.Sprint(i)
			}
		}
		if err := checkFilter(strings.Fields(filter)); got != want || err != nil {
			t.Errorf("%q: got %s, %v; want %s", filter, got, err, want)
		}
	}
	for _, bad := range []string{"", "dead", "member:gone", "broadcast:"} {
		if checkFilter([]string{bad}) == nil {
			t.Errorf("%q is accepted", bad)
		}
	}
}

func TestReports(t *testing.T) {
	for output, want := range map[string]string{
		"{}":                                     "{map[] []}",
		"\uFEFF{\"metrics\": {\"t\": 21.5}}\r\n": "{map[t:21.5] []}",
		`{"resources": [{"name": "x", "port": 80, "attrs": {"n": 12345678901234567890, "b": true, "s": "é"}}]}`: "{map[] [{x map[b:true n:12345678901234567890 s:é] 80}]}",
		"":                              `it printed ""`,
		"null":                          `it printed "null"`,
		`{"metric": {}}`:                `unknown field "metric"`,
		`{"metrics": {"t": "hot"}}`:     "metrics holds a value of the wrong type (string)",
		"\xff\xfe{\x00}\x00":            "{map[] []} <nil>",
		`{"metrics": {"t": null}}`:      `"t" is null`,
		`{"metrics": {"t": 1, "t": 2}}`: `"t" is given twice`,
		"{\"resources\": [{\"name\": \"zo\xeb\"}]}": "not UTF-8",
		`{} {}`:                "follows the JSON",
		`{"metrics": {"t": }}`: "invalid character",
		`{"resources": [{"name": "x", "attrs": {"a": []}}]}`: `the attribute "a" is not`,
	} {
		report, err := parseReport([]byte(output))
		if got := fmt.Sprint(report, err); !strings.Contains(got, want) {
			t.Errorf("%q: got %s, want %s", output, got, want)
		}
	}
}
