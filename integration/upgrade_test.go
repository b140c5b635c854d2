package integration

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	"example.com/kith/api"
	"example.com/kith/api/client"
	"example.com/kith/internal/peerproc"
)

var released = flag.String("released", "", "the `binary` of the last release, for TestUpgrade; scripts/test-upgrade builds it")

// addReleased names a peer that runs the last release, through a link, until upgrade is called.
func (n *network) addReleased() *node {
	p := n.add()
	link := p.Dir + ".bin"
	noErrors(n.t, os.Symlink(*released, link))
	var err error
	p.Peer, err = peerproc.New(link, p.Name, p.Dir)
	noErrors(n.t, err)
	return p
}

func (p *node) releasedCLI(args ...string) result {
	cmd := peerproc.Command(p.t.Context(), *released, append([]string{"--data-dir", p.Dir, "--timeout=50s"}, args...)...)
	var stderr strings.Builder
	cmd.Stderr = &stderr
	stdout, _ := cmd.Output() // the exit code tells
	return result{p.t, args, string(stdout), stderr.String(), cmd.ProcessState.ExitCode()}
}

func (p *node) upgrade() {
	p.stop()
	noErrors(p.t, os.Remove(p.Dir+".bin"), os.Symlink(binary(p.t), p.Dir+".bin"))
	p.start()
}

// transferLoad moves one unit at a time from a counter in main to one in another
// group, through each of the peers, and repeats a request until it is answered.
type transferLoad struct {
	acknowledged []atomic.Int64
	stop         func()
}

const transferFunds = 1_000_000

func startTransferLoad(t *testing.T, peers []*node) *transferLoad {
	w := &transferLoad{acknowledged: make([]atomic.Int64, len(peers))}
	var stopped atomic.Bool
	var writers sync.WaitGroup
	for i, p := range peers {
		writers.Go(func() {
			for !stopped.Load() {
				ctx, cancel := context.WithTimeout(context.Background(), 2*patience)
				id := client.RequestID(fmt.Sprint(p.Name, "-", w.acknowledged[i].Load()))
				var err error
				_ = peerproc.Await(ctx, func() error {
					_, err = p.Client.Call(ctx, "from", "counter.transfer", []byte(`{"to": "to", "amount": 1, "group": "other"}`), id)
					if errors.Is(err, api.ErrUnavailable) || errors.Is(err, api.ErrUnknown) {
						return err
					}
					return nil
				})
				if cancel(); err != nil {
					t.Errorf("through %s: %v", p.Name, err)
					return
				}
				w.acknowledged[i].Add(1)
			}
		})
	}
	w.stop = func() { stopped.Store(true); writers.Wait() }
	t.Cleanup(w.stop)
	return w
}

// awaitProgress waits for some more transfers through every peer.
func (w *transferLoad) awaitProgress(t *testing.T) {
	t.Helper()
	for i := range w.acknowledged {
		wanted := w.acknowledged[i].Load() + 3
		eventually(t, func(context.Context) error {
			if w.acknowledged[i].Load() < wanted {
				return fmt.Errorf("writes through p%d have stopped", i+1)
			}
			return nil
		})
	}
}

func TestUpgradeOnePeerAtATimeUnderWrites(t *testing.T) {
	if *released == "" {
		t.Skip("it needs the last release; run scripts/test-upgrade")
	}
	n := newNetwork(t)
	admin := n.addReleased()
	admin.releasedCLI("init").ok()
	admin.start()
	token := strings.TrimSpace(admin.releasedCLI("invite", "--uses=9").ok())
	for range 3 {
		n.addReleased().start("--token", token)
	}
	n.awaitReplicas(3)
	eventually(t, n.whole)
	first := n.peers
	admin.releasedCLI("group", "create", "other", "--members=p2,p3,p4").ok()
	admin.releasedCLI("group", "create", "weak", "--consistency=causal").ok()
	admin.releasedCLI("put", "from", strconv.Itoa(transferFunds)).ok()
	large, backup := largeValue(1), filepath.Join(t.TempDir(), "main.kith")
	admin.pipe(large, "put", "large", "-", "--timeout=50s").ok()
	admin.releasedCLI("backup", backup).ok()
	first[3].releasedCLI("resource", "add", "wiki").ok()

	writes := startTransferLoad(t, first)
	var fence, position uint64
	var published strings.Builder
	for step, p := range []*node{first[1], first[3], first[0], first[2]} {
		writes.awaitProgress(t)
		p.upgrade()
		eventually(t, n.whole)
		writes.awaitProgress(t)
		for _, q := range first {
			word := fmt.Sprint(step, q.Name)
			q.cli("put", "k", word, "--group=weak", "--timeout=50s").ok()
			p.awaitValue("weak", "k", word)
			next := decode[struct {
				Position uint64 `json:",string"`
			}](q.cli("publish", "news", word, "--json", "--timeout=50s")).Position
			held, _ := strconv.ParseUint(strings.TrimSpace(q.cli("lock", "door", "--timeout=50s", "--", "printenv", "PEER_FENCE").ok()), 10, 64)
			if next <= position || held <= fence {
				t.Fatalf("at %s the position went from %d to %d, and the fencing token from %d to %d", q.Name, position, next, fence, held)
			}
			position, fence = next, held
			fmt.Fprintln(&published, word)
			eventually(t, func(context.Context) error { return q.cli("locate", "wiki").err() })
		}
		p.hasLarge(large, "large")
		if step == 1 { // both versions can join, and hold a replica, while the network is mixed
			n.add().start("--token", token)
			n.addReleased().start("--token", token)
			eventually(t, n.whole)
			admin.releasedCLI("group", "set", "other", "--members=p3,p5,p6").ok()
		}
	}
	n.peers[5].upgrade()
	writes.awaitProgress(t)
	writes.stop()

	var total int64
	for i := range writes.acknowledged {
		total += writes.acknowledged[i].Load()
	}
	t.Logf("%d transfers", total)
	for _, p := range n.peers {
		p.holds("from", fmt.Sprint(transferFunds-total))
		p.holds("to", fmt.Sprint(total), "--group=other")
		p.cli("subscribe", "news", "--oldest", "--count=16", "--timeout=50s").prints(published.String())
	}
	eventually(t, func(context.Context) error {
		if r := admin.cli("doctor"); strings.Contains(r.ok(), "problem:") {
			return errors.New(r.String())
		}
		return nil
	})
	admin.cli("restore", backup, "--group=saved", "--timeout=50s").ok()
	admin.hasLarge(large, "large", "--group=saved")
}
