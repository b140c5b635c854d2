package nat

import (
	"strings"
	"testing"
	"time"

	"google.golang.org/protobuf/types/known/durationpb"

	kithv1 "example.com/kith/api/kith/v1"
)

func TestFindings(t *testing.T) {
	type (
		self = kithv1.DiagnoseResponse
		link = kithv1.Link
	)
	hub := &kithv1.PeerRef{Name: "hub"}
	for _, test := range []struct {
		self  *self
		other *link
		want  []string
	}{
		{&self{Reachability: "public"}, &link{Path: "direct"}, nil},
		{&self{Reachability: "hidden"}, &link{}, []string{"problem: Nobody outside"}},
		{&self{Reachability: "hidden", Relays: []*kithv1.PeerRef{hub}}, &link{Error: "no answer"},
			[]string{"problem: ben cannot be reached: no answer", "note: This peer depends on one relay, hub"}},
		{&self{}, &link{Error: "incompatible versions", Refused: true}, []string{"problem: ben and this peer do not accept each other: incompatible"}},
		{&self{Udp: "blocked"}, &link{Path: "relayed", Relay: hub},
			[]string{"note: UDP is blocked", "note: ben is relayed through hub, because both are hidden and UDP is blocked here"}},
		{&self{}, &link{Path: "relayed", Relay: hub, Udp: "remapped"}, []string{"note: ben is relayed through hub, because both are hidden and the NAT there"}},
		{&self{}, &link{ClockSkew: durationpb.New(-time.Minute)}, []string{"problem: The clock of ben is 1m0s behind"}},
		{&self{}, &link{ClockSkew: durationpb.New(6 * time.Second), Rtt: durationpb.New(4 * time.Second)}, []string{"note: A round trip to ben takes 4s"}},
		{&self{Version: "v1"}, &link{Version: "v2"}, []string{"note: ben runs version v2, and this peer v1"}},
	} {
		test.other.Peer = &kithv1.PeerRef{Name: "ben"}
		test.self.Links = []*link{test.other}
		got := Findings(test.self, nil)
		if len(got) != len(test.want) {
			t.Fatalf("got %v, want %q", got, test.want)
		}
		for i, f := range got {
			if !strings.HasPrefix(f.Severity+": "+f.Text, test.want[i]) || f.Advice == "" {
				t.Errorf("got %v, want %q with advice", f, test.want[i])
			}
		}
	}
}
