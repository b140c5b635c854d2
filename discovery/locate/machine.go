// Package locate is multicast location as a state machine, after Ahamad,
// Ammar, Bernabéu-Aubán and Khalidi. A name hashes to one of K groups, and a
// lookup goes to one group and is answered directly. A peer belongs to at most
// M groups; its names in the others are entered with peers that do belong to
// them, its registrars. Hints, forwarding addresses, the DHT and searches cover the rest.
//
// Whatever one peer says of another is only a lead: a location always comes
// from its holder, so stale state can cost messages but not give a wrong answer.
//
// It does no I/O, and times are durations since any fixed moment.
package locate

import (
	"crypto/sha256"
	"encoding/binary"
	"math"
	"math/rand/v2"
	"time"

	pb "example.com/kith/discovery/locate/locatepb"
)

const (
	// Groups is the number of groups, K, on which all peers of a network must agree.
	Groups = 256
	// DefaultTable is the default of M, which suffices for Groups from 8 peers on.
	DefaultTable = 32
	// Never is the time of what is not due.
	Never time.Duration = math.MaxInt64
)

// ID is a peer ID in its binary form.
type ID string

// Key is a name within its namespace.
type Key struct {
	Space pb.Space
	Name  string
}

// Group returns which of so many groups the key belongs to.
func (k Key) Group(groups int) int {
	group, _ := k.hash(groups)
	return group
}

// hash ignores the case of ASCII letters, as DNS does.
func (k Key) hash(groups int) (group int, name uint64) {
	sum := sha256.Sum256(append([]byte{byte(k.Space)}, Fold(k.Name)...))
	return int(binary.LittleEndian.Uint32(sum[:]) % uint32(groups)), binary.LittleEndian.Uint64(sum[8:])
}

// Fold puts the ASCII letters of a name in lower case.
func Fold(name string) string {
	folded := []byte(name)
	for i, c := range folded {
		if 'A' <= c && c <= 'Z' {
			folded[i] = c - 'A' + 'a'
		}
	}
	return string(folded)
}

// Member is another peer, as the monitor sees it.
type Member struct {
	ID ID
	// RTT is 0 if it was never measured.
	RTT time.Duration
	// Suspect is set for a peer in transit, Departed for one dead or left.
	Suspect, Departed bool
	// Age is how long it has been in that state.
	Age time.Duration
}

// Table is a live peer with the groups that it belongs to, a bit for each.
type Table struct {
	ID     ID
	RTT    time.Duration
	Groups []byte
	// InDHT says that the peer enters its names there.
	InDHT bool
}

func (t Table) has(group int) bool {
	return group/8 < len(t.Groups) && t.Groups[group/8]&(1<<(group%8)) != 0
}

// View is what gossip has told of the other peers. It may be out of date.
type View interface {
	// Group lists a group's members in any state. informed is false just after
	// a start, when peers may be missing from the view.
	Group(group int) (members []Member, informed bool)
	InGroup(id ID, group int) bool
	Member(ID) (Member, bool)
	Tables() []Table
}

// Config sets up a Machine.
type Config struct {
	Self ID
	// Groups is K, and Table is M.
	Groups, Table int
	View          View
	Rand          *rand.Rand
	// DHT says that the driver has one.
	DHT bool
}

// Envelope is a message to one peer.
type Envelope struct {
	To      ID
	Message *pb.Message
}

// Multicast is a message to a group, which should reach Members.
type Multicast struct {
	Group   int
	Members []ID
	Message *pb.Message
}

// Output is what the driver must do.
type Output struct {
	Send      []Envelope
	Multicast []Multicast
	// Check lists silent peers for the failure detector to look into.
	Check []ID
	// Provide says, by DHTKey, whether the peer now has a name under each key that has changed.
	Provide map[int]bool
	// TableChanged is set if the peer has joined or left a group.
	TableChanged bool
	// Next is when Drain must be called again at the latest.
	Next time.Duration
}

