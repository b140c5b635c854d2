package discovery

import (
	"fmt"
	"strings"
	"testing"

	"github.com/miekg/dns"
)

// ask passes the question and the reply through their wire format.
func (p *testPeer) ask(t *testing.T, query *dns.Msg, udp bool) *dns.Msg {
	t.Helper()
	recode := func(in *dns.Msg) *dns.Msg {
		out := &dns.Msg{}
		wire, err := in.Pack()
		if err == nil {
			err = out.Unpack(wire)
		}
		if err != nil {
			t.Fatal(err)
		}
		return out
	}
	z := &resolver{locator: p.locator, peers: p.peers, ips: p.ips}
	return recode(z.replyTo(t.Context(), recode(query), udp))
}

func question(name string, kind uint16) *dns.Msg { return new(dns.Msg).SetQuestion(name, kind) }

func TestZone(t *testing.T) {
	t.Parallel()
	peers := startPeers(t, 2)
	err := peers[1].Publish("test", []Spec{
		{Name: "Wiki", Port: 8080},
		{Name: "api.eu.Prod", Port: 53, UDP: true},
		{Name: "told", Attrs: map[string]string{"port": "81"}},
		{Name: "a.b c", Attrs: map[string]string{"path": `C:\new "x"`}},
		{Name: "large", Attrs: map[string]string{"k": strings.Repeat(`\`, 3000)}},
	})
	if err != nil {
		t.Fatal(err)
	}
	p := peers[0]
	for _, held := range peers[1].Local() {
		peers[1].listing.awaitKnown(t.Context(), held.Name)
	}
	for _, c := range []struct {
		name  string
		kind  uint16
		rcode int
		data  string
	}{
		{"wIKI.Resource.KITH.", dns.TypeA, dns.RcodeSuccess, "127.0.0.1"},
		{"wiki.resource.kith.", dns.TypeSRV, dns.RcodeSuccess, "1 1 8080 p1.peer.kith."},
		{"_wiki._tcp.resource.kith.", dns.TypeSRV, dns.RcodeSuccess, "1 1 8080 p1.peer.kith."},
		{"told.resource.kith.", dns.TypeSRV, dns.RcodeSuccess, "1 1 81 p1.peer.kith."},
		{`a.b\032c.resource.kith.`, dns.TypeTXT, dns.RcodeSuccess, `"peer_name=p1" "path=C:\\new \"x\""`},
		{"P1.peer.kith.", dns.TypeA, dns.RcodeSuccess, "127.0.0.1"},
		{peers[1].net.ID().String() + ".peer.kith.", dns.TypeA, dns.RcodeSuccess, "127.0.0.1"},
		{"p0.peer.kith.", dns.TypeA, dns.RcodeSuccess, "127.0.0.1"},
		{"wiki.resource.kith.", dns.TypeAAAA, dns.RcodeSuccess, ""},
		{"wiki.resource.kith.", dns.TypeMX, dns.RcodeSuccess, ""},
		{"large.resource.kith.", dns.TypeSRV, dns.RcodeSuccess, ""},
		{"resource.kith.", dns.TypeA, dns.RcodeSuccess, ""},
		{"_tcp.resource.kith.", dns.TypeA, dns.RcodeSuccess, ""},
		{"_api.eu.prod._udp.resource.kith.", dns.TypeSRV, dns.RcodeSuccess, "1 1 53 p1.peer.kith."},
		{"_api.eu.prod._tcp.resource.kith.", dns.TypeSRV, dns.RcodeSuccess, ""},
		{"prod.resource.kith.", dns.TypeA, dns.RcodeSuccess, ""},
		{"EU.prod._udp.resource.kith.", dns.TypeA, dns.RcodeSuccess, ""},
		{"rod.resource.kith.", dns.TypeA, dns.RcodeNameError, ""},
		{"kith.", dns.TypeA, dns.RcodeSuccess, ""},
		{"nothing.resource.kith.", dns.TypeA, dns.RcodeNameError, ""},
		{`\255.resource.kith.`, dns.TypeA, dns.RcodeNameError, ""},
		{"p.peer.kith.", dns.TypeA, dns.RcodeNameError, ""},
		{"wiki.kith.", dns.TypeA, dns.RcodeNameError, ""},
		{"example.com.", dns.TypeA, dns.RcodeRefused, ""},
		{".", dns.TypeNS, dns.RcodeRefused, ""},
		{"kith.", dns.TypeAXFR, dns.RcodeRefused, ""},
	} {
		reply, data := p.ask(t, question(c.name, c.kind), true), ""
		for _, rr := range reply.Answer {
			data += strings.TrimPrefix(rr.String(), rr.Header().String())
		}
		ours := c.rcode != dns.RcodeRefused
		if reply.Rcode != c.rcode || data != c.data || reply.RecursionAvailable || reply.Authoritative != ours || (len(reply.Ns) == 1) != (ours && data == "") {
			t.Errorf("%+v:\n%v", c, reply)
		}
	}

	if reply := p.ask(t, question("large.resource.kith.", dns.TypeTXT), true); !reply.Truncated || reply.Len() > dns.MinMsgSize {
		t.Errorf("a large record over UDP: %v", reply)
	}
	reply := p.ask(t, question("large.resource.kith.", dns.TypeTXT), false)
	if reply.Truncated || strings.Count(fmt.Sprint(reply.Answer), `\\`) != 3000 {
		t.Errorf("a large record over TCP: %v", reply)
	}
	if err := peers[1].Publish("test", nil); err != nil {
		t.Fatal(err)
	}
	if reply := p.ask(t, question("prod.resource.kith.", dns.TypeA), true); reply.Rcode != dns.RcodeNameError {
		t.Errorf("a domain with no names left below it: %v", reply)
	}
	future := question("kith.", dns.TypeSOA).SetEdns0(4096, false)
	future.IsEdns0().SetVersion(1)
	if reply := p.ask(t, future, true); reply.Rcode != dns.RcodeBadVers {
		t.Errorf("a later EDNS: %v", reply)
	}
}
