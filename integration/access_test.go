package integration

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"google.golang.org/protobuf/proto"

	"example.com/kith/api/client"
	"example.com/kith/overlay/overlaypb"
)

// awaitExpulsion requires that the peer ends by itself, and says why.
func (p *node) awaitExpulsion() {
	p.t.Helper()
	p.must(func(ctx context.Context) error {
		if err := p.Wait(ctx); err == nil || ctx.Err() != nil || !strings.Contains(p.Log(), "was revoked") {
			return errors.Join(errors.New("it did not end as a revoked peer does"), err)
		}
		return nil
	})
}

// shuns returns an error while p counts subject as a member, or is connected to it.
func (p *node) shuns(ctx context.Context, subject *node) error {
	members, err := p.Client.Members(ctx)
	for _, m := range members {
		if m.Name == subject.Name && (m.State != client.Left || m.Path != "") {
			return fmt.Errorf("%s sees %+v", p.Name, m)
		}
	}
	return err
}

func TestRevocation(t *testing.T) {
	t.Parallel()
	n := startNetwork(t, 3)
	admin, member := n.peers[0], n.peers[1]
	n.awaitReplicas(3)
	victim, absent, shared := n.add(), n.add(), admin.invite("--uses", "5")
	victim.start("--token", shared)
	absent.start("--token", shared)
	eventually(t, n.whole)
	absent.stop()

	member.cli("revoke", victim.Name).fails(1, "only an admin")
	admin.cli("revoke", admin.Name).fails(2, "cannot revoke itself")
	admin.cli("revoke", "nobody").fails(3)
	if out := admin.cli("revoke", victim.Name).ok(); !strings.Contains(out, "Cancelled the invitations") {
		t.Errorf("revoke printed %q", out)
	}
	revoked := time.Now()
	within(t, 10*time.Second, func(ctx context.Context) error {
		return errors.Join(admin.shuns(ctx, victim), member.shuns(ctx, victim), n.peers[2].shuns(ctx, victim))
	})
	t.Logf("every member had cut it off after %s", time.Since(revoked))
	victim.awaitExpulsion()
	victim.tryRun().fails(1, "was revoked")
	n.add().tryRun("--token", shared).fails(1, "cancelled", "peer invite")

	admin.stop()
	absent.start()
	eventually(t, func(ctx context.Context) error { return absent.shuns(ctx, victim) })
}

func TestRevokingTheFounder(t *testing.T) {
	t.Parallel()
	n := startNetwork(t, 1)
	founder, heir, member := n.peers[0], n.add(), n.add()
	token := founder.invite() // it lists only the founder, who therefore admits its holder
	heir.start("--token", founder.invite("--role", "admin"))
	eventually(t, n.whole)
	heir.cli("revoke", founder.Name).fails(4, "no quorum in: main", "--force")

	member.start("--token", token)
	n.awaitReplicas(3)
	eventually(t, n.whole)
	leftover := founder.invite("--role", "admin")
	if r := decode[client.Revocation](heir.cli("revoke", founder.Name, "--json")); len(r.Kept) != 2 || len(r.CancelledInvitations) != 1 {
		t.Errorf("got %+v", r)
	}
	founder.awaitExpulsion()
	n.add().tryRun("--token", leftover).fails(1, "cancelled")

	member.stop()
	member.start()
	member.awaitState(heir, client.Alive)
	heir.awaitState(member, client.Alive)
	heir.cli("revoke", member.Name).fails(4, "--force")
	heir.cli("revoke", member.Name, "--force").ok()
	member.awaitExpulsion()
}

