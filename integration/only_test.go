package integration

import (
	"bytes"
	"context"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"testing"

	"example.com/kith/api/client"
)

func TestGroupIsKeptOnlyOnNamedPeers(t *testing.T) {
	t.Parallel()
	const secret = "the-payroll-of-december"
	n := startNetwork(t, 3)
	n.awaitReplicas(3)
	admin, p2, p3 := n.peers[0], n.peers[1], n.peers[2]
	holders := func(g client.Group) (names []string) {
		for _, m := range g.Members {
			names = append(names, m.Name)
		}
		return names
	}
	admin.cli("group", "create", "pay", "--only", "p2,p3", "--replicas", "3").fails(2, "too many")
	admin.cli("group", "create", "pay", "--only", "p2", "--members", "p3").fails(2, "not among")
	group := decode[client.Group](admin.cli("group", "create", "pay", "--only", "p2,p3", "--json"))
	if !slices.Equal(holders(group), []string{"p2", "p3"}) || len(group.Only) != 2 {
		t.Fatalf("the group is %+v", group)
	}
	admin.cli("put", "--group", "pay", "small", secret).ok()
	admin.pipe(bytes.Repeat([]byte(secret), 250_000), "put", "--group", "pay", "large", "-").ok()
	admin.cli("get", "--group", "pay", "small").prints(secret)
	admin.cli("group", "set", "pay", "--add", "p1").fails(2, "not among")
	backup := filepath.Join(t.TempDir(), "pay.backup")
	admin.cli("backup", "--group", "pay", backup).ok()
	admin.cli("restore", "--force", backup).fails(1, "kept only on")

	admin.cli("group", "create", "notes", "--consistency", "causal", "--only", "p2,p3").ok()
	p3.cli("put", "--group", "notes", "a", secret).ok()
	admin.cli("get", "--group", "notes", "a").fails(1, "kept only on")
	if leaked := filesWith(t, admin.Dir, secret); len(leaked) > 0 || len(filesWith(t, p3.Dir, secret)) == 0 {
		t.Errorf("the secret is in %q, or not on p3", leaked)
	}

	// A peer that is taken off the list gives up what it has.
	admin.cli("group", "set", "notes", "--only", "p2").ok()
	p3.cli("get", "--group", "notes", "a").fails(1, "kept only on p2")
	eventually(t, func(context.Context) error { return p2.cli("get", "--group", "notes", "a").err() })
	if group = decode[client.Group](admin.cli("group", "set", "pay", "--only", "p2", "--json")); !slices.Equal(holders(group), []string{"p2"}) {
		t.Errorf("the group is %+v", group)
	}
	eventually(t, func(context.Context) error {
		if left := filesWith(t, filepath.Join(p3.Dir, "fragments"), secret); len(left) > 0 {
			return fmt.Errorf("p3 still has %q", left)
		}
		return nil
	})
	if group = decode[client.Group](admin.cli("group", "set", "pay", "--anywhere", "--json")); len(group.Members) != 3 || len(group.Only) > 0 {
		t.Errorf("the group is %+v", group)
	}
	admin.cli("get", "--group", "pay", "small").prints(secret)
}

func TestTaskNamesWhoCanUseIt(t *testing.T) {
	t.Parallel()
	n := startNetwork(t, 2)
	admin, other, worker := n.peers[0], n.peers[1], n.add()
	welcome, unwelcome := n.addGuest("task:greet"), n.add()
	unwelcome.start("--token", admin.invite("--role", "guest", "--allow", "task:greet"), "--name", "p2")
	config := filepath.Join(t.TempDir(), "peer.yaml")
	id := decode[statusJSON](welcome.cli("status", "--json")).ID
	noErrors(t, os.WriteFile(config, fmt.Appendf(nil, "tasks:\n  greet: {command: [echo, hello], allow: [p2, %s]}\n", id), 0o600))
	worker.start("--token", admin.invite(), "--config", config)
	eventually(t, func(context.Context) error { return other.cli("task", "run", "greet").err() })
	eventually(t, func(context.Context) error { return welcome.cli("task", "run", "greet").err() })
	welcome.cli("task", "run", "greet").prints("hello\n")
	admin.cli("task", "run", "greet").fails(1, "does not allow")
	unwelcome.cli("task", "run", "greet").fails(1, "does not allow")
}
