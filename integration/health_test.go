package integration

import (
	"context"
	"net/http"
	"os"
	"testing"

	"example.com/kith/api/client"
)

func TestAReplicaThatDoesNotVoteShowsAlikeEverywhere(t *testing.T) {
	t.Parallel()
	n := newNetwork(t)
	a := n.add()
	a.cli("init").ok()
	a.start("--http=127.0.0.1:0")
	b, c, outsider, twin := n.add(), n.add(), n.add(), n.add()
	token := a.invite("--uses=3")
	b.start("--token", token)
	c.start("--token", token)
	n.awaitReplicas(3)
	outsider.start("--token", token)
	web := dashboardOf(t, a)
	a.awaitOutput("doctor", "yes: no group loses its quorum")

	b.stop()
	noErrors(t, os.CopyFS(twin.Dir, os.DirFS(b.Dir)))
	b.start()
	eventually(t, n.whole)
	twin.start()
	b.awaitOutput("doctor", "running twice")
	twin.Kill()

	// The metrics come first: they ask nobody.
	web.await("/metrics", http.StatusOK, `kith_group_replicas_up\{group="main"\} 2`, `kith_group_failures_tolerated\{group="main"\} 0`)
	for _, p := range []*node{a, b, c, outsider} {
		p.awaitOutput("group show", "not-voting", "its identity was seen running twice")
		p.awaitOutput("doctor", "p2 does not vote in main")
	}
	a.awaitOutput("doctor", "no: there would be no quorum in main")
	a.cli("revoke", c.Name).fails(4, "no quorum in: main")
	web.await("/readyz/quorum", http.StatusOK)
	c.stop()
	web.await("/readyz/quorum", http.StatusServiceUnavailable)
	web.await("/metrics", http.StatusOK, `kith_group_writable\{group="main"\} 0`)

	b.stop()
	b.start()
	web.await("/metrics", http.StatusOK, `kith_group_replicas_up\{group="main"\} 2`, `kith_group_writable\{group="main"\} 1`)
	eventually(t, func(context.Context) error { return a.cli("put", "k", "v").err() })
}

func TestRevokingAPeerThatSeemsDeadSparesTheGroupThatWaitsForIt(t *testing.T) {
	t.Parallel()
	n := startNetwork(t, 2)
	admin, holder := n.peers[0], n.peers[1]
	eventually(t, n.whole)
	admin.group("create", "other", "--members=p2")
	holder.Kill()
	admin.awaitState(holder, client.Dead)
	admin.cli("revoke", holder.Name, "--timeout=50s").fails(4, "no quorum in: other", "--force")
	admin.cli("revoke", holder.Name, "--force", "--timeout=50s").ok()
}
