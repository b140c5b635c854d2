package integration

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"example.com/kith/api"
	"example.com/kith/api/client"
	"example.com/kith/internal/peerproc"
)

// subscriber is a `peer subscribe` that prints into files.
type subscriber struct{ stdout, stderr string }

func fileText(path string) string {
	text, _ := os.ReadFile(path)
	return string(text)
}

// subscribe returns once the subscriber has its place in the tree.
func (p *node) subscribe(t *testing.T, args ...string) subscriber {
	dir := t.TempDir()
	s := subscriber{filepath.Join(dir, "out"), filepath.Join(dir, "err")}
	stdout, err1 := os.Create(s.stdout)
	stderr, err2 := os.Create(s.stderr)
	ctx, stop := context.WithCancel(context.Background())
	cmd := peerproc.Command(ctx, binary(t), append([]string{"subscribe", "--show-path", "--data-dir", p.Dir}, args...)...)
	cmd.Stdout, cmd.Stderr = stdout, stderr
	if err := errors.Join(err1, err2, cmd.Start(), stdout.Close(), stderr.Close()); err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { stop(); _ = cmd.Wait() })
	s.awaitNotice(t, p.Name+"\n")
	return s
}

func (s subscriber) awaitNotice(t *testing.T, phrase string) {
	t.Helper()
	eventually(t, func(context.Context) error {
		if text := fileText(s.stderr); !strings.Contains(text, phrase) {
			return fmt.Errorf("the subscriber has not said %q in:\n%s", phrase, text)
		}
		return nil
	})
}

func (s subscriber) awaitLines(t *testing.T, count int) (lines []string) {
	t.Helper()
	eventually(t, func(context.Context) error {
		text := fileText(s.stdout)
		if lines = strings.Fields(text); strings.Count(text, "\n") < count {
			return fmt.Errorf("the subscriber has %d lines of %d, and says:\n%s", len(lines), count, fileText(s.stderr))
		}
		return nil
	})
	return lines
}

// publishSurely repeats a publication until its outcome is known.
func (p *node) publishSurely(ctx context.Context, topic, message string) (position uint64, err error) {
	for {
		position, err = p.Client.Publish(ctx, topic, []byte(message), client.RequestID(message))
		if ctx.Err() != nil || !errors.Is(err, api.ErrUnknown) && !errors.Is(err, api.ErrUnavailable) {
			return position, err
		}
	}
}

