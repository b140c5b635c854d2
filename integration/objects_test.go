package integration

import (
	"context"
	"fmt"
	"math/rand/v2"
	"regexp"
	"slices"
	"strconv"
	"sync"
	"testing"
	"time"
)

type (
	objectJSON struct {
		Version uint64 `json:"version,string"`
		Value   []byte `json:"value"`
	}
	groupJSON struct {
		Name    string `json:"name"`
		Members []struct {
			ID   string `json:"id"`
			Name string `json:"name"`
		} `json:"members"`
	}
)

func TestObjectCommands(t *testing.T) {
	t.Parallel()
	n := startNetwork(t, 2)
	a, b := n.peers[0], n.peers[1]
	if g := decode[groupJSON](b.cli("group", "show", "--json")); g.Name != "main" || len(g.Members) != 1 || g.Members[0].ID == "" {
		t.Fatalf("with two peers the group is %+v", g)
	}

	b.cli("get", "k").fails(3)
	first := decode[objectJSON](b.cli("put", "k", "one", "--if-version", "0", "--json"))
	a.cli("put", "k", "two", "--if-version", "0").fails(4)
	second := decode[objectJSON](a.cli("put", "k", "-2", "--if-version", fmt.Sprint(first.Version), "--json"))
	if got := decode[objectJSON](b.cli("get", "k", "--json")); second.Version <= first.Version ||
		got.Version != second.Version || string(got.Value) != "-2" {
		t.Fatalf("put %+v, then %+v, and got %+v", first, second, got)
	}
	b.cli("delete", "k").ok()
	a.cli("get", "k").fails(3)
	b.cli("put", "empty", "").ok()
	a.cli("get", "empty").prints("")
	a.cli("get", "k", "--group", "nowhere").fails(3, "nowhere")
	b.pipe(make([]byte, 4<<20+1), "call", "big", "queue.push", "-").fails(2, "4 MiB")

	b.cli("call", "hits", "counter.add", "5").prints("5\n")
	a.cli("call", "hits", "counter.add", "-1", "--threads", "2").prints("4\n")
	a.cli("call", "hits", "counter.add", "many").fails(2, "many")
	a.cli("call", "hits", "counter.multiply", "2").fails(2, "multiply")
	b.cli("call", "jobs", "queue.push", "first").ok()
	b.cli("call", "jobs", "queue.push", "second").ok()
	a.cli("call", "jobs", "queue.pop").prints("first\n")
	b.cli("call", "tags", "set.add", "red").ok()
	a.cli("call", "tags", "set.has", "red").prints("true\n")
	b.cli("call", "doc", "json.merge", `{"a": 1, "b": 2}`).ok()
	a.pipe([]byte(`{"a": null}`), "call", "doc", "json.merge", "-").prints(`{"b":2}` + "\n")
}

func TestLargeValueOutlivesTheFounder(t *testing.T) {
	t.Parallel()
	n := startNetwork(t, 5)
	others := n.except(n.awaitReplicas(3)...)
	value := make([]byte, 1<<20)
	_, _ = rand.NewChaCha8([32]byte{}).Read(value) // it never fails

	others[0].pipe(value, "put", "blob", "-").ok()
	n.peers[0].Kill()
	for _, p := range n.running() {
		if p.cli("get", "blob").ok() != string(value) {
			t.Errorf("the value came back changed through %s", p.Name)
		}
	}
}

func TestSameIDAddsOnce(t *testing.T) {
	t.Parallel()
	n := startNetwork(t, 5)
	n.awaitReplicas(3)
	for round := 1; round <= 3; round++ {
		results := make([]result, 4)
		var calls sync.WaitGroup
		for i := range results {
			calls.Go(func() {
				results[i] = n.peers[i+1].cli("call", "hits", "counter.add", "1", "--id", fmt.Sprint("order ", round), "--threads", "3")
			})
		}
		calls.Wait()
		for _, r := range results {
			r.prints(fmt.Sprintln(round))
		}
	}
	n.peers[0].cli("call", "hits", "counter.add", "1", "--id", "order 1").prints("1\n")
	n.peers[0].cli("call", "hits", "counter.add", "7", "--id", "order 1").fails(2, "order 1")
	n.peers[0].cli("call", "hits", "counter.get").prints("3\n")
}

var retryID = regexp.MustCompile(`--id (\S+)\n$`)

