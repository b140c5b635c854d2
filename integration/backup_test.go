package integration

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	"example.com/kith/api/client"
)

func (p *node) version(name string) uint64 {
	p.t.Helper()
	return decode[objectJSON](p.cli("get", name, "--json", "--timeout=50s")).Version
}

// holds requires an object's value, and allows time for the group to come back.
func (p *node) holds(name, value string, flags ...string) {
	p.t.Helper()
	p.cli(append([]string{"get", name, "--timeout=50s"}, flags...)...).prints(value)
}

// chainLinks is how many objects a chain's writer sets to each number, in turn.
const chainLinks = 4

// writeChains writes a chain through each peer until stop is called. At any one
// moment, the numbers along a chain never rise, and differ by at most 1.
func writeChains(t *testing.T, peers []*node) (acknowledged []atomic.Int64, stop func()) {
	acknowledged = make([]atomic.Int64, len(peers))
	var stopped atomic.Bool
	var writers sync.WaitGroup
	for w, p := range peers {
		writers.Go(func() {
			for i := chainLinks; !stopped.Load(); i++ {
				ctx, cancel := context.WithTimeout(context.Background(), patience)
				_, err := p.Client.Put(ctx, fmt.Sprint("chain/", w, "/", i%chainLinks), fmt.Append(nil, i/chainLinks))
				if cancel(); err != nil {
					t.Errorf("through %s: %v", p.Name, err)
					return
				}
				acknowledged[w].Store(int64(i))
			}
		})
	}
	stop = func() { stopped.Store(true); writers.Wait() }
	t.Cleanup(stop)
	return acknowledged, stop
}

// requireChain requires that a chain is as it was at one moment, no earlier than a write.
func (p *node) requireChain(group string, w int, noEarlierThan int64) {
	p.t.Helper()
	var links [chainLinks]int
	writes := chainLinks - 1
	for i := range links {
		links[i], _ = strconv.Atoi(p.cli("get", fmt.Sprint("chain/", w, "/", i), "--group", group).ok())
		if writes += links[i]; i > 0 && (links[i] > links[i-1] || links[i] < links[0]-1) {
			p.t.Fatalf("chain %d was never %v", w, links)
		}
	}
	if int64(writes) < noEarlierThan {
		p.t.Fatalf("chain %d is %v, which lacks write %d", w, links, noEarlierThan)
	}
}

func TestBackupUnderLoadAndRestore(t *testing.T) {
	t.Parallel()
	n := startNetwork(t, 3)
	n.awaitReplicas(3)
	admin, member, file := n.peers[0], n.peers[1], filepath.Join(t.TempDir(), "main.kith")
	large := largeValue(4)[:5<<20]
	admin.pipe(large, "put", "large", "-", "--timeout=50s").ok()
	admin.cli("put", "k", "saved").ok()
	admin.cli("call", "hits", "counter.add", "1", "--id=once").prints("1\n")
	token := admin.invite()

	acknowledged, stop := writeChains(t, n.peers)
	before := make([]int64, len(n.peers))
	eventually(t, func(context.Context) error {
		for w := range before {
			if before[w] = acknowledged[w].Load(); before[w] < 5*chainLinks {
				return errors.New("the writers have hardly begun")
			}
		}
		return nil
	})
	if saved := decode[client.BackupSummary](member.cli("backup", file, "--json")); saved.Group != "main" || saved.Objects != 3+3*chainLinks {
		t.Fatalf("saved %+v", saved)
	}
	stop()
	admin.cli("put", "k", "later").ok()
	admin.cli("put", "new", "later").ok()
	last := admin.version("new")

	whole, err := os.ReadFile(file)
	if err != nil {
		t.Fatal(err)
	}
	admin.pipe(whole[:len(whole)-1], "restore", "-", "--force").fails(2, "damaged", "nothing was restored")
	admin.pipe([]byte(strings.Replace(string(whole), "saved", "faked", 1)), "restore", "-", "--force").fails(2, "checksum")
	admin.pipe([]byte("hello"), "restore", "-", "--force").fails(2, "not a file that `peer backup` wrote")
	member.cli("restore", file, "--force").fails(1, "only an admin")
	admin.cli("restore", file).fails(4, "--force")
	admin.cli("group", "recover", "--force").fails(4, "needs no recovery")
	member.holds("k", "later")

	admin.cli("restore", file, "--force").ok()
	member.holds("k", "saved")
	member.cli("get", "new").fails(3)
	member.hasLarge(large, "large")
	member.cli("call", "hits", "counter.add", "1", "--id=once").prints("1\n")
	for w := range before {
		member.requireChain("main", w, before[w])
	}
	if now := member.version("k"); now <= last {
		t.Errorf("versions went from %d back to %d", last, now)
	}
	n.awaitReplicas(3)
	n.add().tryRun("--token", token).fails(1, "invitation", "peer invite")

	fresh := startNetwork(t, 1).peers[0]
	fresh.cli("restore", file).ok()
	fresh.holds("k", "saved")
	fresh.hasLarge(large, "large")
	fresh.cli("restore", file, "--group=copy").ok()
	fresh.holds("k", "saved", "--group=copy")
}

