//go:build unix

package integration

import (
	"context"
	"fmt"
	"net"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"syscall"
	"testing"
	"time"

	"example.com/kith/internal/peerproc"
)

var (
	shellBlock = regexp.MustCompile("(?ms)^```sh\n(.*?)^```$")
	printsNote = regexp.MustCompile(`(?m)^(.+?) +# prints (.+)$`)
	exitsNote  = regexp.MustCompile(`(?m)^(.+?) +# exits with (\d+)$`)
)

// guideScript joins the shell blocks of a page in docs/guides, and turns the comments
// "prints TEXT" and "exits with CODE" into checks. It skips the test unless the programs are installed.
func guideScript(t *testing.T, name string, programs ...string) string {
	for _, program := range append(programs, "bash") {
		if _, err := exec.LookPath(program); err != nil {
			t.Skipf("the guide needs %s", program)
		}
	}
	page, err := os.ReadFile(filepath.Join("../docs/guides", name))
	noErrors(t, err)
	var blocks strings.Builder
	for _, block := range shellBlock.FindAllStringSubmatch(string(page), -1) {
		blocks.WriteString(block[1])
	}
	script := printsNote.ReplaceAllString(blocks.String(), `printed=$$($1); test "$$printed" = '$2'`)
	return exitsNote.ReplaceAllString(script, `code=0; $1 || code=$$?; test $$code = $2`)
}

const readersPage = "the front page of the reader's web server"

// withPorts puts free ports in place of a guide's. On 8080 the reader has a web server.
func withPorts(t *testing.T, script string, ports ...string) string {
	var pairs []string
	for _, port := range ports {
		if port == "8080" {
			server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { fmt.Fprintln(w, readersPage) }))
			t.Cleanup(server.Close)
			pairs = append(pairs, port, fmt.Sprint(server.Listener.Addr().(*net.TCPAddr).Port))
			continue
		}
		free, err := peerproc.FreePort()
		noErrors(t, err)
		pairs = append(pairs, port, fmt.Sprint(free))
	}
	return strings.NewReplacer(pairs...).Replace(script)
}

func wantPrinted(t *testing.T, printed string, patterns ...string) {
	t.Helper()
	for _, pattern := range patterns {
		if !t.Failed() && !regexp.MustCompile(pattern).MatchString(printed) {
			t.Errorf("the guide did not print %q:\n%s", pattern, printed)
		}
	}
}

func TestGettingStartedGuide(t *testing.T) {
	t.Parallel()
	wantPrinted(t, runGuide(t, withPorts(t, guideScript(t, "getting-started.md", "curl"), "8080", "8081")), readersPage)
}

func TestGuideToAMachineAtHome(t *testing.T) {
	t.Parallel()
	printed := runGuide(t, withPorts(t, guideScript(t, "home.md", "curl"), "8080", "8081", "1080"))
	wantPrinted(t, printed, "(?s)"+readersPage+".*peer reload.*"+readersPage, `printer +192\.168`)
}

func TestGuideToACIRunner(t *testing.T) {
	t.Parallel()
	wantPrinted(t, runGuide(t, guideScript(t, "ci-runner.md")), "job-17 .*ephemeral guest")
}

func TestGuideToASweep(t *testing.T) {
	t.Parallel()
	wantPrinted(t, runGuide(t, guideScript(t, "sweep.md")), `(?m)^trained with 0\.3 on gpu[12], GPU [01]$`)
}

func TestGuideToABadDay(t *testing.T) {
	t.Parallel()
	// A tick in mid-test would replace the backup that the guide restores.
	script := strings.Replace(guideScript(t, "bad-day.md"), "'30 2 ", fmt.Sprintf("'30 %d ", (time.Now().UTC().Hour()+12)%24), 1)
	wantPrinted(t, runGuide(t, withPorts(t, script, "4780")), "Saved the group main", "Recovered the group main")
}

// TestInternetKubernetes has real API servers.
func TestGuideToKubernetes(t *testing.T) {
	t.Parallel()
	printed := runGuide(t, withPorts(t, guideScript(t, "kubernetes.md", "curl"), "23791", "23792", "23793"))
	wantPrinted(t, printed, `(?s)v3/kv/range.*"value": ?"aGVsbG8="`, "Saved the group etcd")
}

// runGuide runs a script, waits for the peers that it has started, and returns all that they printed.
func runGuide(t *testing.T, script string) string {
	dir, installed := t.TempDir(), filepath.Dir(binary(t)) // building it is no part of the guide's time
	// A file, because background commands would hold a pipe open.
	transcript, err := os.Create(filepath.Join(dir, "transcript.log"))
	if err != nil {
		t.Fatal(err)
	}
	defer transcript.Close()
	ctx, cancel := context.WithTimeout(t.Context(), 3*patience)
	defer cancel()
	shell := peerproc.Command(ctx, "bash", "-euxc", script+"wait")
	shell.Dir, shell.Stdout, shell.Stderr = dir, transcript, transcript
	shell.Env = append(shell.Env, "PATH="+installed+":"+os.Getenv("PATH"), "no_proxy=127.0.0.1", "GORACE=atexit_sleep_ms=0")
	shell.SysProcAttr = &syscall.SysProcAttr{Setpgid: true}
	if err := shell.Start(); err != nil {
		t.Fatal(err)
	}
	if err := shell.Wait(); err != nil {
		_ = syscall.Kill(-shell.Process.Pid, syscall.SIGKILL) // the peers that it left running, if any
		t.Errorf("the guide's commands ended with: %v", err)
	}

	if t.Failed() {
		logs, _ := filepath.Glob(filepath.Join(dir, "*.log"))
		for _, path := range logs {
			text, _ := os.ReadFile(path)
			t.Logf("%s:\n%s", filepath.Base(path), text)
		}
	}
	printed, _ := os.ReadFile(transcript.Name())
	return string(printed)
}