// slot is all that a peer has of one group.
type slot struct {
	member bool
	// leaveBy, unless 0, is when a handover of the group is given up.
	leaveBy time.Duration
	// keepUntil is the earliest time to begin one.
	keepUntil time.Duration
	own       *ownNames
	leases    map[ID]*lease
}

// Machine is one peer's part in location. It is not safe for concurrent use.
type Machine struct {
	Config
	slots     []slot
	joined    int
	keptNames int
	dhtNames  map[int]int // by DHTKey

	memory     memory
	departures []departure
	newcomers  []newcomer
	lookups    map[uint64]*Lookup

	due, nextRefresh, nextShed time.Duration
	out                        Output
}

// New returns a machine that holds nothing.
func New(cfg Config) *Machine {
	return &Machine{Config: cfg, slots: make([]slot, cfg.Groups), memory: newMemory(), dhtNames: map[int]int{}, lookups: map[uint64]*Lookup{}, due: Never}
}

// Joined lists the groups that the peer belongs to.
func (m *Machine) Joined() (groups []int) {
	for group := range m.slots {
		if m.slots[group].member {
			groups = append(groups, group)
		}
	}
	return groups
}

// Receive handles a message, and returns the lookup that it has news for, if any.
func (m *Machine) Receive(now time.Duration, from ID, msg *pb.Message) *Lookup {
	switch body := msg.GetBody().(type) {
	case *pb.Message_Find:
		m.receiveFind(now, body.Find)
	case *pb.Message_Answer:
		if l := m.lookups[body.Answer.GetLookup()]; l != nil && from != m.Self {
			l.receive(now, from, body.Answer)
			return l
		}
	case *pb.Message_Keep:
		m.receiveKeep(now, from, body.Keep)
	case *pb.Message_Kept:
		m.receiveKept(now, from, body.Kept)
	case *pb.Message_Refresh:
		m.receiveRefresh(now, from, body.Refresh)
	case *pb.Message_Evict:
		m.receiveEvict(now, from, body.Evict)
	case *pb.Message_Refer:
		m.receiveRefer(now, body.Refer)
	}
	return nil
}

// Drain does what is due, and returns all output since the last call.
func (m *Machine) Drain(now time.Duration) Output {
	if now >= m.due {
		m.due = Never
		m.maintain(now)
	}
	out := m.out
	m.out, out.Next = Output{}, m.due
	return out
}

func (m *Machine) maintain(now time.Duration) {
	m.expireDepartures(now)
	for group := range m.slots {
		m.expireLeases(now, group)
		m.leaveIfUnneeded(now, group)
	}
	// Peers that start together with many names must not all join the same groups.
	tables, first := &tableStats{m: m}, m.Rand.IntN(m.Groups)
	for i := range m.slots {
		if group := (first + i) % m.Groups; m.slots[group].own != nil {
			m.register(now, group, tables)
		}
	}
	m.refresh(now)
	m.shed(now, tables)
}

func (m *Machine) wakeAt(at time.Duration) { m.due = min(m.due, at) }

func (m *Machine) send(to ID, msg *pb.Message) { m.out.Send = append(m.out.Send, Envelope{to, msg}) }

// slotOf returns nil for a number from the network that is no group.
func (m *Machine) slotOf(group uint32) *slot {
	if uint64(group) >= uint64(len(m.slots)) {
		return nil
	}
	return &m.slots[group]
}

func (m *Machine) join(s *slot) {
	s.leaveBy = 0
	if !s.member {
		s.member, m.out.TableChanged = true, true
		m.joined++
	}
}

func (m *Machine) leaveIfUnneeded(now time.Duration, group int) {
	s := &m.slots[group]
	switch needed := s.own != nil && s.own.registrar == m.Self && len(s.own.names) > 0 || s.keepsForOthers(); {
	case s.member && !needed:
		s.member, s.leaveBy, m.out.TableChanged = false, 0, true
		m.joined--
	case s.leaveBy > now:
		m.wakeAt(s.leaveBy)
	default:
		s.leaveBy = 0
	}
}

func pick[T any](rng *rand.Rand, from []T) T { return from[rng.IntN(len(from))] }
