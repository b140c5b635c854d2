package integration

import (
	"bufio"
	"context"
	"os"
	"regexp"
	"strings"
	"testing"

	"example.com/kith/internal/peerproc"
)

// checkNothingLeft looks for files in dir, and for processes that name it.
func checkNothingLeft(t *testing.T, dir string) {
	t.Helper()
	if files, err := os.ReadDir(dir); err != nil || len(files) > 0 {
		t.Errorf("the demo left %v (%v)", files, err)
	}
	processes, _ := os.ReadDir("/proc") // only Linux has it
	for _, process := range processes {
		if line, _ := os.ReadFile("/proc/" + process.Name() + "/cmdline"); strings.Contains(string(line), dir) {
			t.Errorf("the demo left a process: %q", line)
		}
	}
}

func TestDemoOnce(t *testing.T) {
	t.Parallel()
	dir := t.TempDir()
	out := invocation{args: []string{"demo", "--once"}, env: []string{"TMPDIR=" + dir}}.run(t).ok()
	story := regexp.MustCompile(`(?s)founded(.*joined){4}.*AVAIL(.*alive){5}.*printer +elm.*hits = 3 .*kill -9.*hits = 7 .*dead.*alive.*hits = 8 `)
	if !story.MatchString(out) {
		t.Errorf("the demo printed:\n%s", out)
	}
	checkNothingLeft(t, dir)
}

func TestDemoStaysUpUntilInterrupted(t *testing.T) {
	t.Parallel()
	path, dir := binary(t), t.TempDir()
	ctx, cancel := context.WithTimeout(t.Context(), 2*patience)
	defer cancel()
	demo := peerproc.Command(ctx, path, "demo", "--peers", "3")
	demo.Env, demo.Stderr = append(demo.Env, "TMPDIR="+dir), t.Output()
	out, err := demo.StdoutPipe()
	if err != nil {
		t.Fatal(err)
	}
	if err := demo.Start(); err != nil {
		t.Fatal(err)
	}

	var suggestions []string
	for lines := bufio.NewScanner(out); lines.Scan() && !strings.HasPrefix(lines.Text(), "Ctrl-C"); {
		if len(suggestions) > 0 || strings.HasPrefix(lines.Text(), "  export ") {
			suggestions = append(suggestions, lines.Text())
		}
	}
	shown, err := peerproc.Command(ctx, "sh", "-ec", strings.Join(suggestions, "\n")).CombinedOutput()
	if err != nil || !strings.HasSuffix(string(shown), "hello, kith") {
		t.Errorf("the suggested commands %q ended with %v:\n%s", suggestions, err, shown)
	}

	if err := demo.Process.Signal(os.Interrupt); err != nil {
		t.Error(err)
	}
	if err := demo.Wait(); err != nil {
		t.Errorf("the demo ended with %v", err)
	}
	checkNothingLeft(t, dir)
}
