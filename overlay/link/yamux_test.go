package link

import (
	"io"
	"net"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/libp2p/go-libp2p/core/network"
)

// slowPings gives a session a round trip, without which it grows no window.
type slowPings struct{ net.Conn }

func (c slowPings) Write(frame []byte) (int, error) {
	const ping = 2
	if frame[1] == ping {
		time.Sleep(10 * time.Millisecond)
	}
	return c.Conn.Write(frame)
}

func TestASenderMayUseAllOfAGrownWindow(t *testing.T) {
	const window, block = 16 << 20, 32 << 10
	synctest.Test(t, func(t *testing.T) {
		near, far := net.Pipe()
		var sessions []network.MuxedConn
		for _, end := range []net.Conn{near, far} {
			session, err := yamuxMuxer{}.NewConn(slowPings{end}, end == far, nil)
			if err != nil {
				t.Fatal(err)
			}
			defer session.Close()
			sessions = append(sessions, session)
		}
		time.Sleep(time.Second)
		opened, err := sessions[0].OpenStream(t.Context())
		if err != nil {
			t.Fatal(err)
		}
		accepted, err := sessions[1].AcceptStream()
		if err != nil {
			t.Fatal(err)
		}
		for _, ends := range [][2]network.MuxedStream{{opened, accepted}, {accepted, opened}} {
			var unread atomic.Int64
			go func() {
				for data := make([]byte, block); ; unread.Add(block) {
					if _, err := ends[0].Write(data); err != nil {
						return
					}
				}
			}()
			var most int64
			for read, data := 0, make([]byte, block); read < 2*window; read += block {
				synctest.Wait()
				most = max(most, unread.Add(-block)+block)
				if _, err := io.ReadFull(ends[1], data); err != nil {
					t.Fatal(err)
				}
			}
			if most != window {
				t.Errorf("the sender got %d bytes ahead, and the window is %d", most, window)
			}
		}
		_, _ = opened.Reset(), accepted.Close()
		for _, session := range sessions {
			if left := len(session.(yamuxConn).credit.windows); left > 0 {
				t.Errorf("%d windows outlast their streams", left)
			}
		}
	})
}