func TestSubscribersPrintOneOrderWhileTreeNodesDie(t *testing.T) {
	t.Parallel()
	n := startNetwork(t, 3)
	n.awaitReplicas(3)
	// In a pruned tree, the first subscriber of a zone relays to the second.
	pruned := filepath.Join(t.TempDir(), "peer.yaml")
	if err := os.WriteFile(pruned, []byte("topics: {tree: pruned}\nlabels: {zone: edge}\n"), 0o600); err != nil {
		t.Fatal(err)
	}
	token := n.peers[0].invite("--uses", "2")
	relay, leaf := n.add(), n.add()
	relay.launch("--token", token, "--config", pruned)
	leaf.launch("--token", token, "--config", pruned)
	n.awaitReady()
	eventually(t, n.whole)

	rootName := strings.Fields(strings.Split(fileText(relay.subscribe(t, "a").stderr), "Path:")[1])[0]
	root := n.peers[slices.IndexFunc(n.peers, func(p *node) bool { return p.Name == rootName })]
	survivors := n.except(root, relay) // two replicas, and the leaf
	subscribers := []subscriber{leaf.subscribe(t, "a", "b"), survivors[0].subscribe(t, "a", "b"), survivors[1].subscribe(t, "b", "a")}
	subscribers[0].awaitNotice(t, relay.Name+" > "+leaf.Name)

	ctx, cancel := context.WithTimeout(t.Context(), 2*patience)
	defer cancel()
	var acknowledged sync.Map // by position
	var count atomic.Int64
	var enough atomic.Bool
	var publishers sync.WaitGroup
	defer publishers.Wait()
	defer enough.Store(true)
	for i := range 5 {
		publishers.Go(func() {
			for k, last := 0, uint64(0); !enough.Load(); k++ {
				message := fmt.Sprintf("%d-%d", i, k)
				position, err := survivors[i%3].publishSurely(ctx, []string{"a", "b"}[k%2], message)
				if _, taken := acknowledged.LoadOrStore(position, message); err != nil || taken || position <= last {
					t.Errorf("%s got position %d after %d (taken: %v): %v", message, position, last, taken, err)
					return
				}
				last = position
				count.Add(1)
			}
		})
	}
	for _, fault := range []func(){relay.Kill, root.Kill, func() { enough.Store(true) }} {
		subscribers[0].awaitLines(t, int(count.Load())+50)
		fault()
	}
	publishers.Wait()

	want := make([]string, count.Load())
	for i := range want {
		message, _ := acknowledged.Load(uint64(i + 1))
		want[i] = fmt.Sprint(message)
	}
	for i, s := range subscribers {
		if got := s.awaitLines(t, len(want)); !slices.Equal(got, want) {
			t.Errorf("subscriber %d printed\n%v\nbut the publishers were told\n%v", i, got, want)
		}
	}
	leaf.cli("subscribe", "a", "b", "--after", "20", "--count", "100").prints(strings.Join(want[20:120], "\n") + "\n")

	if testing.Short() {
		return
	}
	// Without a quorum nothing is published, and a subscriber waits.
	survivors[0].Kill()
	leaf.awaitState(survivors[0], client.Dead)
	leaf.cli("publish", "a", "refused", "--timeout", "2s").fails(5, "quorum")
	root.start()
	if _, err := leaf.publishSurely(ctx, "a", "healed"); err != nil {
		t.Fatal(err)
	}
	if got := subscribers[0].awaitLines(t, len(want)+1); !slices.Equal(got[len(want):], []string{"healed"}) {
		t.Errorf("after the outage the subscriber printed %v", got[len(want):])
	}
}

func TestTopicCommands(t *testing.T) {
	t.Parallel()
	n := startNetwork(t, 2)
	p, q := n.peers[0], n.peers[1]

	q.cli("publish", "news", "first", "--id", "once", "--json").prints(`{"position":"1"}` + "\n")
	p.cli("publish", "news", "first", "--id", "once").prints("Published at position 1.\n")
	q.cli("publish", "news", "other", "--id", "once").fails(2, "different message")
	p.cli("publish", "elsewhere", "unwanted").ok()
	q.pipe([]byte("two\nlines"), "publish", "news", "-").ok()
	q.pipe([]byte("\uFEFFé\r\n\r\nlast"), "publish", "news", "-", "--lines").prints("Published 3 lines, up to position 6.\n")
	q.cli("subscribe", "news", "--oldest", "--count", "5").prints("first\n" + `two\nlines` + "\né\n\nlast\n")
	if m := decode[map[string]string](p.cli("subscribe", "news", "--after", "1", "--count", "1", "--json")); m["position"] != "3" || m["message"] != "two\nlines" {
		t.Errorf("resumed with %v", m)
	}
	p.cli("list", "--json").prints("[]\n")

	q.pipe(make([]byte, api.MaxPublishBytes+1), "publish", "news", "-").fails(2, "1 MiB")
	q.cli("publish", "", "x").fails(2, "topic name is empty")
	q.cli("publish", "news", "x", "--group", "absent").fails(3, "absent")
	q.cli("subscribe", "news", "--group", "absent").fails(3, "absent")
	q.cli("subscribe", "news", "--after", "7").fails(2, "position 6")

	t.Run("a slow subscriber delays nobody, and misses nothing", func(t *testing.T) {
		const count = 24 // MiB, which is past the relay's window and every buffer
		ctx, cancel := context.WithTimeout(t.Context(), patience)
		defer cancel()
		fast := q.subscribe(t, "done")
		var got []byte
		for delivery, err := range q.Client.Subscribe(ctx, []string{"bulk"}) {
			if err != nil {
				t.Fatal(err)
			}
			if got == nil { // it reads nothing until all is published, and the other has seen the end
				got = []byte{}
				for i := range count {
					if _, err := p.Client.Publish(ctx, "bulk", slices.Repeat([]byte{byte(i)}, api.MaxPublishBytes)); err != nil {
						t.Fatal(err)
					}
				}
				p.cli("publish", "done", "yes").ok()
				fast.awaitLines(t, 1)
			}
			for _, m := range delivery.Messages {
				if got = append(got, m.Data[0]); int(m.Data[0]) != len(got)-1 {
					t.Fatalf("it got %v", got)
				}
			}
			if len(got) == count {
				return
			}
		}
		t.Fatalf("it got only %v", got)
	})
}

