package nodesim

import (
	"maps"
	"math/rand/v2"
	"net/netip"
	"slices"
	"sync"
	"time"

	"example.com/kith/internal/simnet"
)

// maxMachines bounds those that a run ever has.
const maxMachines = 64

func addressOf(machine int) netip.Addr { return netip.AddrFrom4([4]byte{10, 0, 0, byte(machine + 1)}) }

func machineAt(ip netip.Addr) int { return int(ip.As4()[3]) - 1 }

// linkFault changes the link between two machines, given by their indexes.
type linkFault func(from, to int, link *simnet.Link)

// links is the network, with the faults that are in force.
type links struct {
	*simnet.Network
	// access is each machine's share of a link's delay.
	access [maxMachines]time.Duration

	mu     sync.Mutex
	faults map[*linkFault]bool
}

func newLinks(r *rand.Rand) *links {
	l := &links{Network: simnet.New(simnet.Link{}), faults: map[*linkFault]bool{}}
	farthest := pick(r, 3*time.Millisecond, 15*time.Millisecond, 50*time.Millisecond)
	for i := range l.access {
		l.access[i] = between(r, time.Millisecond, farthest)
	}
	l.apply()
	return l
}

func (l *links) add(fault linkFault) (remove func()) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.faults[&fault] = true
	l.apply()
	return func() {
		l.mu.Lock()
		defer l.mu.Unlock()
		delete(l.faults, &fault)
		l.apply()
	}
}

func (l *links) apply() {
	faults := slices.Collect(maps.Keys(l.faults))
	l.SetLinks(func(fromIP, toIP netip.Addr) simnet.Link {
		from, to := machineAt(fromIP), machineAt(toIP)
		link := simnet.Link{Delay: l.access[from] + l.access[to], BytesPerSecond: 10 << 20}
		for _, fault := range faults {
			(*fault)(from, to, &link)
		}
		return link
	})
}

// cutOff blocks every link between some machines and the rest.
func (l *links) cutOff(side ...*machine) (heal func()) {
	var inside [maxMachines]bool
	for _, m := range side {
		inside[m.index] = true
	}
	return l.add(func(from, to int, link *simnet.Link) { link.Blocked = link.Blocked || inside[from] != inside[to] })
}
