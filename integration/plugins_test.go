package integration

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"math"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"example.com/kith/api"
	"example.com/kith/api/client"
	"example.com/kith/internal/wasmtest"
)

const tokenModule = "../plugins/examples/token/token.wasm"

func skipCompilingIfShort(t testing.TB) {
	if testing.Short() {
		t.Skip("with the race detector, a peer takes very long to compile a Go module")
	}
}

// guestModule is the test guest and both examples in one, to be compiled once.
func guestModule(t testing.TB) string {
	t.Helper()
	skipCompilingIfShort(t)
	root, _ := filepath.Abs("../plugins")
	files := map[string]string{}
	for _, example := range []string{"bank", "montecarlo"} {
		files[filepath.Join(root, "testdata/guest", example+".go")] = filepath.Join(root, "examples", example, example+".go")
	}
	text, _ := json.Marshal(map[string]any{"Replace": files})
	overlay := filepath.Join(t.TempDir(), "overlay.json")
	if err := os.WriteFile(overlay, text, 0o600); err != nil {
		t.Fatal(err)
	}
	return wasmtest.Build(t, filepath.Join(root, "testdata/guest"), "-overlay", overlay)
}

// addPlugin adds a module through the founder. The others fetch and verify it,
// but get the founder's machine code, which spares seconds of compiling each.
func (n *network) addPlugin(module string, flags ...string) {
	n.t.Helper()
	n.peers[0].cli(append([]string{"plugin", "add", module}, flags...)...).ok()
	for _, p := range n.peers[1:] {
		p.shareMachineCode(n.peers[0])
	}
}

func (p *node) shareMachineCode(from *node) {
	p.t.Helper()
	err := os.CopyFS(filepath.Join(p.Dir, "plugins/compiled"), os.DirFS(filepath.Join(from.Dir, "plugins/compiled")))
	if err != nil && !errors.Is(err, os.ErrExist) {
		p.t.Fatal(err)
	}
}

// callPlugin is `peer call` with time for a busy machine.
func (p *node) callPlugin(args ...string) result {
	return p.cli(append([]string{"call", "--timeout", "55s"}, args...)...)
}

func TestPluginFromNewProjectToACallOnAnotherPeer(t *testing.T) {
	t.Parallel()
	skipCompilingIfShort(t)
	n, project := startNetwork(t, 2), filepath.Join(t.TempDir(), "votes")
	admin, member := n.peers[0], n.peers[1]
	cli(t, "plugin", "new", project).ok()
	cli(t, "plugin", "new", project).fails(2, "not empty")
	module := wasmtest.Build(t, project)
	member.cli("plugin", "add", module).fails(1, "only an admin")
	admin.cli("plugin", "add", filepath.Join(project, "main.go")).fails(2, "not a WebAssembly module")
	admin.cli("plugin", "add", module, "--max-time", "1m").ok()

	// A transaction runs on the peer that it is given to, which has yet to fetch the module.
	member.pipe([]byte(`{"steps": [{"call": "poll", "op": "votes.add", "args": "yes"}]}`), "txn", "-", "--timeout", "55s").ok()
	member.callPlugin("poll", "votes.add", "yes").prints("2\n")
	member.cli("call", "poll", "votes.clear").fails(2, "votes.add, votes.get")
	backup := filepath.Join(t.TempDir(), "backup")
	admin.cli("backup", backup).ok()
	list := decode[[]client.Plugin](member.cli("plugin", "list", "--json"))
	if len(list) != 1 || list[0].Name != "votes" || !slices.Equal(list[0].Operations, []string{"add", "get"}) {
		t.Fatalf("the list is %+v", list)
	}
	if _, err := os.Stat(filepath.Join(member.Dir, "plugins", list[0].Hash+".wasm")); err != nil {
		t.Errorf("the member has not cached it: %v", err)
	}

	// The second version is written in another language, and has another operation.
	code, err := os.ReadFile(tokenModule)
	if err != nil {
		t.Fatal(err)
	}
	second := writeConfig(t, string(bytes.Replace(code, []byte("token.draw"), []byte("votes.draw"), 1)))
	if added := decode[[]client.Plugin](admin.cli("plugin", "add", second, "--json")); added[0].Replaced != list[0].Hash {
		t.Errorf("the upgrade gave %+v", added)
	}
	member.cli("call", "poll", "votes.add", "yes").fails(2, "votes.draw")
	member.callPlugin("lot", "votes.draw").ok()
	member.cli("plugin", "rm", "votes").fails(1, "only an admin")
	admin.cli("plugin", "rm", "votes").ok()
	admin.cli("plugin", "rm", "votes").fails(3)
	member.cli("plugin", "list", "--json").prints("[]\n")
	member.cli("call", "lot", "votes.draw").fails(2, "no operation")
	member.cli("get", "poll").prints(`{"counts":{"yes":2}}`)

	// A new network gets the plugins of a backup.
	heir := startNetwork(t, 1).peers[0]
	heir.cli("restore", backup).ok()
	heir.shareMachineCode(admin)
	heir.callPlugin("poll", "votes.add", "yes").prints("3\n")
}

