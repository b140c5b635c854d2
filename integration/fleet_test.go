package integration

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"example.com/kith/api/client"
	"example.com/kith/internal/peerproc"
)

// lineFeed is a command that keeps running, and prints one JSON document a line.
type lineFeed[T any] struct {
	t    *testing.T
	path string
	stop func()
}

func startFeed[T any](t *testing.T, dataDir string, args ...string) lineFeed[T] {
	path := filepath.Join(t.TempDir(), "out")
	out, err := os.Create(path)
	ctx, cancel := context.WithCancel(context.Background())
	cmd := peerproc.Command(ctx, binary(t), append(args, "--json", "--data-dir", dataDir)...)
	cmd.Stdout = out
	if err := errors.Join(err, cmd.Start(), out.Close()); err != nil {
		t.Fatal(err)
	}
	stop := func() { cancel(); _ = cmd.Wait() }
	t.Cleanup(stop)
	return lineFeed[T]{t, path, stop}
}

func (f lineFeed[T]) all() (docs []T) {
	for line := range strings.Lines(fileText(f.path)) {
		var doc T
		if strings.HasSuffix(line, "\n") {
			if err := json.Unmarshal([]byte(line), &doc); err != nil {
				f.t.Fatalf("%q: %v", line, err)
			}
			docs = append(docs, doc)
		}
	}
	return docs
}

func (f lineFeed[T]) last() (doc T) {
	if docs := f.all(); len(docs) > 0 {
		return docs[len(docs)-1]
	}
	return doc
}

// askFleet returns who replied to a query and who is missing, by name.
func askFleet(t *testing.T, p *node, code int, args ...string) (replied, missing string) {
	t.Helper()
	r := p.cli(append([]string{"query", "--json"}, args...)...)
	var answer struct {
		Complete         bool
		Replies, Missing []client.MissingPeer
	}
	if err := json.Unmarshal([]byte(r.stdout), &answer); err != nil || r.code != code || answer.Complete != (len(answer.Missing) == 0) ||
		answer.Replies == nil || answer.Missing == nil {
		t.Fatalf("want exit code %d (%v): %s", code, err, r)
	}
	names := func(peers []client.MissingPeer) string {
		var names []string
		for _, p := range peers {
			names = append(names, p.PeerName)
		}
		slices.Sort(names)
		return strings.Join(names, " ")
	}
	return names(answer.Replies), names(answer.Missing)
}

func TestQueriesAndBroadcasts(t *testing.T) {
	t.Parallel()
	n := newNetwork(t)
	// Nobody is declared dead in time, so only the deadline can end a wait.
	patient := filepath.Join(t.TempDir(), "peer.yaml")
	if err := os.WriteFile(patient, []byte("monitor: {suspicion: 1m}\n"), 0o600); err != nil {
		t.Fatal(err)
	}
	asker := n.add()
	asker.cli("init").ok()
	asker.start("--config", patient)
	token := asker.invite("--uses", "3")
	for _, zone := range []string{"eu", "eu", "us"} {
		n.add().launch("--token", token, "--config", patient, "--label", "zone="+zone)
	}
	n.awaitReady()
	eventually(t, n.whole)
	expect := func(code int, replied, missing string, args ...string) {
		t.Helper()
		if got, lacking := askFleet(t, asker, code, args...); got != replied || lacking != missing {
			t.Errorf("%v: %q replied, and %q are missing", args, got, lacking)
		}
	}
	expect(0, "p1 p2 p3 p4", "", "ping")
	expect(0, "p1 p2 p3 p4", "", "ping", "--fanout", "1")
	expect(0, "p2 p3", "", "info", "--where", `labels.zone == "eu"`)
	expect(3, "", "", "ping", "--where", `labels.zone == "mars"`)
	expect(3, "", "", "nonsense")
	if table := asker.cli("query", "info").ok(); strings.Count(table, `"zone":"eu"`) != 2 {
		t.Errorf("info printed:\n%s", table)
	}
	asker.cli("query", "ping", "--where", "labels.zone ==").fails(2, "broken at 1:")
	asker.cli("broadcast", "halt", "--where", "").fails(2, "--where is empty")
	asker.cli("broadcast", "large", strings.Repeat("x", 16<<10+1)).fails(2, "16 KiB")

	eu, us := startFeed[client.Event](t, n.peers[1].Dir, "events", "--current"), startFeed[client.Event](t, n.peers[3].Dir, "events", "--current")
	awaitEvents := func(feed lineFeed[client.Event], want string) {
		t.Helper()
		eventually(t, func(context.Context) error {
			got, events := "", feed.all()
			for _, e := range events {
				if b := e.Broadcast; e.Kind == client.BroadcastEvent {
					got += fmt.Sprintf("%s:%s:%s ", b.PeerName, b.Name, b.Payload)
				}
			}
			if len(events) == 0 || got != want {
				return fmt.Errorf("the broadcasts are %q, want %q", got, want)
			}
			return nil
		})
	}
	awaitEvents(eu, "")
	awaitEvents(us, "")
	asker.cli("broadcast", "flush", "--where", `labels.zone == "eu"`).prints("Reached 2 members.\n")
	asker.pipe([]byte("v1.4"), "broadcast", "deploy", "-", "--fanout", "2").prints("Reached 4 members.\n")
	awaitEvents(eu, "p1:flush: p1:deploy:v1.4 ")
	awaitEvents(us, "p1:deploy:v1.4 ")

	n.peers[2].freeze()
	began := time.Now()
	// The command gives up at its timeout, so an answer shows that the query ended by then.
	expect(1, "p1 p2 p4", "p3", "ping", "--timeout", "4s", "--fanout", "1")
	if took := time.Since(began); took < 3*time.Second {
		t.Errorf("the query gave up on the frozen peer after %v", took)
	}
	expect(0, "p4", "", "ping", "--where", `labels.zone == "us"`)
	if r := asker.cli("broadcast", "again", "--timeout", "3s"); r.code != 1 || !strings.Contains(r.stderr, "3 of 4 members; missing: p3 (") {
		t.Error(r)
	}
	n.peers[2].Kill()
	expect(1, "p1 p2 p4", "p3", "ping", "--timeout", "1h")
}

