package locate

import (
	"maps"
	"slices"
	"time"

	pb "example.com/kith/discovery/locate/locatepb"
	"example.com/kith/internal/wire"
)

const (
	// A peer that has not answered is asked again, directly, after firstRetry
	// and then at doubling intervals.
	firstRetry, maxRetry = 50 * time.Millisecond, time.Second

	// linger is how long a lookup that finds nothing waits for news of a holder
	// that has only just started.
	linger = 750 * time.Millisecond

	// How long a lookup waits for a silent peer. One that is alive is worth
	// waiting for, and the failure detector soon settles whether it is. After
	// suspectWait the lookup also goes on to its next stage.
	aliveWait, suspectWait = 3 * time.Second, 250 * time.Millisecond
	// With nothing found, a suspect has longer.
	lastHopeWait = 1500 * time.Millisecond

	// healTime is how long after a member's death the entries that it kept may be missing.
	healTime = 15 * time.Second

	maxAsked, maxLookups = 20000, 4096
)

// Strategy is a way to look for a name.
type Strategy string

// Auto asks the hints and the group, the DHT if the group is silent, and searches if that
// fails too. Each of the others is one of these ways alone.
const (
	Auto      Strategy = "auto"
	Hint      Strategy = "hint"
	Group     Strategy = "multicast"
	DHT       Strategy = "dht"
	Serial    Strategy = "serial"
	Polling   Strategy = "polling"
	Traversal Strategy = "traversal"
)

// Strategies lists them all.
func Strategies() []Strategy { return []Strategy{Auto, Hint, Group, DHT, Serial, Polling, Traversal} }

// Query says what to look for, and how.
type Query struct {
	Key
	Strategy Strategy
	// First ends the lookup as soon as one holder has answered.
	First bool
	// AnyCase ignores the case of ASCII letters.
	AnyCase bool
	// Explain records the steps.
	Explain bool
}

// asked is a peer that a lookup wants to hear.
type asked struct {
	Member
	// why is the action that first asks it.
	why                string
	first, next, retry time.Duration
	turn               uint32
	answered, inGroup  bool
	// optional is set for a guess, which is waited for only as long as a suspect.
	optional bool
	address  *pb.Address
}

func (a *asked) awaited() bool { return !a.answered && !a.Departed }

func (a *asked) waited(now time.Duration) time.Duration {
	if a.retry == 0 {
		return 0
	}
	return now - a.first - 2*a.RTT
}

type lead struct {
	holder ID
	move   uint64
}

// Lookup is one attempt to find a name. It belongs to its Machine.
type Lookup struct {
	Query
	m     *Machine
	id    uint64
	began time.Duration
	group int

	peers    map[ID]*asked
	order    []*asked
	followed map[lead]bool
	found    map[ID][]*pb.Location
	grouped  bool // the group has been asked
	dht      consulting
	search   searching
	steps    []Step
}

// Begin starts a lookup, or returns nil if too many are under way. Call Step
// until that is done, at each answer and every few milliseconds, and then End.
func (m *Machine) Begin(now time.Duration, q Query) *Lookup {
	if len(m.lookups) >= maxLookups {
		return nil
	}
	l := &Lookup{
		Query: q, m: m, id: m.Rand.Uint64(), began: now, group: q.Group(m.Groups),
		peers: map[ID]*asked{}, followed: map[lead]bool{}, found: map[ID][]*pb.Location{},
	}
	m.lookups[l.id] = l
	if q.Strategy == Auto || q.Strategy == Hint {
		past, _ := m.memory.history.Get(q.Key)
		for _, s := range past {
			if s.hint && s.holder != m.Self {
				l.add(s.holder, "hint").optional = q.Strategy == Auto
			}
		}
	}
	return l
}

// add returns the record of a peer, which it makes if need be.
func (l *Lookup) add(id ID, why string) *asked {
	a := l.peers[id]
	if a == nil {
		a = &asked{Member: Member{ID: id}, why: why}
		if len(l.order) < maxAsked && id != l.m.Self && id != "" {
			l.peers[id], l.order = a, append(l.order, a)
		}
	}
	return a
}

func (l *Lookup) receive(now time.Duration, from ID, answer *pb.Answer) {
	l.endLeg(now, from)
	a := l.add(from, "")
	a.answered = a.answered || answer.GetTurn() == a.turn || len(answer.GetLocations()) > 0
	a.address = answer.GetAddress()
	if links := answer.GetLinks(); len(links) > 0 && len(links) <= maxLinks {
		l.m.memory.links.Add(from, links)
	}
	l.learn(from, answer)
	for _, id := range answer.GetNewcomers() {
		l.add(ID(id), "newcomer")
	}
	l.noteAnswer(now, from, answer)
}

func (l *Lookup) learn(from ID, answer *pb.Answer) {
	if len(answer.GetLocations()) > 0 {
		l.found[from] = answer.GetLocations()
	}
	for _, owner := range answer.GetLeads() {
		l.add(ID(owner), "confirm").optional = false
	}
	to := lead{ID(answer.GetAddress().GetHolder()), answer.GetAddress().GetMove()}
	if to.holder == "" || l.followed[to] || len(l.followed) >= maxAsked {
		return
	}
	l.followed[to] = true
	a := l.add(to.holder, "follow")
	a.optional = false
	// What it has said, or is about to, may date from before the name arrived.
	if to.move != 0 && l.found[to.holder] == nil && (a.answered || a.retry != 0) {
		a.turn, a.answered, a.retry, a.why = a.turn+1, false, 0, "follow"
	}
}