func TestWebAssemblyThroughFailures(t *testing.T) {
	t.Parallel()
	module, n := guestModule(t), startNetwork(t, 4)
	replicas := n.awaitReplicas(3)
	outsider := n.except(replicas...)[0]
	n.addPlugin(module, "--max-time", "1m")
	restart := func(p *node) {
		p.start()
		eventually(t, n.whole)
	}

	// The examples.
	pi, err := strconv.ParseFloat(strings.TrimSpace(outsider.callPlugin("darts", "pi.estimate", "1").ok()), 64)
	if err != nil || math.Abs(pi-math.Pi) > 0.02 { // twelve standard deviations
		t.Errorf("pi is %v, %v", pi, err)
	}
	outsider.callPlugin("ann", "bank.deposit", "100").prints("100\n")
	outsider.callPlugin("ann", "bank.transfer", `{"to": "bob", "amount": 30}`).prints("70\n")
	outsider.callPlugin("ann", "bank.transfer", `{"to": "bob", "amount": 71}`).fails(4, "less than 71")
	outsider.callPlugin("ann", "bank.transfer", `{"to": "bob", "amount": -1}`).fails(2, "from 1")
	outsider.callPlugin("ann", "bank.transfer", `{"to": "ann", "amount": 5}`).prints("70\n")

	// Each replica dies in turn, while transfers have a thread at each.
	drawn := outsider.callPlugin("lot", "test.draw", "--threads", "3").ok()
	bank := startTransfers(t, outsider, map[string]int{"ann": 70, "bob": 30, "cy": 0})
	for _, home := range replicas {
		bank.await(2)
		home.Kill()
		bank.await(2)
		eventually(t, func(context.Context) error { return outsider.cli("get", "lot").err() })
		outsider.cli("get", "lot").prints(strings.TrimSpace(drawn))
		restart(home)
	}
	for account, want := range bank.finish() {
		outsider.callPlugin(account, "bank.balance").prints(fmt.Sprintln(want))
	}

	// A job's worker dies.
	job := make(chan result, 1)
	go func() { job <- outsider.callPlugin("job", "test.steps", "6") }()
	var worker *node
	eventually(t, func(context.Context) error {
		for _, worker = range replicas {
			if strings.Count(worker.Log(), "text=stalled") > 1 {
				return nil
			}
		}
		return errors.New("no worker is half way")
	})
	outsider.cli("get", "job/steps").fails(3)
	worker.Kill()
	(<-job).prints("began at 3\n")
	outsider.cli("get", "job").prints("6")
	outsider.cli("get", "job/steps").prints("6")
	restart(worker)

	// Guests misbehave.
	for op, reason := range map[string]string{"hoard": "limit of 64 MiB of memory", "flood": "limit of 64 KiB", "crash": "on purpose"} {
		outsider.callPlugin("victim", "test."+op).fails(1, "test."+op+" was stopped", reason)
	}
	n.addPlugin(module, "--max-time", "2s")
	outsider.callPlugin("victim", "test.spin", "--threads", "1").fails(1, "its limit of 2s")
	outsider.cli("get", "victim").fails(3)
	eventually(t, n.whole)
}

// transfers moves money at random from two goroutines, and keeps its own books.
type transfers struct {
	t        *testing.T
	done     atomic.Int64
	stopping atomic.Bool
	tellers  sync.WaitGroup
	mu       sync.Mutex
	balances map[string]int
}

func startTransfers(t *testing.T, through *node, balances map[string]int) *transfers {
	b, accounts := &transfers{t: t, balances: balances}, []string{"ann", "bob", "cy"}
	for teller := range uint64(2) {
		b.tellers.Go(func() {
			for i, random := 0, rand.New(rand.NewPCG(teller, 0)); !b.stopping.Load() && t.Context().Err() == nil; i++ {
				b.transfer(through, fmt.Sprint(teller, "/", i), accounts[random.IntN(3)], accounts[random.IntN(3)], 1+random.IntN(20))
			}
		})
	}
	t.Cleanup(b.tellers.Wait)
	return b
}

// transfer repeats a request until its outcome is known.
func (b *transfers) transfer(through *node, id, from, to string, amount int) {
	for b.t.Context().Err() == nil {
		_, err := through.Client.Call(b.t.Context(), from, "bank.transfer", fmt.Appendf(nil, `{"to": %q, "amount": %d}`, to, amount),
			client.RequestID(id), client.Threads(3))
		switch {
		case errors.Is(err, api.ErrUnknown), errors.Is(err, api.ErrUnavailable):
			time.Sleep(10 * time.Millisecond)
			continue
		case err == nil:
			b.mu.Lock()
			b.balances[from] -= amount
			b.balances[to] += amount
			b.mu.Unlock()
			b.done.Add(1)
		case !errors.Is(err, api.ErrCondition):
			b.t.Errorf("transfer %s: %v", id, err)
		}
		return
	}
}

func (b *transfers) await(more int64) {
	b.t.Helper()
	want := b.done.Load() + more
	eventually(b.t, func(context.Context) error {
		if b.done.Load() < want {
			return errors.New("the transfers have stalled")
		}
		return nil
	})
}

func (b *transfers) finish() map[string]int {
	b.stopping.Store(true)
	b.tellers.Wait()
	return b.balances
}
