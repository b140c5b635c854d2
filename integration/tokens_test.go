package integration

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"example.com/kith/api"
	"example.com/kith/api/client"
	"example.com/kith/internal/peerproc"
)

func TestATokenCallsAnyMemberUntilItIsRevoked(t *testing.T) {
	t.Parallel()
	n := startNetwork(t, 1)
	admin, member := n.peers[0], n.add()
	port, err := peerproc.FreePort()
	if err != nil {
		t.Fatal(err)
	}
	address := fmt.Sprint("127.0.0.1:", port)
	member.start("--token", admin.invite(), "--api", address)
	member.cli("token", "create", "ci", "--allow", "read:*").fails(1, "only an admin")
	admin.cli("token", "create", "ci", "--allow", "reed:*").fails(2, "not a grant")
	token := strings.TrimSpace(admin.cli("token", "create", "ci", "--allow", "write:app/*", "--allow", "backup:main").ok())
	bearing := func(token string, args ...string) result {
		return invocation{args: args, env: []string{"PEER_API=" + address, "PEER_API_TOKEN=" + token}}.run(t)
	}
	status := func(token, name string) int {
		req, _ := http.NewRequestWithContext(t.Context(), http.MethodPost, "http://"+address+"/kith.v1.ObjectService/Get", strings.NewReader(`{"name": "`+name+`"}`))
		req.Header = http.Header{"Content-Type": {"application/json"}, "Authorization": {"Bearer " + token}}
		res, err := (&http.Transport{DisableKeepAlives: true}).RoundTrip(req)
		if err != nil {
			t.Fatal(err)
		}
		defer res.Body.Close()
		return res.StatusCode
	}

	bearing(token, "put", "app/x", "1").ok()
	bearing(token, "get", "secret").fails(1, "read:secret")
	bearing("", "get", "app/x").fails(1, "PEER_API_TOKEN")
	if backup := bearing(token, "backup", "-").ok(); len(backup) == 0 {
		t.Error("the backup is empty")
	}
	if got := []int{status(token, "app/x"), status(token, "secret"), status("wrong", "app/x")}; !slices.Equal(got, []int{200, 403, 401}) {
		t.Errorf("the statuses are %v", got)
	}
	if writes := decode[[]client.AuditRecord](admin.cli("audit", "--object", "app/x", "--json")); writes[0].By.Name != "ci" {
		t.Errorf("the last write is %+v", writes)
	}

	remote, err := client.NewRemote(address, token)
	if err != nil {
		t.Fatal(err)
	}
	defer remote.Close()
	ctx, cancel := context.WithTimeout(t.Context(), patience)
	defer cancel()
	var ended error
	for update, err := range remote.Watch(ctx, "") {
		if ended = err; update.Current {
			admin.cli("token", "revoke", "ci").ok()
		}
	}
	if !errors.Is(ended, api.ErrDenied) || status(token, "app/x") != http.StatusUnauthorized {
		t.Errorf("after the revocation the watch ended with %v", ended)
	}
	bearing(token, "get", "app/x").fails(1, "revoked")

	var acts []string
	for _, r := range decode[[]client.AuditRecord](member.cli("audit", "--since", "1h", "--json")) {
		acts = append(acts, r.By.Name+" "+r.Action)
	}
	if !slices.Equal(acts, []string{"p1 invite", "p1 admit", "p1 token create", "p1 token revoke"}) {
		t.Errorf("the trail is %q", acts)
	}
	if strings.Contains(admin.Log()+member.Log(), token) || !strings.Contains(member.Log(), "refused a request") {
		t.Error("the logs have the token, or lack the refusals")
	}
}

// The survivor was away when the token was revoked, and the guest's grant withdrawn.
func TestWithdrawnAccessOutlivesNoDisaster(t *testing.T) {
	t.Parallel()
	n := startNetwork(t, 3)
	n.awaitReplicas(3)
	survivor, file := n.peers[0], filepath.Join(t.TempDir(), "main.kith")
	survivor.cli("promote", "p2").ok()
	survivor.cli("token", "create", "leaked", "--allow", "read:*").ok()
	survivor.cli("put", "secret", "x").ok()
	guest := n.addGuest("read:*")
	guest.cli("get", "secret").prints("x")
	guest.stop()
	survivor.cli("backup", file).ok()
	survivor.stop()
	n.peers[1].cli("access", "set", guest.Name, "--none", "--timeout=50s").ok()
	n.peers[1].cli("token", "revoke", "leaked", "--timeout=50s").ok()
	n.peers[1].Kill()
	n.peers[2].Kill()
	survivor.start()
	survivor.cli("restore", file, "--force", "--timeout=50s").ok()
	survivor.cli("token", "list", "--json", "--timeout=50s").prints("[]\n")
	guest.start()
	guest.cli("get", "secret", "--timeout=50s").fails(1, "permission denied")

	survivor.cli("token", "create", "app", "--allow", "read:*").ok()
	survivor.cli("access", "set", guest.Name, "--allow", "read:secret").ok()
	survivor.cli("restore", file, "--force", "--timeout=50s").ok()
	if tokens := survivor.cli("token", "list", "--timeout=50s").ok(); !strings.Contains(tokens, "app") || strings.Contains(tokens, "leaked") {
		t.Errorf("after a restore with a quorum, the tokens are:\n%s", tokens)
	}
	eventually(t, func(context.Context) error { return guest.cli("get", "secret").err() })
}
