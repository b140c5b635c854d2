package overlay

import (
	"errors"
	"io"
	"os"
	"sync/atomic"
	"testing"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"
	ma "github.com/multiformats/go-multiaddr"

	"example.com/kith/overlay/internal/maddr"
	"example.com/kith/overlay/link"
	"example.com/kith/overlay/rpc"
)

func overEachTransport(t *testing.T, test func(t *testing.T, a, b *Network)) {
	for _, listen := range []ma.Multiaddr{onTCP, onQUIC} {
		t.Run(maddr.Transport(listen), func(t *testing.T) {
			t.Parallel()
			a, b := pair(t, listen)
			test(t, a, b)
		})
	}
}

func echoTunnel(_ peer.ID, s rpc.Stream) error {
	_, err := io.Copy(s, s)
	return err
}

func echoThrough(t *testing.T, s rpc.Stream) {
	t.Helper()
	_ = s.SetDeadline(time.Now().Add(longWait))
	must(s.Write([]byte{7}))
	if got := []byte{0}; must(io.ReadFull(s, got)) != 1 || got[0] != 7 {
		t.Fatalf("the echo is %v", got)
	}
}

func TestPausedReadersHoldUpNothingElse(t *testing.T) {
	// Together they hold more than QUIC's default window for a connection, 15 MiB.
	const readers, leastWindow = 80, 240 << 10
	overEachTransport(t, func(t *testing.T, a, b *Network) {
		var filled atomic.Int32
		endless := func(_ peer.ID, s rpc.Stream) error {
			for sent := 0; ; sent += 16 << 10 {
				if sent == leastWindow {
					filled.Add(1)
				}
				if _, err := s.Write(make([]byte, 16<<10)); err != nil {
					return err
				}
			}
		}
		// Each side serves, since a dialler's and a listener's windows are set apart.
		download := map[*Network]*rpc.Tunnel{a: a.Tunnel("download", endless), b: b.Tunnel("download", endless)}
		for from, to := range map[*Network]*Network{a: b, b: a} {
			filled.Store(0)
			var paused []rpc.Stream
			for range readers {
				s := must(download[from].Dial(t.Context(), to.ID()))
				defer s.Reset() //nolint:errcheck // the test is over
				paused = append(paused, s)
			}
			eventually(t, "every download has filled its window", func() bool { return filled.Load() == readers })
			// One that reads on gets its own window and more.
			_ = paused[0].SetDeadline(time.Now().Add(longWait))
			must(io.CopyN(io.Discard, paused[0], 4<<20))
		}
	})
}

func TestTunnelsAreServedUpToTheirLimit(t *testing.T) {
	overEachTransport(t, func(t *testing.T, a, b *Network) {
		b.Tunnel("echo", echoTunnel)
		tunnel := a.Tunnel("echo", echoTunnel)
		var open []rpc.Stream
		for range link.MaxTunnels {
			s := must(tunnel.Dial(t.Context(), b.ID()))
			defer s.Reset() //nolint:errcheck // the test is over
			echoThrough(t, s)
			open = append(open, s)
		}
		if _, err := tunnel.Dial(t.Context(), b.ID()); !errors.Is(err, rpc.ErrTooManyTunnels) {
			t.Fatalf("one more gave %v", err)
		}
		l, _ := a.links.Get(b.ID())
		if _, _, err := rpc.Probe(t.Context(), l.Conn, longWait); err != nil {
			t.Fatalf("the tunnels have left no stream for a probe: %v", err)
		}
		_ = open[0].Close()
		s := must(tunnel.Dial(t.Context(), b.ID()))
		defer s.Close()
		echoThrough(t, s)

		_ = s.SetWriteDeadline(time.Now().Add(-time.Second))
		if _, err := s.Write(make([]byte, 4<<20)); !os.IsTimeout(err) {
			t.Errorf("a paced write past its deadline gave %v", err)
		}
	})
}
