package integration

import (
	"bufio"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"example.com/kith/api/client"
	"example.com/kith/internal/peerproc"
)

func TestEventsFollowAPeerThroughFreezingAndLeaving(t *testing.T) {
	t.Parallel()
	n := startNetwork(t, 4)
	eventually(t, n.whole)
	watcher, subject := n.peers[1], n.peers[3]

	ctx, cancel := context.WithTimeout(t.Context(), 2*patience)
	defer cancel()
	cmd := peerproc.Command(ctx, binary(t), "events", "--current", "--json", "--data-dir", watcher.Dir)
	var stderr strings.Builder
	cmd.Stderr = &stderr
	stdout, err := cmd.StdoutPipe()
	if err := errors.Join(err, cmd.Start()); err != nil {
		t.Fatal(err)
	}
	lines := bufio.NewScanner(stdout)
	expect := func(state client.State) {
		t.Helper()
		for lines.Scan() {
			var e client.Event
			if err := json.Unmarshal(lines.Bytes(), &e); err != nil || e.Kind != client.MemberEvent || e.Time.IsZero() {
				t.Fatalf("%v in %s", err, lines.Text())
			}
			if e.Member.Name == subject.Name && e.Member.State == state {
				return
			}
		}
		t.Fatalf("the stream ended before %s was %s", subject.Name, state)
	}

	expect(client.Alive)
	subject.freeze()
	expect(client.Transit)
	expect(client.Dead)
	subject.thaw()
	expect(client.Alive)
	eventually(t, n.whole)
	if strings.Contains(subject.Log(), "member is dead") {
		t.Error("the peer that woke up declared another dead")
	}
	subject.cli("leave", "--timeout", patience.String()).ok()
	expect(client.Left)

	if out := watcher.cli("events", "--current", "--timeout", "3s").ok(); !strings.Contains(out, "member  left") {
		t.Errorf("the current states are\n%s", out)
	}
	watcher.stop()
	for lines.Scan() {
		t.Log(lines.Text())
	}
	if _ = cmd.Wait(); cmd.ProcessState.ExitCode() != 5 {
		t.Errorf("when its peer stopped, the stream ended with %v: %s", cmd.ProcessState, &stderr)
	}
}

func TestAttributesSpreadAndAreWithdrawn(t *testing.T) {
	t.Parallel()
	n := startNetwork(t, 3)
	asker, holder := n.peers[0], n.peers[2]
	awaitGPUs := func(want ...string) {
		t.Helper()
		eventually(t, func(context.Context) error {
			var got []string
			for _, r := range decode[client.Nearby](asker.cli("nearby", "--attr", "kind=gpu", "--json")).Resources {
				got = append(got, r.Name+"@"+r.PeerName+":"+r.Attrs["vram_gb"])
			}
			if slices.Sort(got); !slices.Equal(got, want) {
				return fmt.Errorf("nearby are %v, want %v", got, want)
			}
			return nil
		})
	}
	holder.cli("resource", "add", "a", "--attr", "kind=gpu", "--attr", "vram_gb=8").ok()
	holder.cli("resource", "add", "b", "--attr", "kind=gpu", "--attr", "kith.class=high").ok()
	holder.cli("resource", "add", "c", "--attr", "kind=disk").ok()
	holder.cli("resource", "add", "d", "--attr", "kith.class=urgent").fails(2, "low, normal or high")
	awaitGPUs("a@p3:8", "b@p3:")
	holder.cli("resource", "add", "a", "--attr", "kind=gpu", "--attr", "vram_gb=24").ok()
	holder.cli("resource", "rm", "b").ok()
	awaitGPUs("a@p3:24")
	holder.Kill()
	awaitGPUs()
	holder.start()
	awaitGPUs("a@p3:24")
}

func TestMonitorSettings(t *testing.T) {
	t.Parallel()
	p := newNetwork(t).add()
	p.cli("init").ok()
	file := filepath.Join(t.TempDir(), "peer.yaml")
	configure := func(text string) {
		if err := os.WriteFile(file, []byte("monitor:\n  "+text+"\n"), 0o600); err != nil {
			t.Fatal(err)
		}
	}
	for text, phrase := range map[string]string{
		"suspicion: 1ms": "500ms", "suspicion: 3": "line 2", "forget_after: 1s": "10m",
		"dissemination: fast": "adaptive", "score: {availability: -1}": "0 to 1000",
	} {
		configure(text)
		p.tryRun("--config", file).fails(2, "line 2", phrase)
	}
	configure("score: {performance: 2}\n  suspicion: 2s\n  dissemination: csp")
	p.start("--config", file)
	if arp := decode[[]client.Member](p.cli("members", "--json"))[0].ARP; arp.Score != arp.Performance || arp.Score == 0 {
		t.Errorf("with all the weight on performance: %+v", arp)
	}
}

func TestSimulator(t *testing.T) {
	t.Parallel()
	plots := filepath.Join(t.TempDir(), "plots")
	result := decode[map[string]float64](cli(t, "sim", "gossip", "--peers", "100", "--seed", "7", "--json", "--svg", plots))
	if rounds := result["mean_rounds"]; rounds < 3 || rounds >= 6.42 {
		t.Errorf("got %v", result)
	}
	table := cli(t, "sim", "dissemination", "--peers", "12", "--duration", "5s", "--topology", "waxman", "--svg", plots).ok()
	if !strings.Contains(table, "adaptive") || !strings.Contains(table, "(matched)") {
		t.Errorf("got\n%s", table)
	}
	if drawn, _ := filepath.Glob(filepath.Join(plots, "*.svg")); len(drawn) != 3 {
		t.Errorf("it drew %v", drawn)
	}
	cli(t, "sim", "gossip", "--peers", "1").fails(2, "2 to 10000")
	cli(t, "sim", "dissemination", "--model", "sine").fails(2, "gaussian")
	cli(t, "sim", "gossip", "--peers", "10", "--duration", "24h", "--timeout", "50ms").fails(1, "stopped")
}
