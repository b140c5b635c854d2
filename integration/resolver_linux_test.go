package integration

import (
	"net"
	"sync/atomic"

	"github.com/miekg/dns"
)

// serveDNS answers every query that the machine makes, whichever server it is
// meant for. No name has an address until point gives all of them one.
func (m *machine) serveDNS() (point func(ip string)) {
	var conn net.PacketConn
	var err error
	if m.do(func() { conn, err = net.ListenPacket("udp4", "127.0.0.1:53") }); err != nil {
		m.t.Fatal(err)
	}
	m.nft(`table ip resolver { chain out { type nat hook output priority -100; udp dport 53 redirect; }; }`)

	var address atomic.Value
	started := make(chan struct{})
	server := &dns.Server{PacketConn: conn, NotifyStartedFunc: func() { close(started) }}
	server.Handler = dns.HandlerFunc(func(w dns.ResponseWriter, query *dns.Msg) {
		reply, question := new(dns.Msg).SetReply(query), query.Question[0]
		reply.RecursionAvailable = true
		if ip, ok := address.Load().(net.IP); ok && question.Qtype == dns.TypeA {
			reply.Answer = []dns.RR{&dns.A{Hdr: dns.RR_Header{Name: question.Name, Rrtype: dns.TypeA, Class: dns.ClassINET}, A: ip}}
		}
		_ = w.WriteMsg(reply)
	})
	go func() { _ = server.ActivateAndServe() }()
	<-started
	m.t.Cleanup(func() { _ = server.Shutdown() })
	return func(ip string) { address.Store(net.ParseIP(ip)) }
}
