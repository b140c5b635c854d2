package integration

import (
	"context"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"example.com/kith/api/client"
)

// The JSON that scripts rely on is spelt out here, and not taken from package
// client, so that a renamed field fails a test.
type (
	statusJSON struct {
		ID    string   `json:"id"`
		Name  string   `json:"name"`
		Addrs []string `json:"addrs"`
	}
	memberJSON struct {
		ID     string             `json:"id"`
		Name   string             `json:"name"`
		State  string             `json:"state"`
		Labels map[string]string  `json:"labels"`
		ARP    map[string]float64 `json:"arp"`
	}
	resourceJSON struct {
		Name     string            `json:"name"`
		PeerID   string            `json:"peer_id"`
		PeerName string            `json:"peer_name"`
		Attrs    map[string]string `json:"attrs"`
	}
)

func TestFivePeersSeeAndLocateEachOther(t *testing.T) {
	n := startNetwork(t, 5)
	within(t, 5*time.Second, n.whole)

	var ids []string
	for _, p := range n.peers {
		status := decode[statusJSON](p.cli("status", "--json"))
		if status.Name != p.Name || len(status.Addrs) != 2 || !strings.HasSuffix(status.Addrs[0], "/p2p/"+status.ID) {
			t.Fatalf("the status of %s is %+v", p.Name, status)
		}
		ids = append(ids, status.ID)
		p.cli("resource", "add", "disk-of-"+p.Name, "--attr", "owner="+p.Name).ok()
	}
	for i, p := range n.peers {
		checkMembers(t, decode[[]memberJSON](p.cli("members", "--json")), ids)

		// The first lookup must succeed: there is no retry here.
		h := (i + 2) % len(n.peers)
		holder := n.peers[h].Name
		found := decode[[]resourceJSON](p.cli("locate", "disk-of-"+holder, "--json"))
		if len(found) != 1 || found[0].Name != "disk-of-"+holder || found[0].PeerID != ids[h] ||
			found[0].PeerName != holder || found[0].Attrs["owner"] != holder {
			t.Errorf("%s located the disk of %s as %+v", p.Name, holder, found)
		}
	}

	first, second, third := n.peers[0], n.peers[1], n.peers[2]
	first.cli("locate", "no-such-thing").fails(3, "no-such-thing")
	third.cli("resource", "add", "disk-of-p2").ok()
	if found := decode[[]resourceJSON](first.cli("locate", "disk-of-p2", "--json")); len(found) != 2 {
		t.Errorf("two peers hold the name, but locate found %+v", found)
	}
	second.cli("resource", "rm", "disk-of-p2").ok()
	second.cli("resource", "rm", "disk-of-p2").fails(3)
	second.cli("resource", "list", "--json").prints("[]\n")
	found := decode[[]resourceJSON](first.cli("locate", "disk-of-p2", "--json"))
	if len(found) != 1 || found[0].PeerName != third.Name || found[0].Attrs == nil {
		t.Errorf("after one holder withdrew, locate found %+v", found)
	}
}

func checkMembers(t *testing.T, members []memberJSON, ids []string) {
	t.Helper()
	if len(members) != len(ids) {
		t.Fatalf("want %d members, got %+v", len(ids), members)
	}
	for i, m := range members {
		if m.ID != ids[i] || m.State != "alive" || m.Labels == nil {
			t.Errorf("member %d is %+v", i, m)
		}
		for _, name := range []string{"availability", "reliability", "performance", "score"} {
			if figure, ok := m.ARP[name]; !ok || figure < 0 || figure > 1 {
				t.Errorf("the %s of %s is missing or out of range: %v", name, m.Name, m.ARP)
			}
		}
		if m.ARP["performance"] == 0 {
			t.Errorf("the performance of %s was not measured", m.Name)
		}
	}
}

