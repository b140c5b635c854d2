package discovery

import (
	"cmp"
	"context"
	"encoding/hex"
	"errors"
	"maps"
	"net/netip"
	"slices"
	"strconv"
	"strings"
	"sync"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"
	"github.com/miekg/dns"

	"example.com/kith/api"
	"example.com/kith/discovery/locate"
	"example.com/kith/internal/run"
	"example.com/kith/monitor"
)

const (
	zone     = "kith"
	maxLabel = 63
	maxText  = 255
	// parentDelay spares most names that exist a second lookup, for the names below them.
	parentDelay = 100 * time.Millisecond
)

// resolver answers DNS questions about peers and resources.
type resolver struct {
	locator *locator
	peers   *peers
	ips     func(peer.ID) []netip.Addr
}

// resolve fills in the reply to one question. Every record lives for 0 s,
// because a cached holder may be dead or busy.
func (z *resolver) resolve(ctx context.Context, q dns.Question, reply *dns.Msg) {
	labels := labelsOf(q.Name)
	n := len(labels)
	if n == 0 || labels[n-1] != zone || q.Qclass != dns.ClassINET && q.Qclass != dns.ClassANY || q.Qtype == dns.TypeAXFR || q.Qtype == dns.TypeIXFR {
		reply.Rcode = dns.RcodeRefused
		return
	}
	var err error
	switch {
	case n == 1:
		reply.Answer = []dns.RR{startOfAuthority()}
	case labels[n-2] != "resource" && labels[n-2] != "peer" && labels[n-2] != "addr":
		err = api.ErrNotFound
	case n == 2 || n == 3 && labels[n-2] == "resource" && srvProtocol(labels[0]) != "": // they have no records, but names below them do
	case labels[n-2] == "addr":
		reply.Answer, err = literalRecords(q.Name, strings.Join(labels[:n-2], "."))
	case labels[n-2] == "peer":
		reply.Answer, err = z.peerRecords(ctx, q.Name, strings.Join(labels[:n-2], "."))
	case srvProtocol(labels[n-3]) != "": // _NAME._tcp, as in RFC 2782
		reply.Answer, reply.Extra, err = z.resourceRecords(ctx, q, strings.TrimPrefix(strings.Join(labels[:n-3], "."), "_"), srvProtocol(labels[n-3]))
	default:
		reply.Answer, reply.Extra, err = z.resourceRecords(ctx, q, strings.Join(labels[:n-2], "."), "")
	}
	if errors.Is(err, api.ErrNotFound) {
		reply.Rcode = dns.RcodeNameError
	} else if err != nil {
		reply.Rcode = dns.RcodeServerFailure
		return
	}
	reply.Authoritative = true
	reply.Answer = distinct(slices.DeleteFunc(reply.Answer, func(rr dns.RR) bool { return q.Qtype != dns.TypeANY && rr.Header().Rrtype != q.Qtype }))
	reply.Extra = distinct(reply.Extra)
	if len(reply.Answer) == 0 {
		reply.Ns = []dns.RR{startOfAuthority()}
	}
}

// srvProtocol returns the protocol that a label stands for, if any.
func srvProtocol(label string) Protocol { return map[string]Protocol{"_tcp": TCP, "_udp": UDP}[label] }

// labelsOf returns a name's labels without escapes, and in lower case.
func labelsOf(name string) (labels []string) {
	wire := make([]byte, maxText+1)
	if _, err := dns.PackDomainName(name, wire, 0, nil, false); err != nil {
		return nil
	}
	for size := int(wire[0]); size > 0; size = int(wire[0]) {
		labels, wire = append(labels, locate.Fold(string(wire[1:1+size]))), wire[1+size:]
	}
	return labels
}

func distinct(records []dns.RR) []dns.RR {
	seen := map[string]bool{}
	return slices.DeleteFunc(records, func(rr dns.RR) bool {
		text := rr.String()
		again := seen[text]
		seen[text] = true
		return again
	})
}

func header(owner string, kind uint16) dns.RR_Header {
	return dns.RR_Header{Name: owner, Rrtype: kind, Class: dns.ClassINET}
}

func startOfAuthority() dns.RR {
	return &dns.SOA{Hdr: header(zone+".", dns.TypeSOA), Ns: zone + ".", Mbox: "nobody.invalid.", Serial: 1, Refresh: 3600, Retry: 600, Expire: 86400}
}

func (z *resolver) peerRecords(ctx context.Context, owner, name string) (records []dns.RR, err error) {
	z.peers.awaitInformed(ctx)
	live := z.peers.live()
	var named []Resource
	for _, m := range live {
		if locate.Fold(m.Name) == name || locate.Fold(m.ID.String()) == name {
			named = append(named, Resource{Peer: m.ID, Attrs: m.Labels})
		}
	}
	if len(named) == 0 && !slices.ContainsFunc(live, func(m monitor.Member) bool { return strings.HasSuffix(locate.Fold(m.Name), "."+name) }) {
		return nil, api.ErrNotFound
	}
	for _, m := range z.peers.ranked(named) {
		records = append(records, addressRecords(owner, z.ips(m.Peer))...)
		records = append(records, textRecord(owner, "peer_id="+m.Peer.String(), m.Attrs))
	}
	return records, nil
}