func TestResumingPastTheRetentionFails(t *testing.T) {
	t.Parallel()
	p := newNetwork(t).add()
	config := filepath.Join(t.TempDir(), "peer.yaml")
	if err := os.WriteFile(config, []byte("topics: {retention: 1s}\n"), 0o600); err != nil {
		t.Fatal(err)
	}
	p.cli("init").ok()
	p.start("--config", config)
	p.cli("publish", "news", "old").ok()
	p.stop()
	p.start()
	p.cli("publish", "news", "new").ok()
	within(t, patience, func(context.Context) error {
		r := p.cli("subscribe", "news", "--after", "0", "--count", "1")
		if r.code != 3 || !strings.Contains(r.stderr, "start after 1") {
			time.Sleep(100 * time.Millisecond) // each look costs a process
			return errors.New(r.String())
		}
		return nil
	})
	p.cli("subscribe", "news", "--oldest", "--count", "1").prints("new\n")
}

func TestAFullLogRefusesNewMessagesAndKeepsTheOld(t *testing.T) {
	t.Parallel()
	p := newNetwork(t).add()
	config := filepath.Join(t.TempDir(), "peer.yaml")
	if err := os.WriteFile(config, []byte("topics: {max_mib: 1}\n"), 0o600); err != nil {
		t.Fatal(err)
	}
	p.cli("init").ok()
	p.start("--config", config)
	message := strings.Repeat("x", 100<<10)
	for i := range 10 {
		p.cli("publish", "news", message, "--id", fmt.Sprint("m", i)).ok()
	}
	if r := p.cli("publish", "news", message); r.code != 5 || !strings.Contains(r.stderr, "limit of 1 MiB") {
		t.Fatalf("exit code %d: %s", r.code, r.stderr)
	}
	p.cli("publish", "news", message, "--id", "m0").ok() // a repeat takes no room
	p.cli("publish", "news", "short").ok()
	p.cli("subscribe", "news", "--after", "9", "--count", "2").prints(message + "\nshort\n")
}

// The head alone does not tell of a restore, once it has passed the subscriber again.
func TestARestoreEndsASubscriberThatSleptThroughIt(t *testing.T) {
	t.Parallel()
	n := startNetwork(t, 2)
	p, sleeper := n.peers[0], n.peers[1]
	backup := filepath.Join(n.dir, "g.kith")
	p.group("create", "g", "--members=p1")
	p.cli("publish", "news", "kept", "--group=g").ok()
	p.cli("backup", backup, "--group=g").ok()
	s := sleeper.subscribe(t, "news", "--group=g")
	p.cli("publish", "news", "undone", "--group=g").ok()
	s.awaitLines(t, 1)

	sleeper.freeze()
	p.cli("restore", backup, "--group=g", "--force").ok()
	p.pipe([]byte("second\nthird\n"), "publish", "news", "-", "--lines", "--group=g", "--timeout=50s").ok()
	sleeper.thaw()
	s.awaitNotice(t, "was restored")
	if got := fileText(s.stdout); got != "undone\n" {
		t.Errorf("the subscriber mixed two histories: %q", got)
	}
	sleeper.cli("subscribe", "news", "--group=g", "--oldest", "--count=3").prints("kept\nsecond\nthird\n")
}
