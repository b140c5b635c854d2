package sim

import (
	"strconv"
	"time"

	"example.com/kith/discovery/locate"
	"example.com/kith/discovery/locate/locatepb"
)

const (
	// gossipLag stands for gossip: it is how old a peer's view of the others'
	// tables is, in mean round trips.
	gossipLag  = 4
	lookupTick = 25 * time.Millisecond
	// lookupLimit ends a lookup, as the command's timeout does.
	lookupLimit = 10 * time.Second
)

// locationNet is a network of location machines.
type locationNet struct {
	*engine
	Network
	topo  *topology
	sites []*locationSite
	byID  map[locate.ID]*locationSite
	// observe, if set, sees each message as it is sent.
	observe func(msg *locatepb.Message, multicast bool)
}

// locationSite is one peer, and its view of the others.
type locationSite struct {
	net     *locationNet
	index   int
	machine *locate.Machine
	due     time.Duration
	waiting map[*locate.Lookup]func()
	// told is the site's table as the others know it.
	told []byte
	// A site that is down does nothing. From deadAt on, the others know.
	down   bool
	deadAt time.Duration
}

func newLocationNet(network Network, groups, table int) *locationNet {
	n := &locationNet{engine: newEngine(network.Seed), Network: network, byID: map[locate.ID]*locationSite{}}
	n.topo = newTopology(network, n.fork())
	for i := range network.Peers {
		s := &locationSite{net: n, index: i, due: locate.Never, deadAt: locate.Never, waiting: map[*locate.Lookup]func(){}, told: make([]byte, groups/8+1)}
		s.machine = locate.New(locate.Config{Self: locate.ID(strconv.Itoa(i)), Groups: groups, Table: table, View: s, Rand: n.fork()})
		n.sites, n.byID[s.machine.Self] = append(n.sites, s), s
	}
	return n
}

func (s *locationSite) in(group int) bool { return s.told[group/8]&(1<<(group%8)) != 0 }

func (s *locationSite) see(other *locationSite) locate.Member {
	return locate.Member{
		ID: other.machine.Self, RTT: 2 * s.net.topo.delay(s.index, other.index),
		Departed: s.net.now >= other.deadAt, Age: s.net.now - other.deadAt,
	}
}

func (s *locationSite) Group(group int) (members []locate.Member, informed bool) {
	for _, other := range s.net.sites {
		if other != s && other.in(group) {
			members = append(members, s.see(other))
		}
	}
	return members, true
}

func (s *locationSite) InGroup(id locate.ID, group int) bool { return s.net.byID[id].in(group) }

func (s *locationSite) Member(id locate.ID) (locate.Member, bool) { return s.see(s.net.byID[id]), true }

func (s *locationSite) Tables() (tables []locate.Table) {
	for _, other := range s.net.sites {
		if m := s.see(other); other != s && !m.Departed {
			tables = append(tables, locate.Table{ID: m.ID, RTT: m.RTT, Groups: other.told})
		}
	}
	return tables
}

// flush carries out the machine's output.
func (s *locationSite) flush() {
	n := s.net
	if s.down {
		return
	}
	out := s.machine.Drain(n.now)
	for _, e := range out.Send {
		s.send(e.To, e.Message, false)
	}
	for _, m := range out.Multicast {
		for _, id := range m.Members {
			s.send(id, m.Message, true)
		}
	}
	if out.TableChanged {
		table := make([]byte, len(s.told))
		for _, group := range s.machine.Joined() {
			table[group/8] |= 1 << (group % 8)
		}
		n.after(gossipLag*n.RTT, func() { s.told = table })
	}
	if out.Next != s.due && out.Next != locate.Never && (out.Next < s.due || s.due <= n.now) {
		s.due = out.Next
		n.after(out.Next-n.now, s.flush)
	}
}

func (s *locationSite) send(to locate.ID, msg *locatepb.Message, multicast bool) {
	n, receiver := s.net, s.net.byID[to]
	if n.observe != nil {
		n.observe(msg, multicast)
	}
	if n.Loss > 0 && n.rng.Float64() < n.Loss {
		return
	}
	n.after(n.topo.delay(s.index, receiver.index), func() {
		if receiver.down {
			return
		}
		if l := receiver.machine.Receive(n.now, s.machine.Self, msg); l != nil {
			receiver.waiting[l]()
		}
		receiver.flush()
	})
}

func (s *locationSite) add(name string) {
	s.machine.Put(&locatepb.Location{Name: name, Holder: []byte(s.machine.Self)})
	s.flush()
}

// lookUp calls done with the result, when there is one.
func (s *locationSite) lookUp(q locate.Query, done func(found []*locatepb.Location, steps []locate.Step, took time.Duration)) {
	began, l := s.net.now, s.machine.Begin(s.net.now, q)
	step := func() {
		if now := s.net.now; s.waiting[l] != nil && (l.Step(now) || now-began >= lookupLimit) {
			delete(s.waiting, l)
			found, steps := l.End(now)
			done(found, steps, now-began)
		}
		s.flush()
	}
	s.waiting[l] = step
	s.net.every(0, lookupTick, func() bool {
		step()
		return s.waiting[l] != nil
	})
}

func (n *locationNet) largestTable() (size int) {
	for _, s := range n.sites {
		if !s.down {
			size = max(size, len(s.machine.Joined()))
		}
	}
	return size
}
