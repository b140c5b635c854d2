package discovery

import (
	"context"
	"errors"
	"fmt"
	"net"
	"time"

	"github.com/miekg/dns"
	"golang.org/x/sync/semaphore"

	"example.com/kith/internal/descriptors"
	"example.com/kith/internal/run"
)

const (
	// dnsTime bounds a lookup, and is shorter than a client's timeout.
	dnsTime = 4 * time.Second
	// maxDNSQueries bounds the queries under way, and maxDNSConnections those over TCP.
	maxDNSQueries, maxDNSConnections = 1024, 128
	// maxUDPReply avoids fragments on nearly any path.
	maxUDPReply = 1232
)

// ServeDNS answers for the zone kith on a UDP and a TCP port, until stop. It calls
// fail if it cannot go on.
func (d *Directory) ServeDNS(addr string, fail func(error)) (stop func() error, err error) {
	packets, listener, err := listenBoth(addr)
	if err != nil {
		return nil, fmt.Errorf("cannot serve DNS: %w; choose another address with --dns", err)
	}
	ctx, cancel := context.WithCancel(d.ctx)
	slots := semaphore.NewWeighted(maxDNSQueries)
	resolver := &resolver{locator: d.locator, peers: d.peers, ips: d.ips}
	handler := dns.HandlerFunc(func(w dns.ResponseWriter, query *dns.Msg) {
		if !slots.TryAcquire(1) {
			return // the client asks again
		}
		defer slots.Release(1)
		_, udp := w.LocalAddr().(*net.UDPAddr)
		if err := w.WriteMsg(resolver.replyTo(ctx, query, udp)); err != nil {
			d.log.Debug("cannot send a DNS reply", "error", err)
		}
	})
	// A connection over the limit is served until it is closed: an answer costs no more than a refusal.
	listener = descriptors.Process.Listener(listener, descriptors.DNS, maxDNSConnections)
	servers := []*dns.Server{{PacketConn: packets, UDPSize: maxUDPReply}, {Listener: listener}}
	for _, server := range servers {
		started := make(chan struct{}, 1)
		server.Handler, server.NotifyStartedFunc = handler, func() { run.Wake(started) }
		serving := d.workers.Go(func() {
			defer run.Wake(started)
			if err := server.ActivateAndServe(); err != nil {
				fail(fmt.Errorf("the DNS server has stopped: %w", err))
			}
		})
		if !serving {
			cancel()
			return nil, errors.Join(checkOpen(d.ctx), packets.Close(), listener.Close())
		}
		<-started
	}
	d.log.Info("serving DNS", "address", listener.Addr().String())
	return func() error {
		cancel()
		return errors.Join(servers[0].Shutdown(), servers[1].Shutdown())
	}, nil
}

// listenBoth binds one port twice. Given port 0, it looks for one that is free for both.
func listenBoth(addr string) (packets net.PacketConn, listener net.Listener, err error) {
	for range 8 {
		if listener, err = net.Listen("tcp", addr); err != nil {
			return nil, nil, err
		}
		if packets, err = net.ListenPacket("udp", listener.Addr().String()); err == nil {
			return packets, listener, nil
		}
		_ = listener.Close() // the other error is the one to tell
	}
	return nil, nil, err
}

func (z *resolver) replyTo(ctx context.Context, query *dns.Msg, udp bool) *dns.Msg {
	ctx, cancel := context.WithTimeout(ctx, dnsTime)
	defer cancel()
	reply, edns := new(dns.Msg).SetReply(query), query.IsEdns0()
	switch {
	case query.Opcode != dns.OpcodeQuery:
		reply.Rcode = dns.RcodeNotImplemented
	case len(query.Question) != 1:
		reply.Rcode = dns.RcodeFormatError
	case edns != nil && edns.Version() != 0:
		reply.Rcode = dns.RcodeBadVers
	default:
		z.resolve(ctx, query.Question[0], reply)
	}
	size := dns.MinMsgSize
	if edns != nil {
		size = min(int(edns.UDPSize()), maxUDPReply)
		reply.SetEdns0(maxUDPReply, false)
	}
	if !udp {
		size = dns.MaxMsgSize
	}
	reply.Truncate(size)
	return reply
}