func TestRestoreAfterALostQuorum(t *testing.T) {
	t.Parallel()
	n := startNetwork(t, 3)
	n.awaitReplicas(3)
	admin, lost, file := n.peers[0], n.peers[1:], filepath.Join(t.TempDir(), "main.kith")
	admin.cli("put", "k", "saved").ok()
	admin.cli("backup", file).ok()
	lost[0].cli("put", "k", "later").ok()
	for _, p := range lost {
		p.Kill()
	}
	admin.cli("restore", file).ok()
	admin.holds("k", "saved")
	admin.cli("put", "k", "anew").ok()

	// The old replicas are a majority of the old group.
	for _, p := range lost {
		p.launch()
	}
	n.awaitReady()
	for _, p := range lost {
		p.holds("k", "anew")
	}
	n.awaitReplicas(3)

	// Had they only been cut off, their later writes could be had back.
	var kept []string
	eventually(t, func(context.Context) error {
		if kept, _ = filepath.Glob(filepath.Join(lost[0].Dir, "superseded", "main-*.kith")); len(kept) != 1 {
			return fmt.Errorf("%s kept %q", lost[0].Name, kept)
		}
		return nil
	})
	admin.cli("restore", kept[0], "--group=old").ok()
	admin.holds("k", "later", "--group=old")
}

func TestRecoveryFromASurvivor(t *testing.T) {
	t.Parallel()
	n := startNetwork(t, 1)
	founder, heir, other := n.peers[0], n.add(), n.add()
	heir.start("--token", founder.invite("--role=admin"))
	other.start("--token", founder.invite())
	n.awaitReplicas(3)
	witness, victim := n.add(), n.add()
	witness.start("--token", founder.invite())
	victim.start("--token", founder.invite())
	eventually(t, n.whole)
	founder.group("set", "main", "--members=p1,p2,p3")
	token := heir.invite()
	heir.cli("put", "k", "acknowledged").ok()
	last := heir.version("k")

	// Of the survivors, only one that holds no replica hears of the revocation.
	heir.Kill()
	victim.Kill()
	founder.cli("revoke", victim.Name, "--timeout=50s").ok()
	eventually(t, func(ctx context.Context) error { return witness.shuns(ctx, victim) })
	founder.Kill()
	other.Kill()
	heir.start()

	witness.cli("group", "recover", "--force").fails(2, "no copy")
	heir.cli("group", "recover").fails(4, "p1", "p3", "--force")
	heir.cli("group", "recover", "--force").ok()
	witness.holds("k", "acknowledged")
	if now := witness.version("k"); now <= last {
		t.Errorf("versions went from %d back to %d", last, now)
	}
	witness.cli("put", "k", "anew").ok()

	eventually(t, func(ctx context.Context) error { return heir.shuns(ctx, victim) })
	victim.launch()
	victim.awaitExpulsion()
	n.add().tryRun("--token", token).fails(1, "invitation", "peer invite")
	n.add().start("--token", heir.invite())
	other.start()
	other.holds("k", "anew")
}
