package commit

import (
	"maps"
	"math/rand/v2"
	"slices"
	"testing"
	"time"

	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protoreflect"

	pb "example.com/kith/consensus/commit/commitpb"
)

// stage holds one real replica, B. The test plays A and C, the disk and the clock.
type stage struct {
	t        testing.TB
	node     *Node
	disk     memoryDisk
	unsynced [][]Write
	now      time.Time
	boot     uint64
	// header is what the envelopes of A and C say about them.
	header *pb.Envelope
	sent   map[string][]*pb.Message
}

var addrs = map[string]Addr{"A": {"A", 1}, "B": {"B", 2}, "C": {"C", 3}, "D": {"D", 4}, "E": {"E", 5}}

const (
	stageEpoch, stageFloor = 5, 3
	// oldVersion is that of the keys x and y, which hold "old".
	oldVersion = stageFloor << 32
	newVersion = stageEpoch << 32
)

func newStage(t testing.TB, changes ...func(*pb.State)) *stage {
	members := NewMembership([]Addr{addrs["A"], addrs["B"], addrs["C"]})
	members.Base = FirstEpoch
	config := &pb.Config{Epoch: stageEpoch, Incarnation: FirstEpoch, Current: members}
	state := &pb.State{Config: config, Floor: stageFloor, Closed: stageFloor, Listed: stageFloor, WasMember: true}
	for _, change := range changes {
		change(state)
	}
	s := &stage{t: t, disk: memoryDisk{stateKey: encode(state)}, now: time.Unix(1, 0)}
	s.header = &pb.Envelope{Epoch: config.Epoch, Base: members.Base, Floor: state.Floor, Knows: Level}
	s.disk.apply([]Write{Seed(stageFloor+1, "x", []byte("old")), Seed(stageFloor+1, "y", []byte("old"))})
	s.restart()
	return s
}

// restart loses all that is not synced.
func (s *stage) restart() {
	s.boot++
	node, err := New(Options{Self: addrs["B"], Boot: s.boot, Disk: s.disk, Rand: rand.New(rand.NewPCG(1, 2))}, s.now)
	if err != nil {
		s.t.Fatal(err)
	}
	s.node, s.unsynced, s.sent = node, nil, map[string][]*pb.Message{}
	s.hear("A")
	s.hear("C")
}

func (s *stage) flush() {
	out, err := s.node.Flush()
	if err != nil {
		s.t.Fatal(err)
	}
	s.unsynced = append(s.unsynced, out.Writes...)
	for _, send := range out.Sends {
		s.sent[send.Peer] = append(s.sent[send.Peer], send.Envelope.Messages...)
	}
}

func (s *stage) sync() {
	for len(s.unsynced) > 0 {
		s.disk.apply(slices.Concat(s.unsynced...))
		s.unsynced = nil
		s.node.Synced()
		s.flush()
	}
}

func (s *stage) envelope(from string, bodies ...proto.Message) *pb.Envelope {
	env := proto.CloneOf(s.header)
	env.From, env.To = addrs[from].Replica, addrs["B"].Replica
	for _, body := range bodies {
		m := &pb.Message{}
		m.ProtoReflect().Set(bodyField(body), protoreflect.ValueOfMessage(body.ProtoReflect()))
		env.Messages = append(env.Messages, m)
	}
	return env
}

func bodyField(body proto.Message) protoreflect.FieldDescriptor {
	fields := (&pb.Message{}).ProtoReflect().Descriptor().Fields()
	for i := 0; ; i++ {
		if fields.Get(i).Message() == body.ProtoReflect().Descriptor() {
			return fields.Get(i)
		}
	}
}

// hearUnsynced delivers messages, and leaves what they write waiting for the disk.
func (s *stage) hearUnsynced(from string, bodies ...proto.Message) {
	s.node.Receive(from, s.envelope(from, bodies...))
	s.flush()
}

func (s *stage) hear(from string, bodies ...proto.Message) {
	s.hearUnsynced(from, bodies...)
	s.sync()
}

// take returns and forgets the first message of its type that B has sent to a member.
func take[M proto.Message](s *stage, to string) (body M, found bool) {
	field := bodyField(body)
	for i, m := range s.sent[to] {
		if m.ProtoReflect().Has(field) {
			s.sent[to] = slices.Delete(s.sent[to], i, i+1)
			return m.ProtoReflect().Get(field).Message().Interface().(M), true
		}
	}
	return body, false
}

