package integration

import (
	"bufio"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"example.com/kith/api/client"
	"example.com/kith/internal/peerproc"
)

type stepResultsJSON struct {
	Results []client.StepResult `json:"results"`
}

func TestTransactionsListsAndWatches(t *testing.T) {
	t.Parallel()
	n := startNetwork(t, 5)
	replicas := n.awaitReplicas(3)
	others := n.except(replicas...)
	eventually(t, n.whole)
	n.peers[0].cli("group", "create", "store", "--members", others[0].Name, "--timeout=50s").ok()
	// on returns a peer whose failures end the subtest.
	on := func(t *testing.T, p *node) *node { return &node{p.Peer, t} }

	t.Run("txn", func(t *testing.T) { testTxn(t, on(t, others[1]), on(t, replicas[0])) })
	t.Run("list", func(t *testing.T) { testList(t, on(t, others[1])) })
	t.Run("watch and ttl", func(t *testing.T) { testWatchAndTTL(t, on(t, others[1]), on(t, replicas[2])) })
	t.Run("watchers that are cut off are told", func(t *testing.T) {
		var watchers []*objectWatch
		for _, p := range []*node{replicas[0], replicas[1], others[1]} {
			watchers = append(watchers, watchObjects(on(t, p), "w/"))
			watchers[len(watchers)-1].await("w/kept", "3")
		}
		on(t, replicas[1]).freeze()
		on(t, replicas[2]).freeze()
		cut := time.Now()
		for _, w := range watchers {
			if r := w.end(); r.code != 5 || !strings.Contains(r.stderr, "cut off") || time.Since(cut) > 15*time.Second {
				t.Errorf("after %v: %v", time.Since(cut), r)
			}
		}
	})
}

func testTxn(t *testing.T, a, b *node) {
	const order = `conditions:
  - {name: order/7, exists: false}
  - {name: stock, value: 3, group: store}
steps:
  - {call: stock, op: counter.add, args: -1, group: store}
  - put: order/7
    value: |
      café
      paid
  - {delete: cart/7}
  - {get: order/7}
`
	file := filepath.Join(t.TempDir(), "order.yaml")
	if err := os.WriteFile(file, []byte("\uFEFF"+strings.ReplaceAll(order, "\n", "\r\n")), 0o600); err != nil {
		t.Fatal(err)
	}
	a.cli("txn", file).fails(4, "stock")
	a.cli("put", "stock", "3", "--group", "store").ok()
	a.cli("put", "cart/7", "tea").ok()
	first := a.cli("txn", file, "--id", "order-7", "--json")
	results, stored := decode[stepResultsJSON](first).Results, decode[objectJSON](b.cli("get", "order/7", "--json"))
	if string(results[0].Value) != "2" || results[1].Version != stored.Version || !results[2].Found ||
		results[3].Version != stored.Version || string(stored.Value) != "café\npaid\n" {
		t.Errorf("the transaction returned %s, and left %+v", first.stdout, stored)
	}
	b.pipe([]byte(order), "txn", "-", "--id", "order-7", "--json").prints(first.stdout)
	b.cli("result", "order-7", "--json").prints(first.stdout)
	b.cli("result", "order-8").fails(3, "order-8")
	b.cli("txn", file).fails(4, "order/7")

	b.pipe([]byte(`{"steps": [{"put": "stock", "value": "0", "group": "store"}, {"call": "empty", "op": "queue.pop"}]}`), "txn", "-").fails(3, "step 2")
	b.pipe([]byte("steps: [{put: stock, value: 0, group: store}, {put: x, value: 1, group: nowhere}]"), "txn", "-").fails(3, "nowhere")
	b.pipe([]byte("steps:\n- {putt: a}"), "txn", "-").fails(2, "line 2", "putt")
	b.cli("get", "stock", "--group", "store").prints("2")
}

func testList(t *testing.T, p *node) {
	var names []string
	for range 2 {
		txn := &client.Txn{}
		for range 600 {
			names = append(names, fmt.Sprintf("page/%04d", len(names)))
			txn.Put(names[len(names)-1], []byte("v"))
		}
		p.must(func(ctx context.Context) error { _, err := p.Client.Txn(ctx, txn); return err })
	}
	p.cli("put", "page0", "just past the prefix").ok()
	lists := func(want []string, args ...string) {
		t.Helper()
		got := decode[[]client.ListedObject](p.cli(append([]string{"list", "--json"}, args...)...))
		if !slices.EqualFunc(got, want, func(o client.ListedObject, name string) bool { return o.Name == name && o.Version > 0 }) {
			t.Errorf("list %v gave %d objects, want %d", args, len(got), len(want))
		}
	}
	lists(names, "page/")
	lists(names[:1001], "page/", "--limit=1001")
	lists(names[999:1002], "page/", "--after", names[998], "--limit=3")
	p.cli("list", "nothing", "--json").prints("[]\n")
}

