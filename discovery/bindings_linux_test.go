package discovery

import (
	"fmt"
	"net"
	"net/netip"
	"strings"
	"testing"

	"github.com/libp2p/go-libp2p/core/peer"
	"github.com/miekg/dns"
)

func TestAnswersNameOnlyWhereAServiceListens(t *testing.T) {
	t.Parallel()
	peers := startPeers(t, 2)
	asker, holder := peers[0], peers[1]
	// These stand for the holder's addresses on its LAN. Nothing connects to them.
	asker.ips = func(peer.ID) []netip.Addr {
		return []netip.Addr{netip.MustParseAddr("127.0.0.2"), netip.MustParseAddr("2001:db8::2")}
	}
	listen := func(network, address string) int {
		listener, err := net.Listen(network, address)
		if err != nil {
			t.Fatal(err)
		}
		t.Cleanup(func() { _ = listener.Close() })
		return listener.Addr().(*net.TCPAddr).Port
	}
	datagrams, err := net.ListenPacket("udp4", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	defer datagrams.Close()
	answers := func(name string) string {
		var all []string
		for _, kind := range []uint16{dns.TypeA, dns.TypeAAAA, dns.TypeSRV} {
			reply := asker.ask(t, question(name+".resource.kith.", kind), true)
			if reply.Rcode != dns.RcodeSuccess {
				t.Errorf("%s: %v", name, reply)
			}
			for _, rr := range reply.Answer {
				all = append(all, dns.Field(rr, dns.NumField(rr)))
			}
		}
		found, err := asker.Locate(t.Context(), name)
		if err != nil {
			t.Fatal(err)
		}
		for _, at := range found[0].Endpoints {
			all = append(all, fmt.Sprint("at ", at.Addr()))
		}
		return strings.Join(all, " ")
	}
	const onlyIPv4 = "127.0.0.2 7f000002.addr.kith. at 127.0.0.2"
	loopback := listen("tcp4", "127.0.0.1:0")
	for _, c := range []struct {
		Spec
		want string
	}{
		{Spec{Name: "loopback", Port: loopback}, ""},
		{Spec{Name: "datagrams", Port: datagrams.LocalAddr().(*net.UDPAddr).Port, UDP: true}, ""},
		{Spec{Name: "ipv4", Port: listen("tcp4", "0.0.0.0:0")}, onlyIPv4},
		{Spec{Name: "printer", Address: "192.0.2.20:631"}, ""},
		{Spec{Name: "nas", Address: "nas.invalid:445", Attrs: map[string]string{"port": "445"}}, ""},
		{Spec{Name: "own", Address: "127.0.0.2:631"}, onlyIPv4},
		{Spec{Name: "plain"}, "127.0.0.2 2001:db8::2"},
	} {
		if _, err := holder.Add(t.Context(), c.Spec); err != nil {
			t.Fatal(err)
		}
		if got := answers(c.Name); got != c.want {
			t.Errorf("%s is said to be at %q, want %q", c.Name, got, c.want)
		}
	}
	holder.offerEcho(t, Spec{Name: "program"})
	if got := answers("program"); got != "" {
		t.Errorf("a service with no port is said to be at %q", got)
	}

	listen("tcp4", fmt.Sprint("127.0.0.2:", loopback))
	await(t, "the answer follows the server", func() bool { return answers("loopback") == onlyIPv4 })
	if reply := asker.ask(t, question("7F000002.addr.kith.", dns.TypeA), true); len(reply.Answer) != 1 || dns.Field(reply.Answer[0], 1) != "127.0.0.2" {
		t.Errorf("the target of an SRV record: %v", reply)
	}
	if reply := asker.ask(t, question("7f0000.addr.kith.", dns.TypeA), true); reply.Rcode != dns.RcodeNameError {
		t.Errorf("a name that is no address: %v", reply)
	}
}