func TestInvitationsAreListedAndCancelled(t *testing.T) {
	t.Parallel()
	n := startNetwork(t, 1)
	admin, member := n.peers[0], n.add()
	soon, later := admin.invite("--uses", "3", "--ttl", "1h"), admin.invite("--role", "admin")
	member.start("--token", soon)
	admin.awaitState(member, client.Alive)

	open := decode[[]client.OpenInvitation](admin.cli("invite", "list", "--json"))
	if len(open) != 2 || open[0].Uses != 3 || len(open[0].UsedBy) != 1 || open[0].UsedBy[0].Name != member.Name || open[1].Role != client.RoleAdmin {
		t.Fatalf("got %+v", open)
	}
	member.cli("invite", "list").fails(1, "only an admin")
	admin.cli("invite", "cancel", "zz").fails(3, "peer invite list")
	admin.cli("invite", "cancel", open[0].ID[:6]).ok()
	admin.cli("invite", "cancel", later).ok()
	admin.cli("invite", "list", "--json").prints("[]\n")
	newcomer := n.add()
	newcomer.tryRun("--token", soon).fails(1, "cancelled")
	newcomer.tryRun("--token", admin.invite("--ttl", "1ms")).fails(1, "expired")
}

func TestDoctor(t *testing.T) {
	t.Parallel()
	n := startNetwork(t, 3)
	n.awaitReplicas(3)
	eventually(t, n.whole)
	p := n.peers[0]
	d := decode[client.Diagnosis](p.cli("doctor", "--json"))
	if len(d.Findings) > 0 || len(d.NeededBy) > 0 || d.Reachability != "loopback" || len(d.Links) != 2 ||
		d.Links[0].Path != client.PathLAN || d.Links[0].RTT <= 0 || d.Links[0].Version != d.Version {
		t.Errorf("got %+v", d)
	}

	n.peers[2].Kill()
	p.awaitState(n.peers[2], client.Dead)
	out := p.cli("doctor", "p3").ok()
	for _, phrase := range []string{"p3 cannot be reached", "peer run", "no quorum in main"} {
		if !strings.Contains(out, phrase) {
			t.Errorf("want %q in:\n%s", phrase, out)
		}
	}
}

func TestACopiedReplicaStopsVoting(t *testing.T) {
	t.Parallel()
	n := startNetwork(t, 3)
	n.awaitReplicas(3)
	witness, original, clone := n.peers[0], n.peers[1], n.add()
	original.stop()
	if err := os.CopyFS(clone.Dir, os.DirFS(original.Dir)); err != nil {
		t.Fatal(err)
	}
	original.start()
	eventually(t, n.whole)
	clone.start()
	for _, p := range []*node{witness, original, clone} {
		eventually(t, func(ctx context.Context) error {
			d, err := p.Client.Diagnose(ctx, "")
			if !slices.ContainsFunc(d.Findings, func(f client.Finding) bool {
				return strings.Contains(f.Text, "running twice") && strings.Count(f.Text, "/ip4/127.0.0.1/") == 2
			}) {
				return errors.Join(fmt.Errorf("%s finds %+v", p.Name, d.Findings), err)
			}
			return nil
		})
	}
	witness.cli("put", "a", "the other two are a quorum").ok()

	n.peers[2].Kill()
	if r := witness.cli("put", "b", "no quorum", "--timeout", "2s"); r.code != 5 && r.code != 6 {
		t.Fatalf("the duplicated replica voted: %v", r)
	}
	clone.Kill()
	original.stop()
	original.start()
	eventually(t, func(context.Context) error { return witness.cli("put", "c", "it votes again").err() })
}

func TestAMovedDirectoryMustBeAdopted(t *testing.T) {
	t.Parallel()
	p := newNetwork(t).add()
	p.cli("adopt").fails(3, "holds no peer")
	p.cli("init").ok()
	path := filepath.Join(p.Dir, "membership")
	var saved overlaypb.Membership
	content, err := os.ReadFile(path)
	if err = errors.Join(err, proto.Unmarshal(content, &saved)); err != nil {
		t.Fatal(err)
	}
	if len(saved.Machine) == 0 {
		t.Skip("this machine has no identifier")
	}
	saved.Machine[0]++
	content, err = proto.Marshal(&saved)
	if err = errors.Join(err, os.WriteFile(path, content, 0o600)); err != nil {
		t.Fatal(err)
	}
	p.tryRun().fails(4, "another machine", "peer adopt")
	p.cli("adopt").ok()
	p.start()
}
