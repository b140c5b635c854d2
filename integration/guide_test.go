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

	"example.com/kith/internal/peerproc"
)

var (
	shellBlock = regexp.MustCompile("(?ms)^```sh\n(.*?)^```$")
	printsNote = regexp.MustCompile(`(?m)^(.+?) +# prints (.+)$`)
	exitsNote  = regexp.MustCompile(`(?m)^(.+?) +# exits with (\d+)$`)
)

// guideScript joins a page's shell blocks, and turns the comments "prints TEXT"
// and "exits with CODE" into checks.
func guideScript(page string) string {
	var blocks strings.Builder
	for _, block := range shellBlock.FindAllStringSubmatch(page, -1) {
		blocks.WriteString(block[1])
	}
	script := printsNote.ReplaceAllString(blocks.String(), `printed=$$($1); test "$$printed" = '$2'`)
	return exitsNote.ReplaceAllString(script, `code=0; $1 || code=$$?; test $$code = $2`)
}

func TestGettingStartedGuide(t *testing.T) {
	t.Parallel()
	for _, program := range []string{"bash", "curl"} {
		if _, err := exec.LookPath(program); err != nil {
			t.Skipf("the guide needs %s", program)
		}
	}
	page, err := os.ReadFile("../docs/guides/getting-started.md")
	if err != nil {
		t.Fatal(err)
	}

	// The reader's web server, and free ports in place of the guide's.
	const wikiPage = "the front page of the wiki"
	wiki := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { fmt.Fprintln(w, wikiPage) }))
	defer wiki.Close()
	forwardPort, err := peerproc.FreePort()
	if err != nil {
		t.Fatal(err)
	}
	ports := strings.NewReplacer("8080", fmt.Sprint(wiki.Listener.Addr().(*net.TCPAddr).Port), "8081", fmt.Sprint(forwardPort))

	if printed := runGuide(t, ports.Replace(guideScript(string(page)))); !strings.Contains(printed, wikiPage) {
		t.Errorf("the wiki's page did not come through the forward:\n%s", printed)
	}
}

func TestGuideToGuests(t *testing.T) {
	t.Parallel()
	if _, err := exec.LookPath("bash"); err != nil {
		t.Skip("the guide needs bash")
	}
	page, err := os.ReadFile("../docs/reference/guests.md")
	if err != nil {
		t.Fatal(err)
	}
	if printed := runGuide(t, guideScript(string(page))); !strings.Contains(printed, "ephemeral guest") {
		t.Errorf("the admin does not list the job:\n%s", printed)
	}
}

// runGuide runs a script, waits for the peers that it has started, and returns all that they printed.
func runGuide(t *testing.T, script string) string {
	dir := t.TempDir()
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
	shell.Env = append(shell.Env, "PATH="+filepath.Dir(binary(t))+":"+os.Getenv("PATH"), "no_proxy=*", "GORACE=atexit_sleep_ms=0")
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
