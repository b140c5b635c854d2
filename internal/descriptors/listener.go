package descriptors

import (
	"errors"
	"net"
	"sync"
	"sync/atomic"
	"time"

	"example.com/kith/api"
)

const (
	// A surplus connection is open only to be told so. It has at most
	// surplusLife, and as little as surplusTurn while others are arriving.
	maxSurplus               = 4
	surplusTurn, surplusLife = 50 * time.Millisecond, 15 * time.Second

	acceptPause = 50 * time.Millisecond
)

// Listener charges inner's connections to a use, and admits at most limit of them,
// unless that is 0. It returns the surplus ones too, a few at a time, so that the
// server can tell them why not: see Refusal. Its Accept outwaits every failure
// until inner is closed, and is for one goroutine.
func (b *Budget) Listener(inner net.Listener, use Use, limit int) net.Listener {
	return &listener{Listener: inner, budget: b, use: use, limit: int64(limit)}
}

type listener struct {
	net.Listener
	budget *Budget
	use    Use
	limit  int64
	open   atomic.Int64

	surplus [maxSurplus]*conn
	next    int
}

func (l *listener) Accept() (net.Conn, error) {
	for {
		accepted, err := l.Listener.Accept()
		if err == nil {
			return l.charge(accepted), nil
		}
		if errors.Is(err, net.ErrClosed) {
			return nil, err
		}
		time.Sleep(acceptPause) // a shortage of descriptors or memory, which passes
	}
}

func (l *listener) charge(accepted net.Conn) *conn {
	release, refusal := l.take()
	if refusal == nil {
		return &conn{Conn: accepted, release: release}
	}
	if oldest := l.surplus[l.next]; oldest != nil {
		select {
		case <-oldest.closed:
		case <-time.After(surplusTurn - time.Since(oldest.opened)):
			_ = oldest.Close() // its client has had its turn
		}
	}
	c := &conn{Conn: accepted, refusal: refusal, opened: time.Now(), closed: make(chan struct{})}
	overdue := time.AfterFunc(surplusLife, func() { _ = accepted.Close() })
	c.release = sync.OnceFunc(func() {
		overdue.Stop()
		close(c.closed)
	})
	l.surplus[l.next], l.next = c, (l.next+1)%maxSurplus
	return c
}

func (l *listener) take() (release func(), err error) {
	if l.limit > 0 && l.open.Load() >= l.limit {
		return nil, api.Errorf(api.ErrUnavailable, "the peer has reached its limit of %d %s", l.limit, l.use)
	}
	giveBack, err := l.budget.Take(l.use)
	if err != nil {
		return nil, err
	}
	l.open.Add(1)
	return sync.OnceFunc(func() {
		l.open.Add(-1)
		giveBack()
	}), nil
}

type conn struct {
	net.Conn
	release func()

	// Of a surplus connection.
	refusal error
	opened  time.Time
	closed  chan struct{}
}

func (c *conn) Close() error {
	defer c.release()
	return c.Conn.Close()
}

// IsSurplus reports whether a connection of a Listener is beyond the budget.
func IsSurplus(accepted net.Conn) bool {
	c, ok := accepted.(*conn)
	return ok && c.refusal != nil
}
