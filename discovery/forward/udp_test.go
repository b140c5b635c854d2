package forward

import (
	"context"
	"errors"
	"net/netip"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"example.com/kith/api"
	"example.com/kith/discovery"
	"example.com/kith/internal/duplex"
)

func TestSessionsAreBoundedAndEndWhenIdle(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var open atomic.Int32
		all := newSessions(nil, func(context.Context) (*discovery.Conn, error) {
			open.Add(1)
			_, stream := duplex.Pipe(discovery.Addr{}, discovery.Addr{}) // nobody reads the other end
			return &discovery.Conn{Stream: duplex.OnEnd(stream, func() { open.Add(-1) })}, nil
		}, time.Minute)
		var running sync.WaitGroup
		client := func(i int) netip.AddrPort { return netip.AddrPortFrom(netip.IPv6Loopback(), uint16(i)) }
		expectOpen := func(want int32, when string) {
			t.Helper()
			if synctest.Wait(); open.Load() != want {
				t.Errorf("%s, %d sessions are open; want %d", when, open.Load(), want)
			}
		}
		for i := range maxSessions {
			if _, err := all.open(t.Context(), client(i), &running); err != nil {
				t.Fatal(err)
			}
		}
		if _, err := all.open(t.Context(), client(maxSessions), &running); !errors.Is(err, api.ErrUnavailable) {
			t.Errorf("with every session in use: %v", err)
		}

		time.Sleep(evictAfter)
		flooded := all.use(client(0))
		for range 1000 {
			flooded.enqueue(duplex.Frame(make([]byte, 9000)))
		}
		if queued := flooded.queued.Load(); queued > maxQueuedBytes {
			t.Errorf("%d bytes wait for a holder that does not read", queued)
		}
		if _, err := all.open(t.Context(), client(maxSessions), &running); err != nil || all.use(client(1)) != nil {
			t.Errorf("the session that was idle longest made no room: %v", err)
		}
		expectOpen(maxSessions, "at the limit")
		time.Sleep(time.Minute - evictAfter)
		expectOpen(2, "a minute after the first")
		time.Sleep(evictAfter)
		expectOpen(0, "a minute after the last")
		running.Wait()
	})
}