// expect is take, after as much time as B needs to send it.
func expect[M proto.Message](s *stage, to string) M {
	s.t.Helper()
	for range 100 {
		body, found := take[M](s, to)
		if found {
			return body
		}
		if wake, ok := s.node.NextWake(); ok {
			s.now = wake
			s.node.Advance(wake)
			s.flush()
			s.sync()
		}
	}
	var none M
	s.t.Fatalf("B sends no %T to %s", none, to)
	return none
}

func forbid[M proto.Message](s *stage, to, why string) {
	s.t.Helper()
	if body, found := take[M](s, to); found {
		s.t.Fatalf("%s: B sent %T %v", why, body, body)
	}
}

// ending is how a job ended, if it has.
type ending struct {
	done bool
	err  error
}

func (s *stage) submit(readOnly bool, run func(*View)) *ending {
	end := &ending{}
	s.node.Submit(&Job{Run: run, ReadOnly: readOnly, Done: func(err error) { *end = ending{true, err} }})
	return end
}

// coordinate has B prepare a write of x, and returns the transaction.
func (s *stage) coordinate() ([]byte, *ending) {
	end := s.submit(false, func(v *View) { v.Put("x", []byte("new")) })
	s.flush()
	s.sync()
	return expect[*pb.Prepare](s, "A").Txn, end
}

// read has B read the keys as one snapshot, with only A to ask.
func (s *stage) read(keys ...string) (map[string]string, *ending) {
	s.node.Unreachable("C")
	values := map[string]string{}
	end := s.submit(true, func(v *View) {
		for _, key := range keys {
			o, _ := v.Get(key)
			values[key] = string(o.Value)
		}
	})
	s.flush()
	return values, end
}

func (s *stage) value(key string) (value string) {
	_ = s.node.Peek(func(v *View) {
		o, _ := v.Get(key)
		value = string(o.Value)
	})
	return value
}

// verdict returns B's vote on a transaction of A's.
func (s *stage) verdict(p *pb.Prepare) pb.Verdict {
	s.t.Helper()
	s.hear("A", p)
	return expect[*pb.Vote](s, "A").Verdict
}

func (s *stage) check(epoch uint32, reads ...*pb.Stamp) *pb.Checked {
	s.t.Helper()
	s.hear("C", &pb.Check{Epoch: epoch, Base: s.header.Base, Reads: reads, Exact: true})
	return expect[*pb.Checked](s, "C")
}

func txnOfA(epoch uint32, serial uint64) []byte {
	return append([]byte(epochKey(epoch)), uint64s(addrs["A"].Replica, 1, serial)...)
}

// prepareOfA reads the old versions of the keys, and writes the first.
func prepareOfA(epoch uint32, serial uint64, keys ...string) *pb.Prepare {
	p := &pb.Prepare{Txn: txnOfA(epoch, serial), Base: FirstEpoch, Started: int64(serial), Writes: []*pb.Object{object(keys[0], FirstVersion(epoch), "new")}}
	for _, key := range keys {
		p.Reads = append(p.Reads, oldStamp(key))
	}
	return p
}

func oldStamp(key string) *pb.Stamp { return &pb.Stamp{Key: []byte(key), Version: oldVersion} }

func object(key string, version uint64, value string) *pb.Object {
	return &pb.Object{Key: []byte(key), Version: version, Value: []byte(value)}
}

func vote(txn []byte, verdict pb.Verdict) *pb.Vote { return &pb.Vote{Txn: txn, Verdict: verdict} }

const (
	yes            = pb.Verdict_VERDICT_YES
	no             = pb.Verdict_VERDICT_LOCKED
	decisionCommit = pb.Decision_DECISION_COMMIT
	decisionAbort  = pb.Decision_DECISION_ABORT
)

type memoryDisk map[string][]byte

func (d memoryDisk) apply(writes []Write) {
	for _, w := range writes {
		d[w.Key] = w.Value
		if w.Delete {
			delete(d, w.Key)
		}
	}
}

func (d memoryDisk) Get(key string) ([]byte, bool, error) {
	value, found := d[key]
	return value, found, nil
}

func (d memoryDisk) Scan(start, end string, visit func(string, []byte) bool) error {
	for _, key := range slices.Sorted(maps.Keys(d)) {
		if start <= key && key < end && !visit(key, d[key]) {
			break
		}
	}
	return nil
}
