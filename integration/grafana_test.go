package integration

import (
	"encoding/json"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"testing"
)

// checkGrafanaQueries requires every query of the Grafana dashboard to name only metrics that
// a peer has served, and, if promtool is installed, to have a result on them.
func checkGrafanaQueries(t *testing.T, scraped string) {
	var dashboard struct {
		Panels []struct{ Targets []struct{ Expr string } }
	}
	text, err := os.ReadFile("../configs/grafana/kith.json")
	noErrors(t, err, json.Unmarshal(text, &dashboard))

	series := []map[string]string{{"series": `up{job="kith",instance="p1"}`, "values": "1x10"}}
	for _, sample := range regexp.MustCompile(`(?m)^(\w+)(?:\{(.*)\})? (\S+)$`).FindAllStringSubmatch(scraped, -1) {
		values := fmt.Sprintf("%s+%[1]sx10", sample[3])
		series = append(series, map[string]string{"series": fmt.Sprintf(`%s{job="kith",instance="p1",%s}`, sample[1], sample[2]), "values": values})
	}
	var checks []map[string]any
	variables := strings.NewReplacer("$job", "kith", "$instance", ".*", "$__rate_interval", "5m")
	for _, panel := range dashboard.Panels {
		for _, target := range panel.Targets {
			for _, name := range regexp.MustCompile(`kith_\w+`).FindAllString(target.Expr, -1) {
				if !regexp.MustCompile(`(?m)^` + name + `\b`).MatchString(scraped) {
					t.Errorf("a panel uses %s, which is no metric", name)
				}
			}
			checks = append(checks, map[string]any{
				"expr": "count(" + variables.Replace(target.Expr) + ") > bool 0", "eval_time": "10m", "exp_samples": []any{map[string]any{"labels": "{}", "value": 1}},
			})
		}
	}
	if _, err := exec.LookPath("promtool"); len(checks) == 0 {
		t.Fatal("the dashboard has no queries")
	} else if err != nil {
		t.Log("without promtool, only the names in the queries are checked")
		return
	}
	file := filepath.Join(t.TempDir(), "queries.yaml")
	text, err = json.Marshal(map[string]any{"tests": []any{map[string]any{"interval": "1m", "input_series": series, "promql_expr_test": checks}}})
	noErrors(t, err, os.WriteFile(file, text, 0o600))
	if out, err := exec.CommandContext(t.Context(), "promtool", "test", "rules", file).CombinedOutput(); err != nil {
		t.Errorf("promtool: %v\n%s", err, out)
	}
}
