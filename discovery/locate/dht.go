package locate

import (
	"fmt"
	"time"
)

// dhtKeys is how many keys the names of a network share in the DHT. That bounds a peer's
// records however many names it has; a name that shares a key costs one needless question.
const dhtKeys = 1024

// dhtRetry spaces the questions of a lookup that has only the DHT, and has found nothing yet.
const dhtRetry = 150 * time.Millisecond

// DHTKey returns the number under which the DHT lists the holders of a name.
func (k Key) DHTKey() int {
	_, hash := k.hash(1)
	return int(hash % dhtKeys)
}

// countDHTKey follows the names of this peer that have a key.
func (m *Machine) countDHTKey(key Key, change int) {
	if !m.DHT {
		return
	}
	number := key.DHTKey()
	if m.dhtNames[number] += change; m.dhtNames[number] == 0 {
		delete(m.dhtNames, number)
	}
	if m.out.Provide == nil {
		m.out.Provide = map[int]bool{}
	}
	m.out.Provide[number] = m.dhtNames[number] > 0
}

// DHTAnswer is what the keepers of a key have said.
type DHTAnswer struct {
	// Providers are leads: they may hold another name with that key, or none any more.
	Providers []ID
	Asked     []ID
	Answered  int
	// Complete says that every keeper has answered, and Failed that none has.
	Complete, Failed bool
}

// consulting is the part of a lookup that asks the DHT.
type consulting struct {
	// due is set from when a question is needed until the driver takes it, and waiting until its answer.
	due, waiting bool
	asked        time.Duration
	answer       *DHTAnswer
}

// TakeDHTQuestion reports whether the driver is to ask the DHT for the lookup's DHTKey, and then call ReceiveDHT.
func (l *Lookup) TakeDHTQuestion() (due bool) {
	due, l.dht.due = l.dht.due, false
	return due
}

// ReceiveDHT has the providers confirm that they hold the name.
func (l *Lookup) ReceiveDHT(now time.Duration, answer DHTAnswer) {
	l.dht.waiting, l.dht.answer = false, &answer
	for _, id := range answer.Providers {
		if l.peers[id] == nil {
			l.add(id, "confirm").optional = l.Strategy == Auto
		}
	}
	l.note(now, "dht", answer.Asked, len(answer.Asked)+answer.Answered, fmt.Sprintf("%d answered, and listed %d", answer.Answered, len(answer.Providers)))
}

// DHTFailed reports whether the lookup had only the DHT, and that did not answer.
func (l *Lookup) DHTFailed() bool {
	return l.Strategy == DHT && l.dht.answer != nil && l.dht.answer.Failed
}

// stepDHT asks the DHT if that is called for, and reports whether there is nothing more to wait for from it.
func (l *Lookup) stepDHT(now time.Duration, nothing, informed bool) (over bool) {
	c := &l.dht
	ask := func() { c.due, c.waiting, c.asked = true, true, now }
	switch {
	case !l.m.DHT || l.Strategy != DHT && l.Strategy != Auto:
		return true
	case !informed:
		return false
	case l.Strategy == DHT:
		// A name that has only just been added may still be on its way to the keepers.
		again := c.answer == nil || nothing && now-l.began < linger
		if again && !c.waiting && (c.answer == nil || now-c.asked >= dhtRetry) {
			ask()
		}
		return !again && !c.waiting
	case c.waiting && len(l.m.View.Tables()) <= pollPrice:
		return now-c.asked >= suspectWait
	case c.waiting:
		return now-c.asked >= lastHopeWait
	case c.answer != nil || !l.grouped || !l.calm(now):
		return true
	}
	if doubt, empty := l.doubtGroup(); doubt || empty && nothing {
		ask()
	}
	return !c.waiting
}

// trustsDHT reports whether a search may leave out the peers that enter their names there.
// It does not if they are so few that asking them all is cheap, and nothing has been found.
func (l *Lookup) trustsDHT(peers int) bool {
	answer := l.dht.answer
	return answer != nil && (len(l.found) > 0 || answer.Complete && peers > pollPrice)
}
