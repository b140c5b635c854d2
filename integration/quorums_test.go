package integration

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"sync"
	"testing"

	"example.com/kith/api/client"
)

// startZones runs a peer for each letter, in the zone of that name, and waits
// until they all see each other.
func startZones(t testing.TB, zones string) *network {
	t.Helper()
	n := newNetwork(t)
	founder := n.add()
	founder.cli("init").ok()
	founder.start("--label", "zone="+zones[:1])
	token := founder.invite("--uses", fmt.Sprint(len(zones)-1))
	for _, zone := range zones[1:] {
		n.add().launch("--token", token, "--label", "zone="+string(zone))
	}
	n.awaitReady()
	eventually(t, n.whole)
	return n
}

func (p *node) group(args ...string) client.Group {
	p.t.Helper()
	return decode[client.Group](p.cli(slices.Concat([]string{"group", "--json", "--timeout=50s"}, args)...))
}

// bySeat returns the names of a group's members in the order of their seats.
func bySeat(group client.Group) string {
	names := make([]string, len(group.Members))
	for _, m := range group.Members {
		names[m.Seat-1] = m.Name
	}
	return strings.Join(names, ",")
}

func TestZonesSurviveWhatStopsAMajority(t *testing.T) {
	t.Parallel()
	n := startZones(t, "aaabbbccc")
	p := n.peers
	for _, form := range []string{"zones", "majority"} {
		if group := p[0].group("create", form, "--replicas=9", "--quorum", form); group.Quorum != form || len(group.Members) != 9 {
			t.Fatalf("%+v", group)
		}
		p[0].cli("put", "k", "before", "--group", form).ok()
	}
	for _, i := range []int{2, 5, 6, 7, 8} {
		p[i].Kill()
	}
	p[3].cli("get", "k", "--group=zones", "--timeout=50s").prints("before")
	p[1].cli("put", "k", "after", "--group=zones", "--timeout=50s").ok()
	p[4].cli("get", "k", "--group=zones", "--timeout=50s").prints("after")
	p[4].cli("get", "k", "--group=majority", "--timeout=1s").fails(5, "no quorum")

	p[4].Kill()
	p[0].cli("get", "k", "--group=zones", "--timeout=1s").fails(5, "no quorum")
}

// countThrough adds 1 to a counter through each of the peers, again and again,
// until stop is called. stop checks that each value was given out once.
func countThrough(t *testing.T, group string, peers []*node) (stop func()) {
	stopped, cancel := context.WithCancel(t.Context())
	results := make([][]int, len(peers))
	var callers sync.WaitGroup
	for i, p := range peers {
		callers.Go(func() {
			for stopped.Err() == nil {
				ctx, cancel := context.WithTimeout(t.Context(), patience)
				result, err := p.Client.Call(ctx, "hits", "counter.add", []byte("1"), client.InGroup(group))
				value, _ := strconv.Atoi(string(result))
				if cancel(); err != nil && t.Context().Err() == nil {
					t.Errorf("through %s: %v", p.Name, err)
					return
				}
				results[i] = append(results[i], value)
			}
		})
	}
	t.Cleanup(callers.Wait)
	return func() {
		cancel()
		callers.Wait()
		values := slices.Sorted(slices.Values(slices.Concat(results...)))
		for i, value := range values {
			if value != i+1 {
				t.Fatalf("the counter gave %d in place of %d", value, i+1)
			}
		}
		peers[0].cli("call", "hits", "counter.get", "--group", group).prints(fmt.Sprintln(len(values)))
	}
}

func TestTheQuorumSystemChangesUnderLoad(t *testing.T) {
	t.Parallel()
	n := startZones(t, "aabbb")
	admin := n.peers[0]
	file := func(text string) string {
		path := filepath.Join(t.TempDir(), "quorum.yaml")
		if err := os.WriteFile(path, []byte(text), 0o600); err != nil {
			t.Fatal(err)
		}
		return path
	}
	admin.group("create", "g")
	stop := countThrough(t, "g", n.peers[3:])
	for _, c := range []struct{ flags, form, seats string }{
		{"--quorum=weighted:p5=2,p1=1,p2=1,p3=1", "weighted:2,1,1,1:read=3:write=3", "p5,p1,p2,p3"},
		{"--quorum=" + file("groups: [[p3,p2], [p3,p1], [p3,p4], [p1,p2,p4]]"), "custom", "p3,p2,p1,p4"},
		{"--quorum=rowa", "read-one-write-all", "p3,p2,p1,p4"},
		{"--quorum=grid:2x2 --members=p4,p2,p3,p1", "grid:2x2", "p4,p2,p3,p1"},
	} {
		if group := admin.group(append([]string{"set", "g"}, strings.Fields(c.flags)...)...); group.Quorum != c.form || bySeat(group) != c.seats {
			t.Fatalf("after %s: %+v", c.flags, group)
		}
	}
	stop()

	set := func(flags ...string) result { return admin.cli(append([]string{"group", "set", "g"}, flags...)...) }
	set("--quorum", file("peers: [p1,p2,p3,p4]\nvotes: [1,1,1,1]\nquorum: 2")).fails(2, "{p1,p2} and {p3,p4}")
	set("--quorum=grid:3x3").fails(2, "9 replicas")
	set("--replicas=5").fails(2, "grid:2x2 is for 4 replicas")

	set("--replace-after=1s").ok()
	n.peers[2].Kill()
	eventually(t, func(ctx context.Context) error {
		group, err := admin.Client.Group(ctx, "g")
		if err == nil && (group.Quorum != "grid:2x2" || bySeat(group) != "p4,p2,p5,p1") {
			err = fmt.Errorf("p5 has not taken the seat of p3: %+v", group)
		}
		return err
	})
}

func TestAGroupFollowsAdvice(t *testing.T) {
	t.Parallel()
	n := startZones(t, "aaaaa")
	p := n.peers
	admin := p[0]
	for group, form := range map[string]string{"self": "auto", "told": "majority"} {
		admin.group("create", group, "--replicas=5", "--replace-after=0", "--quorum", form)
		admin.cli("put", "k", "v", "--group", group).ok()
	}
	p[3].Kill()
	p[4].Kill()
	admin.awaitState(p[3], client.Dead)
	admin.awaitState(p[4], client.Dead)

	advice := decode[struct{ Command string }](admin.cli("quorum", "advise", "--group=told", "--json"))
	if want := "peer group set told --quorum weighted:p1=1,p2=1,p3=1,p4=0,p5=0:read=2:write=2"; advice.Command != want {
		t.Fatalf("got %q, want %q", advice.Command, want)
	}
	admin.group(strings.Fields(advice.Command)[2:]...)
	eventually(t, func(ctx context.Context) error {
		group, err := admin.Client.Group(ctx, "self")
		if err == nil && (!group.Available || group.Voting.Levels[0][0].Write != 2) {
			err = fmt.Errorf("the votes are still %+v", group.Voting)
		}
		return err
	})
	for _, group := range []string{"self", "told"} { // so that the new votes have settled
		admin.cli("put", "k", "w", "--group", group, "--timeout=50s").ok()
	}

	p[2].Kill()
	for _, group := range []string{"self", "told"} {
		admin.cli("put", "k", "x", "--group", group, "--timeout=50s").ok()
		p[1].cli("get", "k", "--group", group, "--timeout=50s").prints("x")
	}
}