func testWatchAndTTL(t *testing.T, outsider, replica *node) {
	outsider.cli("put", "w/kept", "1").ok()
	watchers := []*objectWatch{watchObjects(outsider, "w/"), watchObjects(replica, "w/")}
	allSee := func(name, value string) {
		t.Helper()
		for _, w := range watchers {
			w.await(name, value)
		}
	}
	allSee("w/kept", "1")
	outsider.cli("put", "unwatched", "x").ok()
	outsider.cli("put", "w/kept", "2", "--ttl=1h").ok()
	allSee("w/kept", "2")
	if listed := decode[[]client.ListedObject](outsider.cli("list", "w/", "--json")); time.Until(listed[0].Expires).Round(10*time.Minute) != time.Hour {
		t.Errorf("with an hour to live the object is %+v", listed)
	}

	outsider.cli("put", "w/brief", "1").ok()
	allSee("w/brief", "1")
	began := time.Now()
	outsider.cli("put", "w/brief", "2", "--ttl=500ms").ok()
	if allSee("w/brief", ""); time.Since(began) < 500*time.Millisecond {
		t.Errorf("the object was deleted after %v", time.Since(began))
	}
	outsider.cli("get", "w/brief").fails(3)
	outsider.cli("put", "w/brief", "3", "--ttl=0s").fails(2, "positive")

	replica.freeze()
	outsider.cli("put", "w/kept", "3").ok()
	watchers[0].await("w/kept", "3")
	replica.thaw()
	watchers[1].await("w/kept", "3")
}

// objectWatch is a running `peer watch`.
type objectWatch struct {
	t      testing.TB
	prefix string
	cmd    *exec.Cmd
	lines  *bufio.Scanner
	stderr strings.Builder
}

func watchObjects(p *node, prefix string) *objectWatch {
	ctx, cancel := context.WithTimeout(p.t.Context(), patience)
	w := &objectWatch{t: p.t, prefix: prefix, cmd: peerproc.Command(ctx, binary(p.t), "watch", prefix, "--json", "--data-dir", p.Dir)}
	w.cmd.Stderr = &w.stderr
	stdout, err := w.cmd.StdoutPipe()
	if err := errors.Join(err, w.cmd.Start()); err != nil {
		p.t.Fatal(err)
	}
	p.t.Cleanup(func() { cancel(); _ = w.cmd.Wait() })
	w.lines = bufio.NewScanner(stdout)
	return w
}

// await reads until an object has this value; with none, until it is deleted.
func (w *objectWatch) await(name, value string) {
	w.t.Helper()
	for w.lines.Scan() {
		var change client.Change
		if err := json.Unmarshal(w.lines.Bytes(), &change); err != nil || !strings.HasPrefix(change.Name, w.prefix) {
			w.t.Fatalf("the watch printed %s (%v)", w.lines.Text(), err)
		}
		if change.Name == name && string(change.Value) == value && change.Deleted == (value == "") {
			return
		}
	}
	w.t.Fatalf("%q never was %q: %v", name, value, w.end())
}

// end waits until the command ends by itself.
func (w *objectWatch) end() result {
	var rest strings.Builder
	for w.lines.Scan() {
		fmt.Fprintln(&rest, w.lines.Text())
	}
	_ = w.cmd.Wait() // the exit code tells
	return result{w.t, w.cmd.Args[1:], rest.String(), w.stderr.String(), w.cmd.ProcessState.ExitCode()}
}

func TestADecentralisedCallOutlivesItsSubmitter(t *testing.T) {
	t.Parallel()
	n := newNetwork(t)
	founder := n.add()
	founder.cli("init").ok()
	founder.start("--log-level=debug")
	submitter, vault := n.add(), n.add()
	// They are often away, so that the main group stays on the founder.
	for _, p := range []*node{submitter, vault} {
		p.start("--token", founder.invite(), "--label=often-away=true")
	}
	eventually(t, n.whole)
	founder.cli("group", "create", "vault", "--members", vault.Name, "--timeout=50s").ok()
	founder.cli("put", "wallet", "10").ok()

	// The threads cannot complete while the group that they pay into is frozen.
	vault.freeze()
	call := []string{"call", "wallet", "counter.transfer", `{"to": "safe", "group": "vault", "amount": 3}`, "--id=deposit", "--decentralised", "--timeout=50s"}
	ended := make(chan result, 1)
	go func() { ended <- submitter.cli(call...) }()
	eventually(t, func(context.Context) error {
		if !strings.Contains(founder.Log(), "running a thread") {
			return errors.New("the replica runs no thread")
		}
		return nil
	})
	submitter.Kill()
	(<-ended).fails(6, "--id deposit")
	founder.cli("result", "deposit").fails(3)
	vault.thaw()

	vault.cli("result", "deposit", "--wait", "--timeout=50s").prints("7\n")
	founder.cli(call...).prints("7\n")
	founder.cli("get", "wallet").prints("7")
	founder.cli("get", "safe", "--group=vault").prints("3")
}
