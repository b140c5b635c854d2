package mutex

import (
	"testing"
	"time"
)

const timeout = 8 * time.Second

// mail holds the latest message to each node.
type mail map[string]Message[string]

func (m mail) node(self string) *Node[string] {
	return New(Config[string]{Self: self, Founder: "a", Timeout: timeout, Send: func(to string, message Message[string]) { m[to] = message }})
}

func TestALeaseNeverGrowsOnItsWay(t *testing.T) {
	const ahead = time.Hour // b's clock, of a's
	m := mail{}
	a, b := m.node("a"), m.node("b")
	a.Mint(1, 9, 10*time.Second)
	b.Want(ahead+time.Second, true)
	a.Receive(2*time.Second, m["a"])
	b.Receive(ahead+8*time.Second, m["b"])
	if _, until, held := b.Held(); !held || until != ahead+9*time.Second {
		t.Fatalf("the lease ends at %v; the request's second on the way, and no more, should be lost", until-ahead)
	}
	if _, ok := b.Enter(ahead+8*time.Second, 2*time.Second); ok {
		t.Fatal("b enters with less than its margin left")
	}
}

func TestATokenForAnEarlierLifeIsSpent(t *testing.T) {
	m := mail{}
	a := m.node("a")
	a.Mint(1, 9, time.Minute)
	m.node("b").Want(time.Hour, true)
	a.Receive(0, m["a"])
	restarted := m.node("b")
	restarted.Want(time.Second, true)
	restarted.Receive(time.Second, m["b"])
	if !restarted.Spent() {
		t.Fatal("b trusts a lease that counts from a clock that it no longer has")
	}
}

func TestAWaiterIsStrandedOnlyWithoutWord(t *testing.T) {
	m := mail{}
	a, b := m.node("a"), m.node("b")
	b.Want(0, true)
	a.Receive(0, m["a"])
	a.Tick(timeout / 2)
	b.Receive(timeout/2, m["b"])
	if b.Stranded(timeout+time.Second) || !b.Stranded(2*timeout) {
		t.Fatal("the timeout must count from the last message")
	}
}