// holders returns none, and no error, for a name that only has others below it:
// NXDOMAIN would tell a resolver that those do not exist either (RFC 8020).
func (z *resolver) holders(ctx context.Context, name string) ([]Resource, error) {
	ctx, cancel := context.WithCancel(ctx)
	var asking sync.WaitGroup
	defer asking.Wait()
	defer cancel()
	below := make(chan error, 1)
	asking.Go(func() {
		if run.Sleep(ctx, parentDelay) {
			_, _, err := z.locator.lookUp(ctx, locate.Query{Key: parentKey(name), Strategy: locate.Auto, First: true})
			below <- err
		} else {
			below <- ctx.Err()
		}
	})
	found, _, err := z.locator.lookUp(ctx, locate.Query{Key: userKey(name), Strategy: locate.Auto, AnyCase: true})
	if errors.Is(err, api.ErrNotFound) {
		return nil, <-below
	}
	return resourcesAt(found), err
}

// resourceRecords lists the best holder first. A protocol leaves out the services of the other.
func (z *resolver) resourceRecords(ctx context.Context, q dns.Question, name string, protocol Protocol) (records, extra []dns.RR, err error) {
	if api.CheckName("resource", name) != nil {
		return nil, nil, api.ErrNotFound
	}
	found, err := z.holders(ctx, name)
	found = slices.DeleteFunc(found, func(r Resource) bool {
		// A guest's resource is not at its member's address, and the guest would choose the port.
		return isGuests(r.Attrs) || protocol != "" && r.Protocol != "" && r.Protocol != protocol
	})
	namesakes := map[string]int{}
	if q.Qtype == dns.TypeSRV || q.Qtype == dns.TypeANY {
		for _, m := range z.peers.live() {
			namesakes[locate.Fold(m.Name)]++
		}
	}
	for i, m := range z.peers.ranked(found) {
		all := z.ips(m.Peer)
		bound := m.listensAt(all)
		ips := firstOfEachFamily(bound)
		records = append(records, addressRecords(q.Name, ips)...)
		records = append(records, textRecord(q.Name, "peer_name="+m.PeerName, m.Attrs))
		told, err := strconv.ParseUint(m.Attrs["port"], 10, 16)
		if m.Port == 0 && (err != nil || told == 0) {
			continue
		}
		host := m.PeerName
		if namesakes[locate.Fold(host)] != 1 || !isHostLabel(host) {
			host = m.Peer.String()
		}
		srv := func(target string, ips []netip.Addr) {
			records = append(records, &dns.SRV{Hdr: header(q.Name, dns.TypeSRV), Priority: uint16(i + 1), Weight: 1, Port: cmp.Or(uint16(m.Port), uint16(told)), Target: target})
			if q.Qtype == dns.TypeSRV {
				extra = append(extra, addressRecords(target, ips)...)
			}
		}
		if len(bound) == len(all) && (len(all) > 0 || m.bound == nil) {
			srv(host+".peer."+zone+".", ips)
			continue
		}
		// The holder's name would also lead to addresses at which the service does not listen.
		for _, ip := range ips {
			srv(hex.EncodeToString(ip.AsSlice())+".addr."+zone+".", []netip.Addr{ip})
		}
	}
	return records, extra, err
}

// literalRecords answers for a name that is an address in hexadecimal.
func literalRecords(owner, name string) ([]dns.RR, error) {
	raw, err := hex.DecodeString(name)
	ip, ok := netip.AddrFromSlice(raw)
	if err != nil || !ok {
		return nil, api.ErrNotFound
	}
	return addressRecords(owner, []netip.Addr{ip.Unmap()}), nil
}

func isHostLabel(name string) bool {
	return name != "" && len(name) <= maxLabel && strings.Trim(name, "-") == name &&
		strings.Trim(locate.Fold(name), "abcdefghijklmnopqrstuvwxyz0123456789-") == ""
}

func firstOfEachFamily(ips []netip.Addr) (first []netip.Addr) {
	for _, inFamily := range []func(netip.Addr) bool{netip.Addr.Is4, netip.Addr.Is6} {
		if i := slices.IndexFunc(ips, inFamily); i >= 0 {
			first = append(first, ips[i])
		}
	}
	return first
}

func addressRecords(owner string, ips []netip.Addr) (records []dns.RR) {
	for _, ip := range ips {
		if ip.Is4() {
			records = append(records, &dns.A{Hdr: header(owner, dns.TypeA), A: ip.AsSlice()})
		} else {
			records = append(records, &dns.AAAA{Hdr: header(owner, dns.TypeAAAA), AAAA: ip.AsSlice()})
		}
	}
	return records
}

// textRecord has a string for each pair, or several for one that is too long.
func textRecord(owner, first string, pairs map[string]string) dns.RR {
	texts := []string{first}
	for _, key := range slices.Sorted(maps.Keys(pairs)) {
		texts = append(texts, key+"="+pairs[key])
	}
	record := &dns.TXT{Hdr: header(owner, dns.TypeTXT)}
	for _, text := range texts {
		for piece := range slices.Chunk([]byte(text), maxText) {
			record.Txt = append(record.Txt, strings.ReplaceAll(string(piece), `\`, `\\`)) // the library reads escapes
		}
	}
	return record
}
