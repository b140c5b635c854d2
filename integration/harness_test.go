package integration

import (
	"context"
	"fmt"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"example.com/kith/api/client"
	"example.com/kith/internal/peerproc"
)

// network is a test's peers. They are killed when the test ends, and their logs
// are shown if it failed.
type network struct {
	t     testing.TB
	dir   string
	peers []*node
}

// node is one peer of a network.
type node struct {
	*peerproc.Peer
	t testing.TB
}

// newNetwork returns a network with no peers yet.
func newNetwork(t testing.TB) *network {
	binary(t)
	n := &network{t: t, dir: t.TempDir()}
	t.Cleanup(n.close)
	return n
}

// startNetwork runs p1, the founder, to pN. It returns when all have joined.
func startNetwork(t testing.TB, size int) *network {
	t.Helper()
	n := newNetwork(t)
	founder := n.add()
	founder.cli("init").ok()
	founder.start()
	if size > 1 {
		token := founder.invite("--uses", fmt.Sprint(size-1))
		for range size - 1 {
			n.add().launch("--token", token)
		}
		n.awaitReady()
		eventually(t, n.whole)
	}
	return n
}

// add names a new peer, and does not start it.
func (n *network) add() *node {
	n.t.Helper()
	name := fmt.Sprint("p", len(n.peers)+1)
	p, err := peerproc.New(binary(n.t), name, filepath.Join(n.dir, name))
	if err != nil {
		n.t.Fatal(err)
	}
	p.Env = []string{"GORACE=atexit_sleep_ms=0"}
	n.peers = append(n.peers, &node{p, n.t})
	return n.peers[len(n.peers)-1]
}

func (n *network) close() {
	for _, p := range n.peers {
		p.Kill()
		for _, sign := range []string{"DATA RACE", "panic", "fatal error:"} {
			if strings.Contains(p.Log(), sign) {
				n.t.Errorf("the log of %s has %q", p.Name, sign)
			}
		}
	}
	if n.t.Failed() {
		for _, p := range n.peers {
			n.t.Logf("log of %s:\n%s", p.Name, p.Log())
		}
	}
}

func (n *network) running() []*node {
	return slices.DeleteFunc(slices.Clone(n.peers), func(p *node) bool { return !p.Running() })
}

// except returns the peers other than these.
func (n *network) except(these ...*node) []*node {
	return slices.DeleteFunc(slices.Clone(n.peers), func(p *node) bool { return slices.Contains(these, p) })
}

// awaitReady waits until every peer answers.
func (n *network) awaitReady() {
	n.t.Helper()
	for _, p := range n.peers {
		p.must(p.AwaitReady)
	}
}

// whole returns an error unless every running peer sees every other one alive.
func (n *network) whole(ctx context.Context) error {
	for _, observer := range n.running() {
		for _, subject := range n.running() {
			if err := observer.Sees(ctx, subject.Peer, client.Alive); err != nil {
				return err
			}
		}
	}
	return nil
}

// awaitReplicas waits until the main group has this many, and returns them.
func (n *network) awaitReplicas(count int) (replicas []*node) {
	n.t.Helper()
	eventually(n.t, func(ctx context.Context) error {
		group, err := n.running()[0].Client.Group(ctx, "main")
		replicas = slices.DeleteFunc(slices.Clone(n.peers), func(p *node) bool {
			return !slices.ContainsFunc(group.Members, func(m client.GroupMember) bool { return m.Name == p.Name })
		})
		if err == nil && (len(replicas) != count || len(group.Members) != count) {
			return fmt.Errorf("the main group is %v, want %d replicas", group.Members, count)
		}
		return err
	})
	return replicas
}

// cli runs a command against this peer.
func (p *node) cli(args ...string) result { return p.pipe(nil, args...) }

// pipe is like cli, with standard input.
func (p *node) pipe(stdin []byte, args ...string) result {
	return invocation{args: args, stdin: stdin, env: []string{"PEER_DATA_DIR=" + p.Dir}}.run(p.t)
}

func (p *node) invite(flags ...string) (token string) {
	p.t.Helper()
	return strings.TrimSpace(p.cli(append([]string{"invite"}, flags...)...).ok())
}

// start runs the peer, for the first time or again, and waits until it answers.
func (p *node) start(flags ...string) {
	p.t.Helper()
	p.launch(flags...)
	p.must(p.AwaitReady)
}

// launch is like start, but does not wait.
func (p *node) launch(flags ...string) {
	p.t.Helper()
	p.must(func(context.Context) error { return p.Launch(flags...) })
}

// tryRun runs the peer in the foreground, for a start that should fail.
func (p *node) tryRun(flags ...string) result { return cli(p.t, append(p.RunArgs(), flags...)...) }

// stop sends SIGTERM, and requires a clean exit.
func (p *node) stop() {
	p.t.Helper()
	p.must(p.Stop)
}

// freeze suspends the process: its connections stay open, and nothing answers.
func (p *node) freeze() {
	p.t.Helper()
	p.must(func(context.Context) error { return p.Signal(syscall.SIGSTOP) })
	// The signal takes effect a moment after it is sent.
	eventually(p.t, func(ctx context.Context) error {
		ctx, cancel := context.WithTimeout(ctx, 200*time.Millisecond)
		defer cancel()
		if _, err := p.Client.Status(ctx); err == nil {
			return fmt.Errorf("%s still answers", p.Name)
		}
		return nil
	})
}

func (p *node) thaw() {
	p.t.Helper()
	p.must(func(context.Context) error { return p.Signal(syscall.SIGCONT) })
}

// awaitState waits until p believes that subject is in a state.
func (p *node) awaitState(subject *node, state client.State) {
	p.t.Helper()
	eventually(p.t, func(ctx context.Context) error { return p.Sees(ctx, subject.Peer, state) })
}

func (p *node) must(do func(context.Context) error) {
	p.t.Helper()
	ctx, cancel := context.WithTimeout(p.t.Context(), patience)
	defer cancel()
	if err := do(ctx); err != nil {
		p.t.Fatalf("%s: %v", p.Name, err)
	}
}

// eventually repeats check until it returns nil.
func eventually(t testing.TB, check func(context.Context) error) {
	t.Helper()
	within(t, patience, check)
}

// within is eventually for a limit that the product promises.
func within(t testing.TB, limit time.Duration, check func(context.Context) error) {
	t.Helper()
	ctx, cancel := context.WithTimeout(t.Context(), limit)
	defer cancel()
	if err := peerproc.Await(ctx, func() error { return check(ctx) }); err != nil {
		t.Fatalf("after %v: %v", limit, err)
	}
}
