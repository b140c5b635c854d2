package integration

import (
	"context"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"testing"
)

func TestRevocationOutlivesAnOlderBackup(t *testing.T) {
	t.Parallel()
	n := startNetwork(t, 1)
	founder, heir, witness, victim := n.peers[0], n.add(), n.add(), n.add()
	founder.group("set", "main", "--members=p1")
	heir.start("--token", founder.invite("--role=admin"))
	witness.start("--token", founder.invite())
	victim.start("--token", founder.invite())
	eventually(t, n.whole)
	file := filepath.Join(t.TempDir(), "main.kith")
	heir.cli("put", "k", "saved").ok()
	heir.cli("backup", file).ok()

	// Neither the backup nor the admin that restores it knows of the revocation.
	heir.Kill()
	victim.Kill()
	founder.cli("revoke", victim.Name, "--timeout=50s").ok()
	eventually(t, func(ctx context.Context) error { return witness.shuns(ctx, victim) })
	founder.Kill()
	witness.Kill()
	heir.start()
	heir.cli("restore", file, "--force").ok()

	witness.start()
	witness.holds("k", "saved")
	eventually(t, func(ctx context.Context) error { return heir.shuns(ctx, victim) })
	victim.launch()
	victim.awaitExpulsion()
}

func (p *node) complainsOf(phrase string) {
	p.t.Helper()
	if r := p.cli("doctor"); !strings.Contains(r.stdout, phrase) {
		p.t.Errorf("want %q from %v", phrase, r)
	}
}

func TestOnlyReplicaIsDamaged(t *testing.T) {
	t.Parallel()
	p, file := startNetwork(t, 1).peers[0], filepath.Join(t.TempDir(), "main.kith")
	p.cli("put", "k", "in a table").ok()
	p.cli("backup", file).ok()
	last := p.version("k")
	p.stop()
	p.spoil("*.sst", "in a table")
	p.tryRun().fails(1, "only cop", "peer salvage")
	cli(t, "salvage", p.Dir, filepath.Join(t.TempDir(), "salvaged.kith"), "--set-aside").ok()
	p.start()

	p.complainsOf("store.damaged")

	// An empty group would say "not found", which is a wrong answer too.
	p.cli("get", "k", "--timeout=2s").fails(5, "peer restore")
	p.cli("group", "recover", "--force").fails(2, "no copy", "peer restore")
	p.cli("restore", file).ok()
	p.holds("k", "in a table")
	if now := p.version("k"); now <= last {
		t.Errorf("versions went from %d back to %d", last, now)
	}
}

func TestReplicaThatLostItsStoreDoesNotVote(t *testing.T) {
	t.Parallel()
	n := startNetwork(t, 3)
	n.awaitReplicas(3)
	holder, emptied, behind := n.peers[0], n.peers[1], n.peers[2]
	holder.cli("put", "k", "old").ok()
	behind.Kill()
	holder.cli("put", "k", "new", "--timeout=50s").ok()
	holder.Kill()
	emptied.Kill()
	noErrors(t, os.RemoveAll(filepath.Join(emptied.Dir, "store")))

	// These two are a majority of the peers, and neither has the write.
	emptied.start()
	behind.start()
	eventually(t, n.whole)
	behind.cli("get", "k", "--timeout=2s").fails(5)

	holder.start()
	emptied.holds("k", "new")
	behind.holds("k", "new")
}

func TestFencingTokensJumpAtARestore(t *testing.T) {
	t.Parallel()
	p, file := startNetwork(t, 1).peers[0], filepath.Join(t.TempDir(), "main.kith")
	fence := func() uint64 {
		token, err := strconv.ParseUint(strings.TrimSpace(p.cli("lock", "door", "--", "printenv", "PEER_FENCE").ok()), 10, 64)
		noErrors(t, err)
		return token
	}
	fence()
	p.cli("backup", file).ok()
	// The second restore comes before the clock has moved on.
	for range 2 {
		before := fence()
		p.cli("restore", file, "--force").ok()
		if after := fence(); after <= before {
			t.Fatalf("tokens went from %d back to %d", before, after)
		}
	}
}

func TestRevokingAnAdminKeepsThoseItAdmittedSinceTheBackup(t *testing.T) {
	t.Parallel()
	n := startNetwork(t, 1)
	founder, heir, late := n.peers[0], n.add(), n.add()
	founder.group("set", "main", "--members=p1")
	heir.start("--token", founder.invite("--role=admin"))
	file := filepath.Join(t.TempDir(), "main.kith")
	heir.cli("put", "k", "saved").ok()
	heir.cli("backup", file).ok()
	heir.stop() // or it might be the one to admit
	late.start("--token", founder.invite())
	heir.start()
	eventually(t, n.whole)

	founder.Kill()
	heir.cli("restore", file, "--force").ok()
	out := decode[struct{ Kept []any }](heir.cli("revoke", founder.Name, "--json", "--timeout=50s"))
	if len(out.Kept) != 2 {
		t.Fatalf("of the two whom the founder admitted, these stay: %v", out.Kept)
	}
	late.holds("k", "saved")
}
