package commit

import (
	"math/rand/v2"
	"slices"
	"testing"
	"time"

	pb "example.com/kith/consensus/commit/commitpb"
)

// trial is a group of real replicas that exchange messages once a millisecond.
type trial struct {
	t     *testing.T
	now   time.Time
	nodes map[string]*Node
	disks map[string]memoryDisk
	lose  func(from, to string, m *pb.Message) bool
}

func newTrial(t *testing.T, names ...string) *trial {
	g := &trial{t: t, now: time.Unix(1, 0), nodes: map[string]*Node{}, disks: map[string]memoryDisk{}}
	var all []Addr
	for i, name := range names {
		all = append(all, Addr{name, uint64(i + 1)})
	}
	members := NewMembership(all)
	members.Base = FirstEpoch
	for _, a := range all {
		config := &pb.Config{Epoch: 5, Incarnation: FirstEpoch, Current: members}
		g.disks[a.Peer] = memoryDisk{stateKey: encode(&pb.State{Config: config, Floor: 3, Closed: 3, Listed: 3, WasMember: true})}
		n, err := New(Options{Self: a, Boot: 1, Disk: g.disks[a.Peer], Rand: rand.New(rand.NewPCG(1, a.Replica))}, g.now)
		if err != nil {
			t.Fatal(err)
		}
		g.nodes[a.Peer] = n
	}
	g.run(5)
	return g
}

func (g *trial) run(millis int) {
	for range millis {
		g.now = g.now.Add(time.Millisecond)
		for _, name := range sortedKeys(g.nodes) {
			n := g.nodes[name]
			n.Advance(g.now)
			out, _ := n.Flush()
			for _, s := range out.Sends {
				s.Envelope.Messages = slices.DeleteFunc(slices.Clone(s.Envelope.Messages), func(m *pb.Message) bool { return g.lose != nil && g.lose(name, s.Peer, m) })
				if to := g.nodes[s.Peer]; to != nil {
					to.Receive(name, s.Envelope)
				}
			}
			if len(out.Writes) > 0 {
				g.disks[name].apply(slices.Concat(out.Writes...))
				n.Synced()
			}
		}
	}
}

// submit writes a value to the keys, and reports whether that was acknowledged.
func (g *trial) submit(at, value string, keys ...string) (acked bool) {
	g.nodes[at].Submit(&Job{Run: func(v *View) {
		for _, key := range keys {
			v.Put(key, []byte(value))
		}
	}, Done: func(err error) { acked = err == nil }})
	g.run(30)
	return acked
}

func (g *trial) put(at, value string, keys ...string) {
	g.t.Helper()
	if !g.submit(at, value, keys...) {
		g.t.Fatal("not acknowledged")
	}
}

func (g *trial) get(at, key string) (value string) {
	g.t.Helper()
	answered := false
	g.nodes[at].Submit(&Job{ReadOnly: true, Run: func(v *View) {
		o, _ := v.Get(key)
		value = string(o.Value)
	}, Done: func(err error) { answered = err == nil }})
	g.run(100)
	if !answered {
		g.t.Fatal("not answered")
	}
	return value
}

// miss makes a replica hear nothing while the others do something.
func (g *trial) miss(name string, meanwhile func()) {
	away := g.nodes[name]
	g.destroy(name)
	meanwhile()
	g.nodes[name] = away
	away.ping(func(*link) bool { return true })
	g.run(5)
}

func (g *trial) destroy(names ...string) {
	for _, name := range names {
		delete(g.nodes, name)
	}
	for _, n := range g.nodes {
		for _, name := range names {
			n.Unreachable(name)
		}
	}
}