// awaitLeader waits until exactly one of the candidates leads, and the others follow it.
func awaitLeader(t *testing.T, candidates map[*node]lineFeed[client.Leadership]) (leader *node) {
	t.Helper()
	eventually(t, func(context.Context) error {
		leader = nil
		for p, feed := range candidates {
			if feed.last().Leading {
				leader = p
			}
		}
		for p, feed := range candidates {
			if now := feed.last(); leader == nil || now.LeaderName != leader.Name || now.Leading != (p == leader) {
				return fmt.Errorf("%s has printed %+v", p.Name, feed.all())
			}
		}
		return nil
	})
	return leader
}

func TestElectionsOutliveLeadersAndQuorums(t *testing.T) {
	t.Parallel()
	for _, algorithm := range []string{"echo", "extinction"} {
		t.Run(algorithm, func(t *testing.T) {
			t.Parallel()
			n := startNetwork(t, 3)
			eventually(t, n.whole)
			n.peers[0].cli("elect", "boss", "--algorithm", "lottery").fails(2, "echo or extinction")
			candidates := map[*node]lineFeed[client.Leadership]{}
			stand := func(p *node) {
				candidates[p] = startFeed[client.Leadership](t, p.Dir, "elect", "boss", "--algorithm", algorithm)
			}
			for _, p := range n.peers {
				stand(p)
			}
			first := awaitLeader(t, candidates)

			candidates[first].stop()
			delete(candidates, first)
			second := awaitLeader(t, candidates)
			if shown := decode[client.Leadership](first.cli("elect", "boss", "--show", "--json")); shown.LeaderName != second.Name || shown.Leading {
				t.Errorf("--show printed %+v, and %s leads", shown, second.Name)
			}
			stand(first)

			second.freeze()
			frozen := candidates[second]
			delete(candidates, second)
			awaitLeader(t, candidates)
			second.thaw()
			frozen.stop() // it may have given up on its peer
			stand(second)

			for len(candidates) > 1 {
				leader := awaitLeader(t, candidates)
				leader.Kill()
				eventually(t, func(context.Context) error {
					if candidates[leader].last().Leading {
						return errors.New("a candidate still leads without its peer")
					}
					return nil
				})
				delete(candidates, leader)
			}
			last := awaitLeader(t, candidates)
			expectDead := strings.Join([]string{n.except(last)[0].Name, n.except(last)[1].Name}, " ")
			for _, p := range n.except(last) {
				last.awaitState(p, client.Dead)
			}
			if replied, missing := askFleet(t, last, 1, "ping"); replied != last.Name || missing != expectDead {
				t.Errorf("%q replied, and %q are missing", replied, missing)
			}
			askFleet(t, last, 0, "ping", "--alive")
		})
	}
}