// Step sends what is due, and reports whether the lookup is over.
func (l *Lookup) Step(now time.Duration) (done bool) {
	l.learn(l.m.Self, l.m.know(now, l.Key, l.AnyCase))
	members, informed := l.m.View.Group(l.group)
	for _, a := range l.order {
		if member, ok := l.m.View.Member(a.ID); ok {
			a.Member = member
		} else if a.why == "follow" || a.why == "hint" || a.why == "confirm" && l.dht.answer != nil {
			a.Suspect = true // an address can outlast the memory of its peer
		}
	}
	nothing := len(l.holders()) == 0
	if l.First && !nothing {
		return true
	}
	usesGroup := l.Strategy == Auto || l.Strategy == Group
	// Who wants only one holder tries the hints before it disturbs the group.
	if usesGroup && (l.grouped || !l.First || l.calm(now)) {
		l.askGroup(now, members)
	}
	searched := l.stepDHT(now, nothing, informed)
	if searched {
		searched = l.stepSearch(now, nothing)
	}
	l.askDirectly(now)

	done = informed && searched && (!usesGroup || l.grouped && (!nothing || now-l.began >= linger))
	for _, a := range l.order {
		switch waited := a.waited(now); {
		case !a.awaited():
		case (a.Suspect || a.optional) && nothing:
			done = done && waited >= lastHopeWait
		case a.Suspect || a.optional:
			done = done && waited >= suspectWait
		default:
			done = done && !nothing && waited >= aliveWait
		}
	}
	return done
}

// calm reports whether every peer has answered, or is late.
func (l *Lookup) calm(now time.Duration) bool {
	return !slices.ContainsFunc(l.order, func(a *asked) bool { return a.awaited() && a.waited(now) < suspectWait })
}

// askGroup multicasts once. Members that come to light later are asked directly.
func (l *Lookup) askGroup(now time.Duration, members []Member) {
	var reached []ID
	for _, member := range members {
		a := l.add(member.ID, "newcomer")
		a.Member, a.inGroup, a.optional = member, true, false
		if !l.grouped && a.awaited() && a.retry == 0 && a.turn == 0 {
			a.first, a.retry, a.next = now, firstRetry, now+firstRetry+2*a.RTT
			reached = append(reached, a.ID)
		}
	}
	if !l.grouped {
		l.noteMulticast(now, reached)
	}
	l.grouped = true
	if len(reached) > 0 {
		l.m.out.Multicast = append(l.m.out.Multicast, Multicast{l.group, reached, l.request(0, nil)})
	}
}

func (l *Lookup) askDirectly(now time.Duration) {
	for _, a := range l.order {
		action := a.why
		switch {
		case !a.awaited() || a.retry != 0 && now < a.next:
			continue
		case a.retry == 0:
			a.first, a.retry = now, firstRetry
		default:
			a.retry, action = min(2*a.retry, maxRetry), "retry"
			l.m.out.Check = append(l.m.out.Check, a.ID)
		}
		a.next = now + a.retry + 2*a.RTT
		l.m.send(a.ID, l.request(a.turn, nil))
		l.noteRequest(now, action, a.ID)
	}
}

func (l *Lookup) request(turn uint32, route []ID) *pb.Message {
	return &pb.Message{Body: &pb.Message_Find{Find: &pb.Find{
		Lookup: l.id, Space: l.Space, Name: l.Name, Asker: []byte(l.m.Self), AnyCase: l.AnyCase,
		Search: l.search.strategy != "", Turn: turn, Route: wire.Bytes(route),
	}}}
}

// holders lists, in order, those that have said they hold the name and have not departed since.
func (l *Lookup) holders() []ID {
	return slices.DeleteFunc(slices.Sorted(maps.Keys(l.found)), func(id ID) bool { return l.peers[id] != nil && l.peers[id].Departed })
}

// End returns the locations found, by holder, and the steps if they were recorded.
func (l *Lookup) End(now time.Duration) (found []*pb.Location, steps []Step) {
	delete(l.m.lookups, l.id)
	holders := l.holders()
	for _, holder := range holders {
		found = append(found, l.found[holder]...)
	}
	if len(holders) > 0 {
		l.m.remember(l.Key, holders)
		l.compress(now)
	}
	return found, l.steps
}

// compress points each forwarding address on the way straight at its chain's end.
func (l *Lookup) compress(now time.Duration) {
	shorten := func(at ID, start *pb.Address) {
		end := start
		for range len(l.order) { // stale addresses can form a circle
			if a := l.peers[ID(end.GetHolder())]; a != nil && a.address != nil && l.found[a.ID] == nil {
				end = a.address
			}
		}
		there := l.found[ID(end.GetHolder())]
		if end == start || there == nil || ID(end.GetHolder()) == at {
			return
		}
		refer := &pb.Refer{Space: l.Space, Name: there[0].GetName(), Address: end, Replaces: start.GetHolder()}
		if at == l.m.Self {
			l.m.receiveRefer(now, refer)
			return
		}
		l.m.send(at, &pb.Message{Body: &pb.Message_Refer{Refer: refer}})
		l.noteRequest(now, "compress", at)
	}
	if own, ok := l.m.address(now, l.Key); ok {
		shorten(l.m.Self, own.Address)
	}
	for _, a := range l.order {
		if a.address != nil {
			shorten(a.ID, a.address)
		}
	}
}
