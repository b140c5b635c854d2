package integration

import (
	"context"
	"errors"
	"os"
	"strings"
	"testing"

	"example.com/kith/api/client"
)

// copyOf stops p for as long as it takes to copy its directory to a new peer's.
func (n *network) copyOf(p *node) *node {
	n.t.Helper()
	p.stop()
	clone := n.add()
	noErrors(n.t, os.CopyFS(clone.Dir, os.DirFS(p.Dir)))
	p.start()
	return clone
}

// findsItHasLeft starts a copy of a peer that has left, and requires that it ends and says why.
func (p *node) findsItHasLeft() {
	p.t.Helper()
	p.launch()
	p.must(func(ctx context.Context) error {
		if err := p.Wait(ctx); err == nil || ctx.Err() != nil || !strings.Contains(p.Log(), "has left") {
			return errors.Join(errors.New("it did not end as a peer that has left does"), err)
		}
		return nil
	})
}

func TestACopyOfAPeerThatLeftStaysOut(t *testing.T) {
	t.Parallel()
	n := startNetwork(t, 3)
	admin, leaver := n.peers[0], n.peers[2]
	n.awaitReplicas(3)
	admin.cli("put", "k", "old").ok()
	clone := n.copyOf(leaver)

	departure := decode[client.Departure](leaver.cli("leave", "--json", "--timeout=50s"))
	leaver.must(leaver.Wait)
	admin.cli("put", "k", "new", "--timeout=50s").ok()
	clone.findsItHasLeft()

	// The copy still has a replica, which must count for nothing under its new ID.
	token := admin.invite("--uses", "2")
	for _, p := range []*node{leaver, clone} {
		p.start("--token", token)
		if id := decode[client.Status](p.cli("status", "--json")).ID; !departure.Recorded || id == departure.ID {
			t.Errorf("%s came back as %s after %+v", p.Name, id, departure)
		}
		p.cli("get", "k", "--timeout=50s").prints("new")
	}
}

func TestTheLastAdminLeavesOnlyByForce(t *testing.T) {
	t.Parallel()
	n := startNetwork(t, 2)
	founder, member := n.peers[0], n.peers[1]
	founder.cli("put", "k", "v").ok()
	founder.cli("leave").fails(4, "no other admin", "--force")

	second := n.add()
	second.start("--token", founder.invite("--role", "admin"))
	n.awaitReplicas(3)
	founder.cli("leave", "--timeout=50s").ok()
	founder.must(founder.Wait)

	second.cli("leave", "--timeout=50s").fails(4, "no other admin")
	second.cli("leave", "--force", "--timeout=50s").ok()
	second.must(second.Wait)
	member.cli("get", "k", "--timeout=50s").prints("v")
}
