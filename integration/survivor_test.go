package integration

import (
	"context"
	"crypto/sha256"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"example.com/kith/api/client"
)

func TestTheOnlySurvivorKeepsWholeTransactionsAndLargeObjects(t *testing.T) {
	t.Parallel()
	n := startNetwork(t, 3)
	n.awaitReplicas(3)
	a, b := n.peers[0], n.peers[1]
	transfer := func(p *node, x, y int) {
		p.pipe(fmt.Appendf(nil, `{"steps": [{"put": "x", "value": "%d"}, {"put": "y", "value": "%d"}]}`, x, y), "txn", "-", "--timeout=50s").ok()
	}
	large := largeValue(6)
	a.pipe(large, "put", "large", "-", "--timeout=50s").ok()
	eventually(t, func(context.Context) error { return wantFragments(largeFragments, a) })
	transfer(a, 200, 100)
	a.stop()
	transfer(b, 100, 200)
	a.start()
	a.holds("x", "100")
	b.Kill()
	n.peers[2].Kill()

	// It has as a rule fetched the rest of the transfer by now.
	if r := a.cli("group", "recover", "--force"); r.code == 0 {
		a.holds("y", "200")
	} else {
		r.fails(4, `"x"`, "--keep-partial")
		a.cli("group", "recover", "--force", "--keep-partial").ok()
	}
	a.holds("x", "100")
	a.hasLarge(large, "large")
}

func TestALostLargeObjectIsNamedAndBlocksNoBackup(t *testing.T) {
	t.Parallel()
	n := startNetwork(t, 2)
	a, file := n.peers[0], filepath.Join(t.TempDir(), "main.kith")
	a.group("set", "main", "--members=p1,p2")
	whole := largeValue(7)[:5<<20]
	gone, dir := largeValue(8)[:5<<20], t.TempDir()
	a.pipe(gone, "put", "gone", "-", "--timeout=50s").ok()
	a.cli("backup", file).ok()
	a.cli("backup", "--all", dir).ok()
	parts, _ := filepath.Glob(filepath.Join(a.Dir, "fragments", "*", "[0-9a-f]*"))
	a.pipe(whole, "put", "whole", "-", "--timeout=50s").ok()
	n.peers[1].Kill()
	noErrors(t, os.Remove(parts[0]))

	for _, command := range [][]string{{"group", "recover", "--force"}, {"backup", file}} {
		r := a.cli(append(command, "--json")...)
		if summary := decode[client.BackupSummary](r); !slices.Equal(summary.Lost, []string{"gone"}) || !strings.Contains(r.stderr, `"gone" is lost`) {
			t.Errorf("the lost object is not named: %v", r)
		}
	}
	a.cli("restore", file, "--group=copy").ok()
	a.hasLarge(whole, "whole", "--group=copy")
	a.cli("get", "gone", "--group=copy").fails(3)

	// The backups from before the loss outlast any number of later ones.
	for _, args := range [][]string{{file}, {"--all", dir}, {"--all", dir}} {
		a.cli(append([]string{"backup"}, args...)...).ok()
	}
	for _, in := range []string{filepath.Dir(file), dir} {
		kept, _ := filepath.Glob(filepath.Join(in, "main.before-loss-*.kith"))
		if len(kept) != 1 {
			t.Fatalf("the older backups are %v", kept)
		}
		a.cli("restore", kept[0], "--group=copy", "--force").ok()
		a.hasLarge(gone, "gone", "--group=copy")
	}

	// So does the backup from before a second loss under the same name.
	again := largeValue(9)[:5<<20]
	a.pipe(again, "put", "gone", "-", "--timeout=50s").ok()
	a.cli("backup", file).ok()
	parts, _ = filepath.Glob(filepath.Join(a.Dir, "fragments", "*", fmt.Sprintf("%x", sha256.Sum256(again[:1<<20]))))
	noErrors(t, os.Remove(parts[0]))
	a.cli("backup", file).ok()
	a.cli("backup", file).ok()
	kept, _ := filepath.Glob(filepath.Join(filepath.Dir(file), "main.before-loss-*-*.kith"))
	if len(kept) != 1 {
		t.Fatalf("the backups from before the second loss are %v", kept)
	}
	a.cli("restore", kept[0], "--group=copy", "--force").ok()
	a.hasLarge(again, "gone", "--group=copy")
}

func TestASurvivorThatIsInDoubtCanRecover(t *testing.T) {
	t.Parallel()
	n := startNetwork(t, 3)
	n.awaitReplicas(3)
	a, b := n.peers[0], n.peers[1]
	a.cli("put", "k", "one", "--timeout=50s").ok()
	a.stop()
	b.cli("put", "k", "two", "--timeout=50s").ok()
	b.stop()
	n.peers[2].Kill()
	for _, p := range []*node{a, b} {
		p.putBack(p.copyAside())
		p.start()
	}
	a.awaitOutput("group show", "its files are a copy")
	eventually(t, n.whole)
	a.cli("group", "recover", "--force").ok()
	b.holds("k", "two")
	b.cli("put", "k", "three", "--timeout=50s").ok()
}
