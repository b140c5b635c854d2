package locate

import (
	"cmp"
	"slices"
	"time"

	"github.com/hashicorp/golang-lru/v2/simplelru"

	"example.com/kith/api"
	pb "example.com/kith/discovery/locate/locatepb"
	"example.com/kith/discovery/search"
)

const (
	// maxRemembered bounds each kind of memory. The least recently used goes first.
	maxRemembered = 4096
	addressTime   = time.Hour
	// departureTime is how long a name that has moved stays entered for its old
	// holder, so that lookups reach the forwarding address.
	departureTime = 15 * time.Second
	// maxPastHolders bounds the past holders of one name, and fading weighs each
	// lookup against the next.
	maxPastHolders, fading = 8, 0.8
	maxReferences          = 128
)

// memory is what a peer has learned of names. Any of it may be lost.
type memory struct {
	addresses *simplelru.LRU[Key, address] // by folded name
	history   *simplelru.LRU[Key, []pastHolder]
	usage     *simplelru.LRU[Key, *usage]
	links     *simplelru.LRU[ID, []*pb.Link]
}

func newMemory() memory {
	return memory{newLRU[Key, address](), newLRU[Key, []pastHolder](), newLRU[Key, *usage](), newLRU[ID, []*pb.Link]()}
}

func newLRU[K comparable, V any]() *simplelru.LRU[K, V] {
	cache, _ := simplelru.NewLRU[K, V](maxRemembered, nil) // the size is positive
	return cache
}

// address is a forwarding address or a reference.
type address struct {
	*pb.Address
	name  string
	until time.Duration
}

// pastHolder is a peer at which lookups have found a name.
type pastHolder struct {
	holder ID
	weight float64
	// hint is set if the last lookup that found any found this one.
	hint bool
}

type departure struct {
	key   Key
	until time.Duration
}

// Usage counts the searches for a name and its moves, and goes with it.
type Usage struct{ Searches, Moves uint32 }

type usage struct {
	Usage
	referees []ID
}

func (k Key) folded() Key { return Key{k.Space, Fold(k.Name)} }

func (m *Machine) address(now time.Duration, key Key) (address, bool) {
	a, ok := m.memory.addresses.Get(key.folded())
	return a, ok && now < a.until
}

func (m *Machine) forgetAddress(key Key) {
	if a, _ := m.memory.addresses.Peek(key.folded()); a.name == key.Name {
		m.memory.addresses.Remove(key.folded())
	}
}

// Moved is Delete for a name that another peer has adopted, and leaves a forwarding address.
func (m *Machine) Moved(now time.Duration, key Key, to ID) {
	m.memory.addresses.Add(key.folded(), address{&pb.Address{Holder: []byte(to), Move: m.Rand.Uint64() | 1}, key.Name, now + addressTime})
	m.memory.usage.Remove(key)
	group, hash := key.hash(m.Groups)
	if p := m.slots[group].own; p != nil && len(p.names[hash]) > 0 {
		p.names[hash] = without(p.names[hash], key)
		m.departures = append(slices.DeleteFunc(m.departures, func(d departure) bool { return d.key == key }), departure{key, now + departureTime})
		m.wakeAt(now + departureTime)
	}
}

func (m *Machine) expireDepartures(now time.Duration) {
	for ; len(m.departures) > 0; m.departures = m.departures[1:] {
		if d := m.departures[0]; now < d.until {
			m.wakeAt(d.until)
			return
		}
		m.dropIfVacant(m.departures[0].key)
	}
}

// Usage returns the counts for a name of this peer.
func (m *Machine) Usage(key Key) Usage {
	if u, ok := m.memory.usage.Peek(key); ok {
		return u.Usage
	}
	return Usage{}
}

// Adopted takes over the counts of a name that has moved here, and renews its references.
func (m *Machine) Adopted(key Key, before Usage) {
	u := &usage{Usage: Usage{before.Searches, before.Moves + 1}}
	m.memory.usage.Add(key, u)
	m.refer(key, u)
}

func (m *Machine) searchedFor(key Key) {
	u, ok := m.memory.usage.Get(key)
	if !ok {
		u = &usage{}
		m.memory.usage.Add(key, u)
	}
	u.Searches++
	m.refer(key, u)
}

// refer tells random peers where a name is, until as many know as its searches
// repay. Its first arrival counts as a move.
func (m *Machine) refer(key Key, u *usage) {
	tables := m.View.Tables()
	wanted := min(search.References(len(tables)+1, float64(u.Searches)/(float64(u.Moves)+1)), maxReferences) - 1
	for _, i := range m.Rand.Perm(len(tables)) {
		if id := tables[i].ID; len(u.referees) < wanted && !slices.Contains(u.referees, id) {
			u.referees = append(u.referees, id)
			m.send(id, &pb.Message{Body: &pb.Message_Refer{Refer: &pb.Refer{Space: key.Space, Name: key.Name, Address: &pb.Address{Holder: []byte(m.Self)}}}})
		}
	}
}

// receiveRefer lets nothing but its own shortening replace a forwarding address.
func (m *Machine) receiveRefer(now time.Duration, refer *pb.Refer) {
	key, holder := Key{refer.GetSpace(), refer.GetName()}, ID(refer.GetAddress().GetHolder())
	if holder == "" || holder == m.Self || len(holder) > api.MaxNameBytes || len(key.Name) > api.MaxNameBytes {
		return
	}
	if old, ok := m.address(now, key); !ok || old.GetMove() == 0 || ID(old.GetHolder()) == ID(refer.GetReplaces()) {
		m.memory.addresses.Add(key.folded(), address{refer.GetAddress(), key.Name, now + addressTime})
	}
}

// remember records what a lookup found: hints for the next, and odds for a search.
func (m *Machine) remember(key Key, holders []ID) {
	past, _ := m.memory.history.Get(key)
	for i := range past {
		past[i].weight, past[i].hint = past[i].weight*fading, false
	}
	for _, holder := range holders[:min(len(holders), maxPastHolders)] {
		i := slices.IndexFunc(past, func(s pastHolder) bool { return s.holder == holder })
		if i < 0 {
			i, past = len(past), append(past, pastHolder{holder: holder})
		}
		past[i].weight, past[i].hint = past[i].weight+1, true
	}
	slices.SortStableFunc(past, func(a, b pastHolder) int { return cmp.Compare(b.weight, a.weight) })
	m.memory.history.Add(key, past[:min(len(past), maxPastHolders)])
}