func TestKilledPeerDiesAndRejoinsWithoutItsInviter(t *testing.T) {
	t.Parallel()
	n := startNetwork(t, 4)
	inviter, observer, subject := n.peers[0], n.peers[1], n.peers[3]
	eventually(t, n.whole)
	subject.cli("resource", "add", "scanner").ok()

	subject.Kill()
	var seen []client.State
	eventually(t, func(ctx context.Context) error {
		members, err := observer.Client.Members(ctx)
		if err != nil {
			return err
		}
		state := members[slices.IndexFunc(members, func(m client.Member) bool { return m.Name == subject.Name })].State
		if seen = slices.Compact(append(seen, state)); state != client.Dead {
			return errors.New("the killed peer is " + string(state))
		}
		return nil
	})
	if !slices.Contains(seen, client.Transit) {
		t.Errorf("the killed peer went through %v, and was never in transit", seen)
	}
	observer.cli("locate", "scanner").fails(3)

	inviter.Kill()
	subject.start()
	eventually(t, n.whole)
	if found := decode[[]resourceJSON](observer.cli("locate", "scanner", "--json")); len(found) != 1 {
		t.Errorf("after its holder restarted, locate found %+v", found)
	}
}

func TestFrozenPeerDiesAndComesBack(t *testing.T) {
	t.Parallel()
	n := startNetwork(t, 3)
	n.awaitReplicas(3)
	frozen, other := n.peers[0], n.peers[1]
	eventually(t, n.whole)

	frozen.freeze()
	other.cli("put", "k", "written meanwhile", "--timeout", "30s").ok()
	other.awaitState(frozen, client.Dead)
	frozen.thaw()
	frozen.cli("get", "k", "--timeout", "30s").prints("written meanwhile")
	eventually(t, n.whole)
}

func TestSIGTERMStopsCleanly(t *testing.T) {
	t.Parallel()
	p := startNetwork(t, 1).peers[0]
	if info, err := os.Stat(p.Dir); err != nil || info.Mode().Perm() != 0o700 {
		t.Fatalf("the data directory must have mode 0700: %v, %v", info, err)
	}
	before := decode[statusJSON](p.cli("status", "--json"))
	p.cli("put", "k", "v").ok()
	p.stop()
	if _, err := os.Stat(filepath.Join(p.Dir, "api.sock")); !errors.Is(err, fs.ErrNotExist) {
		t.Errorf("the socket was left behind: %v", err)
	}
	p.start()
	p.cli("get", "k").prints("v")
	if after := decode[statusJSON](p.cli("status", "--json")); after.ID != before.ID {
		t.Errorf("the peer's ID changed from %s to %s", before.ID, after.ID)
	}
}

func TestLeaveHandsOverAndStops(t *testing.T) {
	t.Parallel()
	n := startNetwork(t, 4)
	eventually(t, n.whole)
	leaver := n.awaitReplicas(3)[1]
	stayer := n.peers[0]
	leaver.cli("put", "k", "v").ok()

	leaver.cli("leave", "--timeout", "30s").ok()
	leaver.must(leaver.Wait)
	stayer.awaitState(leaver, client.Left)
	if slices.Contains(n.awaitReplicas(3), leaver) {
		t.Error("the peer that left still holds a replica")
	}
	stayer.cli("get", "k").prints("v")
	if r := leaver.tryRun(); r.code == 0 || !strings.Contains(r.stderr, "left") {
		t.Errorf("a peer that has left must say so when it is run: %v", r)
	}
}

func TestReloadNeedsAFile(t *testing.T) {
	t.Parallel()
	startNetwork(t, 1).peers[0].cli("reload").fails(4, "--config")
}

func TestOnlyAdminsInvite(t *testing.T) {
	t.Parallel()
	n := startNetwork(t, 2)
	founder, member, admin, last := n.peers[0], n.peers[1], n.add(), n.add()
	member.cli("invite").fails(1, "admin")

	token := founder.invite("--role", "admin")
	admin.start("--token", token)
	if r := last.tryRun("--token", token); r.code == 0 || !strings.Contains(r.stderr, "peer invite") {
		t.Fatalf("a token for one use admitted a second peer, or did not say what to do: %v", r)
	}
	last.start("--token", admin.invite())
	eventually(t, n.whole)
}
