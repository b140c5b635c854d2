package main

import (
	"fmt"
	"os"
	"path/filepath"
	"runtime"
	"strings"
	"testing"

	"example.com/kith/api/client"
)

func TestConfigCheck(t *testing.T) {
	path := filepath.Join(t.TempDir(), "peer.yaml")
	for _, c := range []struct {
		file, password string
		code           int
		says           string
	}{
		{"\ufeffname: ada\r\nhttp: localhost:4780\r\n", "", 0, "is valid"},
		{"tasks: {greet: {command: [/no/such/program]}}", "", 0, `warning: the task "greet" cannot run here`},
		{"plugins: {handlers: {page: {command: [/no/such/program]}}}", "", 0, `warning: the handler "page" cannot run here`},
		{"resources: {db: {check: {command: [/no/such/program]}}}", "", 0, `warning: the check of "db" cannot run here`},
		{"token: kith1hunter2", "", 2, "damaged or cut short"},
		{"name: ada\nlisen: []", "", 2, `line 2: unknown key "lisen"`},
		{"log_format: xml", "", 2, "text or json"},
		{"http: 4780", "", 2, "not HOST:PORT"},
		{"http: http://localhost:4780", "", 2, "not HOST:PORT"},
		{"http: localhost:70000", "", 2, "not HOST:PORT"},
		{"http_hosts: ['https://kith.example']", "", 2, "no scheme or port"},
		{"http: 0.0.0.0:4780", "", 2, "needs a password"},
		{"http: 0.0.0.0:4780", "hunter2", 2, "PEER_HTTP_PASSWORD: the password is too short"},
		{"http: 0.0.0.0:4780", "hunter2 at length", 0, "is valid"},
	} {
		if err := os.WriteFile(path, []byte(c.file), 0o600); err != nil {
			t.Fatal(err)
		}
		t.Setenv("PEER_HTTP_PASSWORD", c.password)
		code, stdout, stderr := runLine(t, "config", "check", path)
		if said := stdout + stderr; code != c.code || !strings.Contains(said, c.says) || strings.Contains(said, "hunter2") {
			t.Errorf("%q: exit %d and %q, want %d and %q", c.file, code, said, c.code, c.says)
		}
	}
}

func TestVersionAndCompletionNeedNoPeer(t *testing.T) {
	for line, want := range map[string]string{
		"version":               runtime.Version(),
		"version --json":        `"version":`,
		"completion bash":       "complete -o default -F __start_peer peer",
		"completion zsh":        "#compdef peer",
		"completion fish":       "complete -c peer",
		"completion powershell": "Register-ArgumentCompleter",
		"__complete memb":       "members\t",
		"__complete run --ht":   "--http-host\t",
		"__complete revoke a":   ":4\n", // no names, and no files
		"__complete backup a":   ":0\n", // files
	} {
		if code, stdout, stderr := runLine(t, strings.Fields(line)...); code != 0 || !strings.Contains(stdout, want) {
			t.Errorf("peer %s: exit %d, stdout %.300q, stderr %q; want %q", line, code, stdout, stderr, want)
		}
	}
}

func TestWatchedMembersFitTheScreenWithTroubleFirst(t *testing.T) {
	members := make([]client.Member, 500)
	for i := range members {
		members[i] = client.Member{Name: fmt.Sprint("p", i), State: client.Alive}
	}
	members[499] = client.Member{Name: "last\x1b[2J", State: client.Dead}
	screen := membersScreen(members, 24)
	lines := strings.Split(screen, "\n")
	if len(lines) != 24 || !strings.HasSuffix(lines[0], "499 alive, 1 dead") || !strings.Contains(lines[2], `last\x1b[2J`) || !strings.HasSuffix(lines[22], "and 480 more") {
		t.Errorf("the screen is %q", screen)
	}
}
