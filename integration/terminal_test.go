package integration

import (
	"context"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"example.com/kith/api/client"
)

// Whatever another member calls itself or its things, no command hands an escape
// sequence to the terminal.
func TestNamesStayTextInEveryTable(t *testing.T) {
	t.Parallel()
	const odd, controls = "odd\x1b[2J\u009b\u202e\a", "\x1b\u009b\u202e\a"
	n := startNetwork(t, 1)
	viewer, other := n.peers[0], n.add()
	config := filepath.Join(n.dir, "other.yaml")
	if err := os.WriteFile(config, []byte(`tasks: {"odd\e[2J\x9b\u202e\a": {command: ["true"]}}`), 0o600); err != nil {
		t.Fatal(err)
	}
	other.Name = odd
	other.start("--token", viewer.invite("--uses", "2"), "--label", "zone="+odd, "--config", config)
	viewer.awaitState(other, client.Alive)
	other.cli("resource", "add", odd, "--attr", odd+"="+odd).ok()
	other.cli("put", odd, "value").ok()
	other.cli("task", "run", odd, "--", odd).ok()
	eventually(t, func(context.Context) error { return viewer.cli("find", "true").err() })

	for _, c := range []struct {
		at   *node
		line string
	}{
		{other, "status"}, {other, "resource list"}, {other, "doctor"},
		{viewer, "members"}, {viewer, "members --watch --timeout 2s"}, {viewer, "events --current --timeout 2s"}, {viewer, "doctor"},
		{viewer, "invite list"}, {viewer, "locate ODD --explain"}, {viewer, "find true"}, {viewer, "list"}, {viewer, "get ODDER"},
		{viewer, "group create ODD --members ODD"}, {viewer, "group list"}, {viewer, "query info"}, {viewer, "task list"},
		{viewer, "revoke ODD"}, {viewer, "revoke ODD --force"},
	} {
		args := strings.Fields(c.line)
		for i := range args {
			args[i] = strings.Replace(args[i], "ODD", odd, 1)
		}
		r := c.at.cli(args...)
		if said := r.stdout + r.stderr; strings.ContainsAny(said, controls) || !strings.Contains(said, `odd\x1b[2J`) {
			t.Errorf("peer %s printed %q", c.line, said)
		}
	}
	if log := viewer.Log() + other.Log(); strings.ContainsAny(log, controls) {
		t.Errorf("the logs are %q", log)
	}
}
