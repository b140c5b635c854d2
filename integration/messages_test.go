package integration

import (
	"fmt"
	"net"
	"os"
	"path/filepath"
	"strings"
	"testing"
)

// nobody is a peer ID whose key no test has.
const nobody = "12D3KooWD3eckifWpRn9wQpMG9R9hX3sD158z7EqHWmweQAJU5SA"

func writeConfig(t *testing.T, text string) string {
	t.Helper()
	path := filepath.Join(t.TempDir(), "peer.yaml")
	if err := os.WriteFile(path, []byte(text), 0o600); err != nil {
		t.Fatal(err)
	}
	return path
}

func TestFlagsOverrideVariablesOverrideTheFile(t *testing.T) {
	t.Parallel()
	p := newNetwork(t).add()
	config := writeConfig(t, "\uFEFFname: from-file\r\ndata_dir: "+p.Dir+"\r\nlabels:\r\n  a: file\r\n  b: file\r\n  c: file\r\n")
	cli(t, "init", "--config", config).ok()
	p.Env = append(p.Env, "PEER_NAME=from-env", "PEER_LABELS=b=env,c=env")
	p.start("--config", config, "--label", "c=flag")

	members := decode[[]memberJSON](cli(t, "members", "--json", "--config", config))
	if got := fmt.Sprint(members[0].Name, " ", members[0].Labels); got != "p1 map[a:file b:env c:flag]" {
		t.Errorf("the peer runs as %s", got)
	}
}

func TestBadSettingsAreRefusedWithTheirPlace(t *testing.T) {
	t.Parallel()
	p := newNetwork(t).add()
	p.tryRun("--config", writeConfig(t, "name: a\nlisen: []\n")).fails(2, "line 2", `"lisen"`, `did you mean "listen"`)
	p.tryRun("--config", writeConfig(t, "\nbootstrap:\n  - 127.0.0.1:4747\n")).fails(2, "line 3", "not a multiaddress", "/ip4/")
	p.tryRun("--config", "no-such.yaml").fails(2, "no-such.yaml")
	p.tryRun("--label", "zone").fails(2, "--label", "KEY=VALUE")
	invocation{args: p.RunArgs(), env: []string{"PEER_LOG_LEVEL=loud"}}.run(t).fails(2, "PEER_LOG_LEVEL", "debug, info")
}

func TestPeerThatIsNotRunning(t *testing.T) {
	t.Parallel()
	p := newNetwork(t).add()
	p.cli("status").fails(5, "no peer is running", p.Dir, "peer run")
	p.tryRun().fails(2, "peer init", "--token")

	p.cli("init").ok()
	p.start()
	p.Kill() // and its socket stays
	p.cli("put", "k", "v").fails(5, "no peer is running", "peer run")
}

func TestSecondRunOrInitInOneDirectory(t *testing.T) {
	t.Parallel()
	p := startNetwork(t, 1).peers[0]
	p.cli("put", "k", "v").ok()
	p.tryRun().fails(1, "already running", p.Dir, "--data-dir")
	p.cli("init").fails(1, "already")
	p.cli("get", "k").prints("v")

	p.stop()
	p.cli("init").fails(4, "already belongs to a network", "peer run")
	p.start()
	p.cli("get", "k").prints("v")
}

func TestPortInUse(t *testing.T) {
	t.Parallel()
	n := startNetwork(t, 1)
	p := n.add()
	p.cli("init").ok()
	address, port := fmt.Sprint("127.0.0.1:", p.Port), fmt.Sprint(p.Port)

	udp, err := net.ListenPacket("udp", address)
	if err != nil {
		t.Fatal(err)
	}
	defer udp.Close()
	p.tryRun().fails(1, port, "in use", "--listen")

	// Two peers could share a TCP port unnoticed, as libp2p reuses ports.
	taken := fmt.Sprint(n.peers[0].Port)
	p.cli("run", "--listen", "/ip4/127.0.0.1/tcp/"+taken).fails(1, taken, "in use", "--listen")
}

func TestTokensAsPeoplePasteThem(t *testing.T) {
	t.Parallel()
	n := startNetwork(t, 1)
	token, p := n.peers[0].invite(), n.add()
	half := len(token) / 2
	other := map[bool]string{true: "b", false: "a"}[token[half] == 'a']
	for _, mangled := range []string{token[:half], token[:half] + other + token[half+1:], "hello"} {
		r := p.tryRun("--token", mangled)
		r.fails(2, "token", "peer invite")
		if strings.Contains(r.stderr, token[:half]) {
			t.Errorf("the token is in the message: %v", r)
		}
	}

	// A dead bootstrap address is no more than a warning.
	p.start("--token", "  "+token[:half]+"\r\n"+token[half:]+" \n", "--bootstrap", fmt.Sprint("/ip4/127.0.0.1/tcp/", n.add().Port, "/p2p/", nobody))
	eventually(t, n.whole)
	for _, p := range n.running() {
		if strings.Contains(p.Log(), token[half:]) {
			t.Errorf("the token is in the log of %s", p.Name)
		}
	}
}

func TestUsersTextStaysText(t *testing.T) {
	t.Parallel()
	const hostile = "a\x1b[2J\u009b\n\tb"
	p := newNetwork(t).add()
	p.cli("init").ok()
	p.start("--label", "note="+hostile)
	for _, r := range []result{
		p.cli("resource", "add", hostile, "--attr", hostile+"="+hostile),
		p.cli("locate", hostile),
		p.cli("locate", hostile, "--json"),
		p.cli("members"),
		p.cli("put", hostile, "v"),
	} {
		if strings.ContainsAny(r.ok(), "\x1b\u009b\t") || !strings.Contains(r.stdout, "[2J") {
			t.Errorf("control characters passed, or the text was lost: %q", r.stdout)
		}
	}
	if found := decode[[]resourceJSON](p.cli("resource", "list", "--json")); found[0].Name != hostile {
		t.Errorf("JSON changed the name to %q", found[0].Name)
	}
}
