package kith

import (
	"bytes"
	"fmt"
	"strings"
	"testing"
	"time"

	"example.com/kith/api"
	"example.com/kith/api/client"
)

func (g granting) checkTrail(since time.Time, want string) {
	g.Helper()
	records, unread, err := g.admin.Audit(g.ctx, since)
	var acts []string
	for _, r := range records {
		acts = append(acts, strings.TrimSpace(fmt.Sprint(r.By.Name, " ", r.Action, " ", r.Subject)))
	}
	if got := strings.Join(acts, "; "); got != want || len(unread) > 0 || err != nil {
		g.Errorf("the trail is %q, without %v, %v; want %q", got, unread, err, want)
	}
}

func (g granting) checkWriter(group, name, want string) {
	g.Helper()
	r, err := g.admin.LastWrite(g.ctx, name, client.InGroup(group))
	if got := r.By.Kind + " " + r.By.Name; got != want || time.Since(r.Time).Abs() > time.Hour {
		g.Errorf("%s in %s was written by %q at %v, %v; want %q", name, group, got, r.Time, err, want)
	}
}

func TestTheAuditTrailAndWritersOutlastARestore(t *testing.T) {
	t.Parallel()
	g, one := startGranting(t, testConfig(t)), client.GroupSettings{Replicas: new(1)}
	g.must(g.admin.CreateGroup(g.ctx, "other", one))
	g.must(g.admin.SetGroup(g.ctx, "other", one))
	g.must(g.admin.CreateGroup(g.ctx, "weak", client.GroupSettings{Consistency: api.Causal, Replicas: new(1)}))
	c := g.bearer("ci", "write:* write@other:* write@weak:*")
	if _, _, err := g.admin.CreateToken(g.ctx, "ci", []string{"read:x"}, 0); err == nil {
		t.Error("two tokens have one name")
	}
	const before = "test group create other; test group set other; test group create weak; test token create ci"
	g.checkTrail(time.Time{}, before)

	g.must(g.admin.Put(g.ctx, "own", nil))
	g.must(g.admin.Put(g.ctx, "put", nil))
	g.must(c.Put(g.ctx, "put", nil))
	g.must(c.Put(g.ctx, "put", nil, client.InGroup("weak")))
	g.must(c.Call(g.ctx, "thread", "counter.add", []byte("1"), client.Decentralised()))
	g.must(c.Txn(g.ctx, new(client.Txn).IfExists("own").Put("across", nil), client.InGroup("main")))
	g.must(c.Txn(g.ctx, new(client.Txn).IfExists("own", client.InGroup("main")).Put("marked", nil, client.InGroup("main")), client.InGroup("other")))
	g.checkWriter("weak", "put", "token ci")
	g.absent(g.admin.LastWrite(g.ctx, "missing"))

	var file bytes.Buffer
	g.must(g.admin.Backup(g.ctx, "main", &file))
	backedUp := time.Now()
	g.must(g.admin.RevokeToken(g.ctx, "ci"))
	g.must(g.admin.Restore(g.ctx, &file, client.RestoreOptions{Force: true}))
	g.checkTrail(time.Time{}, before+"; test token revoke ci; test restore main")
	g.checkTrail(backedUp, "test token revoke ci; test restore main")
	g.checkWriter("main", "own", "peer test")
	for _, name := range []string{"put", "thread", "across", "marked"} {
		g.checkWriter("main", name, "token ci")
	}
	if tokens, err := g.admin.Tokens(g.ctx); len(tokens) > 0 || err != nil {
		t.Errorf("the restore brought back %v, %v", tokens, err)
	}
}
