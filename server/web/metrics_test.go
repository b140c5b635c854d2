package web

import (
	"context"
	"errors"
	"os"
	"os/exec"
	"regexp"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"connectrpc.com/connect/v2"

	"example.com/kith/api"
	"example.com/kith/api/kith/v1/kithv1connect"
)

var putSpec = connect.Spec{Procedure: kithv1connect.ObjectServicePutProcedure}

func TestMetrics(t *testing.T) {
	s := makeUp(500).serve(t, Access{})
	synctest.Test(t, func(t *testing.T) {
		for took, err := range map[time.Duration]error{
			time.Millisecond: nil, 2 * time.Millisecond: nil, 997 * time.Millisecond: errors.New("odd"), 9 * time.Second: api.Errorf(api.ErrUnknown, "late"),
		} {
			handler := s.cfg.Meter.Intercept(func(context.Context, connect.Spec, connect.ServerStream) error {
				time.Sleep(took)
				return err
			})
			_ = handler(t.Context(), putSpec, nil)
			_ = handler(t.Context(), connect.Spec{Procedure: "/made/up"}, nil)
		}
	})
	_, text := fetch(t, s, "GET /metrics")
	for _, want := range []string{
		`kith_requests_total{method="put",outcome="ok"} 2`,
		`kith_requests_total{method="put",outcome="unknown"} 1`,
		`kith_requests_total{method="put",outcome="error"} 1`,
		`kith_request_duration_seconds_bucket{method="put",le="0.001"} 1`,
		`kith_request_duration_seconds_bucket{method="put",le="5"} 3`,
		`kith_request_duration_seconds_count{method="put"} 4`,
		`kith_request_duration_seconds_sum{method="put"} 10`,
		`kith_members{state="dead"} 13`,
		`kith_group_failures_tolerated{group="main"} 1`,
		`kith_group_commits_total{group="main",path="vouched"} 7`,
		`kith_group_aborts_total{cause="locked",group="main"} 2`,
		`kith_group_quorum_round_trip_seconds{group="main"} 0.02`,
		`kith_group_sync_duration_seconds_bucket{group="main",le="0.0025"} 4`,
		`kith_group_sync_duration_seconds_count{group="main"} 9`,
		`kith_resources_failing 1`,
	} {
		if !strings.Contains(text, "\n"+want+"\n") {
			t.Errorf("the metrics lack %s", want)
		}
	}
	_, small := fetch(t, makeUp(8).serve(t, Access{}), "GET /metrics")
	if many, few := strings.Count(text, "\nkith_"), strings.Count(small, "\nkith_"); many != few {
		t.Errorf("500 peers make %d series, and 8 make %d", many, few)
	}
}

func TestAlertsAndTheManualMatchTheMetrics(t *testing.T) {
	_, text := fetch(t, makeUp(8).serve(t, Access{}), "GET /metrics")
	rules, err1 := os.ReadFile("../../configs/prometheus/alerts.yaml")
	manual, err2 := os.ReadFile("../../docs/reference/dashboard.md")
	if err := errors.Join(err1, err2); err != nil {
		t.Fatal(err)
	}
	for _, name := range regexp.MustCompile(`kith_\w+`).FindAllString(string(rules), -1) {
		if !strings.Contains(text, "# TYPE "+name+" ") {
			t.Errorf("an alert uses %s, which is no metric", name)
		}
	}
	for _, match := range regexp.MustCompile(`# TYPE (kith_\w+)`).FindAllStringSubmatch(text, -1) {
		if !strings.Contains(string(manual), "`"+match[1]+"`") {
			t.Errorf("docs/reference/dashboard.md does not list %s", match[1])
		}
	}
}

func TestPromtoolAcceptsMetricsAndAlerts(t *testing.T) {
	if _, err := exec.LookPath("promtool"); err != nil {
		t.Skip("promtool is not installed; Debian has it in the package prometheus")
	}
	_, text := fetch(t, makeUp(8).serve(t, Access{}), "GET /metrics")
	for _, args := range []string{"check metrics", "check rules ../../configs/prometheus/alerts.yaml", "test rules testdata/alerts_test.yaml"} {
		promtool := exec.CommandContext(t.Context(), "promtool", strings.Fields(args)...)
		promtool.Stdin = strings.NewReader(text)
		if out, err := promtool.CombinedOutput(); err != nil {
			t.Errorf("promtool %s: %v\n%s", args, err, out)
		}
	}
}

func BenchmarkMeter(b *testing.B) {
	handler := NewMeter().Intercept(func(context.Context, connect.Spec, connect.ServerStream) error { return nil })
	b.ReportAllocs()
	for b.Loop() {
		_ = handler(b.Context(), putSpec, nil)
	}
}