func TestWithoutAQuorum(t *testing.T) {
	t.Parallel()
	n := startNetwork(t, 5)
	replicas := n.awaitReplicas(3)
	others := n.except(replicas...)
	eventually(t, n.whole)
	others[0].cli("resource", "add", "printer").ok()
	replicas[0].Kill()
	replicas[1].Kill()

	const timeout, toStartAndExit = 2 * time.Second, 2 * time.Second
	retries := map[string][]string{}
	for _, p := range []*node{replicas[2], others[1]} {
		began := time.Now()
		r := p.cli("call", p.Name, "counter.add", "1", "--timeout", timeout.String())
		if took := time.Since(began); (r.code != 5 && r.code != 6) || took > timeout+toStartAndExit {
			t.Fatalf("after %v: %v", took, r)
		}
		retries[p.Name] = []string{"call", p.Name, "counter.add", "1", "--timeout", "30s"}
		if r.code == 6 {
			retries[p.Name] = append(retries[p.Name], "--id", printedID(r))
		}

		p.cli("status").ok()
		if members := decode[[]memberJSON](p.cli("members", "--json")); len(members) != 5 {
			t.Errorf("%s lists %+v", p.Name, members)
		}
		if found := decode[[]resourceJSON](p.cli("locate", "printer", "--json")); len(found) != 1 {
			t.Errorf("%s located %+v", p.Name, found)
		}
	}

	// Exit 5 promised that nothing was applied, and exit 6 that its id is safe.
	replicas[0].start()
	for _, retry := range retries {
		others[0].cli(retry...).prints("1\n")
	}
}

func printedID(r result) string {
	r.t.Helper()
	match := retryID.FindStringSubmatch(r.stderr)
	if r.code != 6 || match == nil {
		r.t.Fatalf("want exit 6 and an id to retry with from %v", r)
	}
	return match[1]
}

func TestSilentPeerLeavesAWriteUnknown(t *testing.T) {
	t.Parallel()
	p := startNetwork(t, 1).peers[0]
	p.freeze()
	p.cli("get", "hits", "--timeout", "200ms").fails(5, "did not answer")
	id := printedID(p.cli("call", "hits", "counter.add", "1", "--timeout", "1s"))
	p.thaw()
	p.cli("call", "hits", "counter.add", "1", "--id", id).prints("1\n")
	p.cli("call", "hits", "counter.get").prints("1\n")
}

func TestAcknowledgedWritesSurviveKillingEveryPeer(t *testing.T) {
	t.Parallel()
	seed := rand.Uint64()
	t.Log("seed", seed)
	random := rand.New(rand.NewPCG(seed, 0))
	n := startNetwork(t, 5)
	n.awaitReplicas(3)
	eventually(t, n.whole)

	var acknowledged []string
	for round := range 2 {
		acknowledged = append(acknowledged, writeUntilKilled(t, n, fmt.Sprint("round", round))...)
		for _, i := range random.Perm(len(n.peers)) {
			n.peers[i].start()
		}
		eventually(t, n.whole)
		for _, name := range acknowledged {
			p := n.peers[random.IntN(len(n.peers))]
			p.must(func(ctx context.Context) error {
				object, err := p.Client.Get(ctx, name)
				if err == nil && string(object.Value) != "value of "+name {
					return fmt.Errorf("%s holds %q", name, object.Value)
				}
				return err
			})
		}
	}
	n.peers[4].cli("get", acknowledged[0]).prints("value of " + acknowledged[0])
}

// writeUntilKilled writes through every peer, kills them all in mid-flow, and
// returns the names whose writes were acknowledged.
func writeUntilKilled(t *testing.T, n *network, prefix string) []string {
	ctx, cancel := context.WithTimeout(t.Context(), patience)
	var writers sync.WaitGroup
	defer writers.Wait()
	defer cancel()
	var mu sync.Mutex
	acknowledged := make([][]string, len(n.peers))
	for w, p := range n.peers {
		writers.Go(func() {
			for i := 0; ctx.Err() == nil; i++ {
				name := prefix + "/" + p.Name + "/" + strconv.Itoa(i)
				if _, err := p.Client.Put(ctx, name, []byte("value of "+name)); err == nil {
					mu.Lock()
					acknowledged[w] = append(acknowledged[w], name)
					mu.Unlock()
				}
			}
		})
	}
	eventually(t, func(context.Context) error {
		mu.Lock()
		defer mu.Unlock()
		if w := slices.IndexFunc(acknowledged, func(names []string) bool { return len(names) < 20 }); w >= 0 {
			return fmt.Errorf("%s has acknowledged %d writes", n.peers[w].Name, len(acknowledged[w]))
		}
		return nil
	})
	for _, i := range rand.Perm(len(n.peers)) {
		n.peers[i].Kill()
	}
	cancel()
	writers.Wait()
	return slices.Concat(acknowledged...)
}
