package gossip

import (
	"math/bits"
	"slices"

	pb "example.com/kith/monitor/gossip/gossippb"
)

const (
	// An offer hashes about this many rows to a bucket: fewer make the offer
	// longer, more make the digest longer.
	rowsPerBucket = 8
	maxBits       = 10

	// maxEntryBytes bounds the entries of one message. The rest wait for
	// another exchange.
	maxEntryBytes = 2 << 20
	// MaxMessage is more than any message of the protocol takes.
	MaxMessage = 4 << 20
)

// offer starts an exchange. It doubles as a check of the partner.
func (m *Machine) offer(to ID) {
	n := uint32(min(bits.Len(uint(len(m.table.rows)/rowsPerBucket)), maxBits))
	m.send(to, &pb.Message{Kind: pb.Kind_KIND_OFFER, Clock: m.clock(), Bits: n, Sums: m.sums(n), Reach: toMille(m.reach)})
	if r := m.table.find(KeyOf(to)); r != nil {
		m.await(r)
	}
}

func (m *Machine) sums(bits uint32) []uint32 {
	sums := make([]uint32, 1<<bits)
	for _, r := range m.table.rows {
		if m.shared(r) {
			sums[bucketOf(r.key, bits)] ^= r.sum()
		}
	}
	return sums
}

// answerOffer lists the versions held in the buckets that differ.
func (m *Machine) answerOffer(from ID, offer *pb.Message) {
	bits := offer.GetBits()
	if bits > maxBits || len(offer.GetSums()) != 1<<bits {
		return
	}
	digest := &pb.Message{Kind: pb.Kind_KIND_DIGEST, Clock: offer.GetClock(), Bits: bits, Reach: toMille(m.reach)}
	for i, sum := range m.sums(bits) {
		if sum == offer.GetSums()[i] {
			continue
		}
		digest.Buckets = append(digest.Buckets, uint32(i))
		for _, r := range m.table.bucket(uint32(i), bits) {
			if m.shared(r) {
				digest.Stamps = append(digest.Stamps, r.stamp())
			}
		}
	}
	m.send(from, digest)
}

// answerDigest sends what the partner lacks, and asks for what it has.
func (m *Machine) answerDigest(from ID, digest *pb.Message) {
	if digest.GetBits() > maxBits || len(digest.GetBuckets()) > 1<<digest.GetBits() {
		return
	}
	var update batch
	stamps := digest.GetStamps()
	for _, bucket := range digest.GetBuckets() {
		for _, r := range m.table.bucket(bucket, digest.GetBits()) {
			for len(stamps) > 0 && stamps[0].GetKey() < r.key {
				stamps = stamps[1:]
			}
			var theirs *pb.Stamp
			if len(stamps) > 0 && stamps[0].GetKey() == r.key {
				theirs = stamps[0]
			}
			m.addIfAhead(&update, r, theirs)
		}
	}
	var wants []*pb.Stamp
	for _, theirs := range digest.GetStamps() {
		if r := m.table.find(theirs.GetKey()); r == nil {
			wants = append(wants, &pb.Stamp{Key: theirs.GetKey()})
		} else if r.behind(theirs) || !m.shared(r) && !r.ahead(theirs) {
			wants = append(wants, r.stamp())
		}
	}
	if len(update.entries)+len(wants) > 0 {
		m.send(from, &pb.Message{Kind: pb.Kind_KIND_UPDATE, Entries: update.entries, Stamps: wants})
	}
}

func (m *Machine) answerWants(from ID, wants []*pb.Stamp) {
	var update batch
	for _, theirs := range wants {
		if r := m.table.find(theirs.GetKey()); r != nil && m.shared(r) {
			update.add(m.entry(r, r.incarnation != theirs.GetIncarnation()))
		}
	}
	if len(update.entries) > 0 {
		m.send(from, &pb.Message{Kind: pb.Kind_KIND_UPDATE, Entries: update.entries})
	}
}

func (m *Machine) addIfAhead(b *batch, r *row, theirs *pb.Stamp) {
	if m.shared(r) && r.ahead(theirs) {
		b.add(m.entry(r, r.incarnation != theirs.GetIncarnation()))
	}
}

func (m *Machine) entry(r *row, withProfile bool) *pb.Entry {
	e := &pb.Entry{Stamp: r.stamp(), AgeMs: uint64((m.now - r.published).Milliseconds()), Vitals: r.vitals}
	if withProfile {
		e.Profile = r.profile
	}
	return e
}

// batch collects entries up to maxEntryBytes.
type batch struct {
	entries []*pb.Entry
	bytes   int
}

func (b *batch) add(e *pb.Entry) {
	if b.bytes < maxEntryBytes {
		b.bytes += entryBytes(e)
		b.entries = append(b.entries, e)
	}
}

// entryBytes is an upper bound of the encoded size that is cheaper than encoding.
func entryBytes(e *pb.Entry) int {
	const fixed, framing = 96, 12
	p := e.GetProfile()
	n := fixed + len(p.GetId()) + len(p.GetName()) + len(p.GetGroups()) + len(p.GetContact())
	for k, v := range p.GetLabels() {
		n += framing + len(k) + len(v)
	}
	for _, addr := range p.GetAddrs() {
		n += framing + len(addr)
	}
	return n
}

// rumour is a change that is to be passed on.
type rumour struct {
	about *row
	// from is the key of the peer that told of it, if any did.
	from uint64
	// arrival says that the peer is new or has come back, for which no timer is running.
	arrival bool
}

// arrivalFanout bounds the fanout of arrivals in a large network.
const arrivalFanout = 2

// newsCanWait reports whether to gather more. Where many arrive at once or the host is
// starved, arrivals go once a round, as a message costs far more than an entry.
func (m *Machine) newsCanWait() bool {
	return m.now < m.nextArrivals && m.crowded() &&
		!slices.ContainsFunc(m.news, func(n rumour) bool { return !n.arrival })
}

// spreadNews pushes changes of status and incarnation without waiting for a
// round. The ring successor makes sure that they reach everybody, and the
// random neighbours that they do so in few steps.
func (m *Machine) spreadNews() {
	if len(m.news) == 0 || m.newsCanWait() {
		return
	}
	news := m.news
	m.news, m.nextArrivals = nil, m.now+m.cfg.Round
	if m.cfg.Fanout == 0 {
		return
	}
	var entries batch
	fanout, seen := min(m.cfg.Fanout, arrivalFanout), make(map[*row]bool, len(news))
	for _, n := range news {
		if r := n.about; !seen[r] && m.shared(r) {
			seen[r] = true
			entries.add(m.entry(r, r.status == alive || r.status == left))
		}
		if !n.arrival || !m.Large() {
			fanout = m.cfg.Fanout
		}
	}
	next := m.successor()
	if next == nil || len(entries.entries) == 0 {
		return
	}
	except := []*row{next}
	if len(news) == 1 {
		except = append(except, news[0].about, m.table.find(news[0].from))
	}
	msg := &pb.Message{Kind: pb.Kind_KIND_RUMOUR, Entries: entries.entries}
	for _, r := range append(m.someNeighbours(fanout-1, except...), next) {
		m.send(r.id(), msg)
	}
}
