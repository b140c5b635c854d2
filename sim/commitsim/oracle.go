package commitsim

import (
	"bytes"
	"encoding/binary"
	"maps"
	"slices"
	"strings"

	"google.golang.org/protobuf/proto"

	"example.com/kith/consensus/commit"
	pb "example.com/kith/consensus/commit/commitpb"
	"example.com/kith/consensus/quorum"
)

// group watches one group's messages, disks and decisions, and checks the
// protocol's four invariants against them. It shares no logic with the protocol.
type group struct {
	w        *world
	name     string
	replicas map[commit.Addr]*replica
	config   *pb.Config       // the latest committed one
	history  []*pb.Membership // every membership so far
	txns     map[string]*txn
	// versions has each key's committed writes, in the order of their decisions.
	versions map[string][]committed
	floors   map[commit.Addr]uint32
	maxFloor uint32
	lostDisk bool
	ordered  *orderedGroup // nil if it is strict
	wentBack *replica      // whose disk was replaced by an earlier copy
}

type txn struct {
	prepare            *pb.Prepare
	yes                []commit.Addr // who has synced an intent
	accepted           []commit.Addr // who has synced an acceptance of its commit
	decided, committed bool
}

type committed struct {
	*pb.Object
	txn string
}

// The layout of a replica's disk, as far as the checks need it.
const (
	stateKey             = "s"
	objectPrefix         = "o"
	intentPrefix         = "i"
	registerPrefix       = "p"
	recordPrefix         = "r"
	tombstoneIndexPrefix = "t"
	configKey            = "\x00config"
	ephemeral            = "\x00e"
)

func epochOf(id string) uint32 { return binary.BigEndian.Uint32([]byte(id)) }

func decode[M proto.Message](raw []byte, m M) M {
	if err := proto.Unmarshal(raw, m); err != nil {
		panic(err)
	}
	return m
}

func (g *group) includes(addr commit.Addr) bool {
	return slices.ContainsFunc(g.config.Current.Members, func(m *pb.Member) bool { return m.Replica == addr.Replica })
}

func (g *group) inDoubt(addr commit.Addr) bool {
	r := g.wentBack
	return r != nil && r.addr == addr && decode(r.disk.values[stateKey], &pb.State{}).Doubt != pb.Doubt_DOUBT_UNSPECIFIED
}

func (g *group) txn(id string) *txn {
	if g.txns[id] == nil {
		g.txns[id] = &txn{}
	}
	return g.txns[id]
}

func (g *group) membershipOf(epoch uint32) *pb.Membership {
	membership := g.history[0]
	for _, m := range g.history {
		if m.Base <= epoch {
			membership = m
		}
	}
	return membership
}

// isWrite reports whether the members of an epoch that satisfy is make a write quorum.
func (g *group) isWrite(epoch uint32, is func(commit.Addr) bool) bool {
	membership := g.membershipOf(epoch)
	var set quorum.Set
	for i, addr := range commit.Members(membership) {
		if is(addr) {
			set = set.With(i)
		}
	}
	return commit.Quorums(membership).IsWrite(set)
}

func (g *group) sent(env *pb.Envelope) {
	for _, m := range env.Messages {
		if outcome := m.GetOutcome(); outcome != nil {
			g.decided(outcome.Txn, outcome.Committed)
		}
		if p := m.GetPrepare(); p.GetVouched() && (len(g.txn(string(p.Txn)).yes) == 0 || g.membershipOf(epochOf(string(p.Txn))).Level == 0) {
			g.w.failf("transaction %x is vouched for without its coordinator's synced yes, or below level 1", p.Txn)
		}
		// A page may show a floor before it is synced. The epoch is over all the same.
		g.maxFloor = max(g.maxFloor, m.GetPage().GetFloor())
	}
}

func (g *group) stored(r *replica, batch []commit.Write) {
	for _, w := range batch {
		switch kind, rest := w.Key[:1], w.Key[1:]; {
		case w.Delete:
		case kind == intentPrefix:
			t := g.txn(rest)
			t.yes = append(t.yes, r.addr)
			if t.prepare == nil {
				t.prepare = decode(w.Value, &pb.Prepare{})
			}
		case kind == registerPrefix && decode(w.Value, &pb.Register{}).Value == pb.Decision_DECISION_COMMIT:
			g.txn(rest).accepted = append(g.txn(rest).accepted, r.addr)
		case kind == recordPrefix:
			g.checkRecord(r, rest, decode(w.Value, &pb.Record{}))
		case w.Key == stateKey:
			if floor := decode(w.Value, &pb.State{}).Floor; floor > g.floors[r.addr] {
				g.floors[r.addr], g.maxFloor = floor, max(g.maxFloor, floor)
				g.checkFloor(r, floor)
			}
		}
	}
}

