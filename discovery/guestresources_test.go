package discovery

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/miekg/dns"
	"google.golang.org/protobuf/proto"

	"example.com/kith/api"
	"example.com/kith/discovery/locate/locatepb"
	"example.com/kith/internal/access"
	"example.com/kith/overlay/rpc"
)

func guestWith(t *testing.T, grants ...string) *access.Caller {
	t.Helper()
	parsed, err := access.ParseAll(grants)
	if err != nil {
		t.Fatal(err)
	}
	return access.NewCaller(access.Guest, "id", "shop", parsed)
}

// offerAsGuest holds an echo, which answers "guest", as GuestResources would.
func (p *testPeer) offerAsGuest(t *testing.T, name string) {
	t.Helper()
	spec := Spec{Name: name, Attrs: map[string]string{guestAttr: "shop", "port": "22"}, Open: (&echo{holder: "guest"}).open}
	if _, err := p.hold(t.Context(), guestSource+"shop", spec); err != nil {
		t.Fatal(err)
	}
}

func TestAGuestsServiceDoesNotPassForAMembers(t *testing.T) {
	t.Parallel()
	peers := startPeers(t, 3)
	user, host, holder := peers[0], peers[1], peers[2]
	ctx := t.Context()

	host.offerAsGuest(t, "till")
	if got, err := user.request(ctx, Target{Name: "till"}); got != "guest" {
		t.Errorf("the only holder is a guest, and %q answers: %v", got, err)
	}
	for _, from := range []*testPeer{user, host} {
		if got, err := from.request(ctx, Target{Name: "till", Peer: "p1"}); !errors.Is(err, api.ErrNotFound) {
			t.Errorf("a connection for p1 alone went to %q: %v", got, err)
		}
	}
	for _, kind := range []uint16{dns.TypeA, dns.TypeSRV} {
		if reply := user.ask(t, question("till.resource.kith.", kind), false); len(reply.Answer) > 0 || reply.Rcode != dns.RcodeSuccess {
			t.Errorf("DNS leads to the guest's member: %v", reply.Answer)
		}
	}

	own := holder.offerEcho(t, Spec{Name: "till"})
	time.Sleep(refreshAfter) // the age of what the user remembers
	if got, err := user.request(ctx, Target{Name: "till"}); got != "p2" {
		t.Errorf("a member has the service now, and %q answers: %v", got, err)
	}
	own.refuse.Store(true)
	for range 2 {
		if got, err := user.request(ctx, Target{Name: "till"}); !errors.Is(err, api.ErrUnavailable) {
			t.Errorf("the member refuses a connection, and %q answers: %v", got, err)
		}
	}

	host.offerAsGuest(t, "wiki")
	if _, err := holder.Add(ctx, Spec{Name: "wiki", Port: 8080}); err != nil {
		t.Fatal(err)
	}
	if _, err := holder.Move(ctx, "wiki", "p1"); !errors.Is(err, api.ErrCondition) || !holder.holds("wiki") {
		t.Errorf("a move has left a member's service to a guest: %v", err)
	}
}

func TestAGuestsResourcesGoWithItsGrant(t *testing.T) {
	t.Parallel()
	host, guest := startPeers(t, 1)[0], guestWith(t, "offer:till", "offer:wiki", "service:vault")
	held := host.ForGuest(guest, func(context.Context) (rpc.Stream, error) { return nil, io.EOF })
	defer held.Close()
	hold := func(names ...string) error {
		var resources [][]byte
		for _, name := range names {
			encoded, _ := proto.Marshal(&locatepb.Location{Name: name})
			resources = append(resources, encoded)
		}
		return held.Hold(t.Context(), resources)
	}
	if err := hold("vault"); !errors.Is(err, api.ErrDenied) || host.holds("vault") {
		t.Errorf("a service that the guest may only reach: %v", err)
	}
	if err := hold("till"); err != nil || !host.holds("till") {
		t.Fatalf("it is not held: %v", err)
	}
	if err := hold("wiki", "wiki"); !errors.Is(err, api.ErrInvalid) {
		t.Errorf("a name that is given twice: %v", err)
	}
	rest, _ := guestWith(t, "offer:wiki", "service:till").Grants()
	guest.SetGrants(rest)
	if err := held.update(func() {}); host.holds("till") {
		t.Errorf("it is held without a grant: %v", err)
	}
}

func TestAGuestCannotTellWhichPeersExist(t *testing.T) {
	t.Parallel()
	synctest.Test(t, func(t *testing.T) {
		t.Cleanup(func() { time.Sleep(time.Minute) }) // the libraries' last timers run out
		peers := startHosts(t, 4, 20*time.Millisecond)
		peers[1].offerEcho(t, Spec{Name: "wiki"})
		ctx := access.WithCaller(t.Context(), guestWith(t, "service:wiki"))
		if got, err := peers[0].request(ctx, Target{Name: "wiki", Peer: "p1"}); got != "p1" {
			t.Errorf("the holder answers %q, %v", got, err)
		}
		peers[3].shutDown(t)
		for _, target := range []Target{{Name: "wiki"}, {Name: "WIKI", AnyCase: true}, {Port: 22}} {
			answers := map[string]bool{}
			for _, target.Peer = range []string{"p0", "p2", "p3", "nobody", peers[2].self.String()[:shortID]} {
				began := time.Now()
				_, err := peers[0].request(ctx, target)
				answers[fmt.Sprint(api.Code(err), strings.ReplaceAll(fmt.Sprint(err), target.Peer, "PEER"), time.Since(began))] = true
			}
			if len(answers) != 1 {
				t.Errorf("the refusals differ: %v", answers)
			}
		}
	})
}

func TestOnlyMembersLearnWhyAServiceFails(t *testing.T) {
	t.Parallel()
	peers := startPeers(t, 2)
	closed, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	address := closed.Addr().String()
	_ = closed.Close()
	for _, spec := range []Spec{{Name: "closed", Address: address}, {Name: "failing", Address: address, Check: Check{TCP: true}}} {
		if _, err := peers[1].Add(t.Context(), spec); err != nil {
			t.Fatal(err)
		}
		for _, caller := range []*access.Caller{nil, guestWith(t, "service:*")} {
			_, err := peers[0].request(access.WithCaller(t.Context(), caller), Target{Name: spec.Name, Peer: "p1"})
			if err == nil || strings.Contains(fmt.Sprint(err), address) != (caller == nil) {
				t.Errorf("%v dials %s: %v", caller, spec.Name, err)
			}
		}
	}
}

// The member notices only later that the connection from before a guest's restart is dead.
func TestAGuestsServiceIsReachedThroughItsLatestConnection(t *testing.T) {
	t.Parallel()
	host, guest := startPeers(t, 1)[0], guestWith(t, "offer:till")
	till, _ := proto.Marshal(&locatepb.Location{Name: "till", Protocol: string(TCP)})
	for i := range 10 {
		this := fmt.Errorf("connection %d", i)
		held := host.ForGuest(guest, func(context.Context) (rpc.Stream, error) { return nil, this })
		defer held.Close()
		if err := held.Hold(t.Context(), [][]byte{till}); err != nil {
			t.Fatal(err)
		}
		if _, err := host.request(t.Context(), Target{Name: "till"}); !strings.Contains(fmt.Sprint(err), this.Error()) {
			t.Fatalf("after %v: %v", this, err)
		}
	}
}