// decided checks invariants 1 and 4, and the "or ever will" of 3.
func (g *group) decided(rawID []byte, isCommit bool) {
	id := string(rawID)
	t := g.txn(id)
	if t.decided && t.committed != isCommit {
		g.w.failf("invariant 1: transaction %x was both committed and aborted", id)
	}
	if t.decided {
		return
	}
	t.decided, t.committed = true, isCommit
	if !isCommit {
		g.w.Aborts++
		return
	}
	g.w.Commits++
	if !g.isWrite(epochOf(id), func(addr commit.Addr) bool {
		// One in doubt cannot know its vote, so it stands in where no quorum could do without it.
		return slices.Contains(t.yes, addr) || g.inDoubt(addr) && !g.isWrite(epochOf(id), func(a commit.Addr) bool { return a != addr })
	}) {
		g.w.failf("invariant 1: transaction %x committed without a write quorum's synced yes", id)
		return
	}
	if epochOf(id) <= g.maxFloor {
		g.w.failf("invariant 3: transaction %x committed below the floor %d", id, g.maxFloor)
	}
	if len(t.accepted) == 1 && len(t.yes) < len(g.membershipOf(epochOf(id)).Members) && t.prepare.Vouched {
		g.w.Vouched++
		if r := g.replicas[t.accepted[0]]; r != nil && r.ambush != nil && g.w.faulty {
			r.ambush()
		}
	}
	g.checkReads(id, t.prepare)
	g.ordered.committed(t.prepare.Writes)
	for _, w := range t.prepare.Writes {
		key := string(w.Key)
		if w.Version <= g.latest(key).GetVersion() {
			g.w.failf("invariant 4: transaction %x does not raise the version of %q", id, key)
		}
		g.versions[key] = append(g.versions[key], committed{w, id})
		if key == configKey {
			g.adopt(decode(w.Value, &pb.Config{}))
		}
	}
}

func (g *group) adopt(config *pb.Config) {
	if config.Epoch != g.config.Epoch+1 {
		g.w.failf("epoch %d follows epoch %d", config.Epoch, g.config.Epoch)
	}
	if config.Current.Level < g.config.Current.Level {
		g.w.failf("the level falls in epoch %d", config.Epoch)
	}
	g.w.Epochs++
	g.config = config
	if config.Current.Base == config.Epoch {
		g.history = append(g.history, config.Current)
		g.w.Reconfigurations++
	}
}

// latest returns a key's last committed write, or nil.
func (g *group) latest(key string) *pb.Object {
	if list := g.versions[key]; len(list) > 0 {
		return list[len(list)-1].Object
	}
	return nil
}

func (g *group) exists(key string) bool { return g.latest(key) != nil && !g.latest(key).Deleted }

// lapsed reports whether a replica with this floor may have dropped the key.
func lapsed(key string, floor uint32) bool {
	return strings.HasPrefix(key, ephemeral) && epochOf(key[len(ephemeral):]) <= floor
}

func (g *group) checkReads(id string, p *pb.Prepare) {
	read := map[string]bool{}
	for _, r := range p.Reads {
		key := string(r.Key)
		read[key] = true
		current := r.Missing && !g.exists(key) || !r.Missing && r.Version == g.latest(key).GetVersion()
		if !current && !lapsed(key, g.maxFloor) {
			g.w.failf("invariant 4: transaction %x committed on a stale read of %q", id, key)
		}
	}
	for _, span := range p.Spans {
		for key := range g.versions {
			if string(span.Start) <= key && key < string(span.End) && g.exists(key) && !read[key] {
				g.w.failf("invariant 4: transaction %x committed without seeing a key in its span", id)
			}
		}
	}
}

// covers reports whether a replica's disk has a write or something later.
func (g *group) covers(r *replica, w *pb.Object) bool {
	key, floor := string(w.Key), g.floors[r.addr]
	if raw, found := r.disk.values[objectPrefix+key]; found {
		if o := decode(raw, &pb.Object{}); !o.Deleted || uint32(o.Version>>32) > floor {
			return o.Version >= w.Version && (!o.Deleted || g.deletedSince(w) || lapsed(key, g.maxFloor))
		}
	}
	return uint32(w.Version>>32) <= floor && (g.deletedSince(w) || lapsed(key, g.maxFloor))
}

func (g *group) deletedSince(w *pb.Object) bool {
	return slices.ContainsFunc(g.versions[string(w.Key)], func(c committed) bool { return c.Deleted && c.Version >= w.Version })
}

// checkRecord checks that a commit is recorded only with its writes.
func (g *group) checkRecord(r *replica, id string, record *pb.Record) {
	g.decided([]byte(id), record.Committed)
	if !record.Committed {
		return
	}
	for _, w := range g.txn(id).prepare.GetWrites() {
		if !g.covers(r, w) {
			g.w.failf("%s recorded the commit of %x without its write of %q", r.host.name, id, w.Key)
		}
	}
}

// checkFloor checks invariant 3.
func (g *group) checkFloor(r *replica, floor uint32) {
	for _, key := range slices.Sorted(maps.Keys(g.versions)) {
		for _, c := range slices.Backward(g.versions[key]) {
			if epochOf(c.txn) > floor {
				continue
			}
			if !g.covers(r, c.Object) {
				g.w.failf("invariant 3: %s has floor %d, and lacks version %x of %q", r.host.name, floor, c.Version, key)
			}
			break
		}
	}
}

// checkDurable checks invariant 2. Data that was destroyed is not held against it.
func (g *group) checkDurable() {
	for _, key := range slices.Sorted(maps.Keys(g.versions)) {
		last := g.versions[key][len(g.versions[key])-1]
		held := g.isWrite(epochOf(last.txn), func(addr commit.Addr) bool {
			r := g.replicas[addr]
			return r == nil || g.inDoubt(addr) || r.disk.values[intentPrefix+last.txn] != nil || g.covers(r, last.Object)
		})
		if !held {
			g.w.failf("invariant 2: no write quorum has version %x of %q, or its intent", last.Version, key)
		}
	}
}

// differs returns a key in which a disk is not exactly the committed state.
func (g *group) differs(d *disk) (key string, found bool) {
	wanted := 0
	for key := range g.versions {
		if key[0] != 0 && g.exists(key) {
			wanted++
		}
	}
	_ = commit.Export(d, "", commit.PrefixEnd(""), func(k string, o commit.Object) error {
		wanted--
		if !g.exists(k) || o.Version != g.latest(k).Version || !bytes.Equal(o.Value, g.latest(k).Value) {
			key, found = k, true
		}
		return nil
	})
	return key, found || wanted != 0
}
