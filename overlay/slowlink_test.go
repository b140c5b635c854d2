package overlay

import (
	"context"
	"errors"
	"io"
	"net/netip"
	"slices"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"
	ma "github.com/multiformats/go-multiaddr"

	"example.com/kith/internal/ledger/ledgertest"
	"example.com/kith/internal/simnet"
	"example.com/kith/overlay/admission"
	"example.com/kith/overlay/rpc"
)

const slowRTT, slowBytesPerSecond = 40 * time.Millisecond, 1_250_000

// overSlowLink runs a test of two peers in virtual time.
func overSlowLink(t *testing.T, test func(t *testing.T, a, b *Network)) {
	synctest.Test(t, func(t *testing.T) {
		t.Cleanup(func() { time.Sleep(time.Minute) }) // the libraries' last timers run out
		links := simnet.New(simnet.Link{Delay: slowRTT / 2, BytesPerSecond: slowBytesPerSecond})
		at := func(host byte) Config {
			return Config{Dir: t.TempDir(), Listen: []ma.Multiaddr{onTCP}, Wire: links.Boot(netip.AddrFrom4([4]byte{127, 0, 0, host}))}
		}
		first, second := at(1), at(2)
		must(admission.Found(first.Dir))
		a := start(t, first)
		a.SetLedger(new(ledgertest.Ledger))
		second.Token = invite(t, a, admission.InviteOptions{})
		b := start(t, second)
		time.Sleep(time.Second)
		test(t, a, b)
	})
}

func streamsOf(n *Network, to peer.ID, protocol string) (count int) {
	for _, c := range n.swarm.ConnsToPeer(to) {
		for _, s := range c.GetStreams() {
			if string(s.Protocol()) == protocol {
				count++
			}
		}
	}
	return count
}

func TestAnIdleChannelHoldsNoStream(t *testing.T) {
	overSlowLink(t, func(t *testing.T, a, b *Network) {
		a.host.ConnManager().Protect(b.ID(), "test")
		b.host.ConnManager().Protect(a.ID(), "test")
		got := make(chan byte, 1)
		cfg := rpc.ChannelConfig{Receive: func(_ peer.ID, msg []byte) { got <- msg[0] }}
		b.Channel("test", cfg)
		var lost atomic.Int32
		c := a.Channel("test", rpc.ChannelConfig{Lost: func(peer.ID) { lost.Add(1) }})
		// Some of these pauses end while the stream is being closed.
		for i := range byte(40) {
			began := time.Now()
			if c.Send(b.ID(), []byte{i}); receive(t, got) != i {
				t.Fatalf("message %d was lost", i)
			}
			if took := time.Since(began); i == 1 && took > slowRTT {
				t.Errorf("a message on a new stream took %s", took)
			}
			time.Sleep(10200*time.Millisecond - time.Duration(i)*10*time.Millisecond)
		}
		time.Sleep(11 * time.Second)
		if open := streamsOf(b, a.ID(), "/kith/1/channel/test"); open > 0 || lost.Load() > 0 {
			t.Errorf("%d streams are open, and %d losses were reported", open, lost.Load())
		}
	})
}

func TestALongCallLearnsOfABrokenConnection(t *testing.T) {
	overSlowLink(t, func(t *testing.T, a, b *Network) {
		ended := make(chan error, 2)
		b.Service("test", 100, func(ctx context.Context, _ peer.ID, _ []byte) ([]byte, error) {
			<-ctx.Done()
			ended <- nil
			<-b.ctx.Done()
			return nil, nil
		})
		s := a.Service("test", 100, nil)
		go func() {
			_, err := s.Call(t.Context(), b.ID(), nil)
			ended <- err
		}()
		if time.Sleep(time.Minute); len(ended) > 0 {
			t.Fatal("the call ended for being idle")
		}
		a.Drop(b.ID())
		if err := errors.Join(receive(t, ended), receive(t, ended)); !errors.Is(err, rpc.ErrNoReply) {
			t.Errorf("it ended with %v", err)
		}
	})
}

func TestSmallCallsDoNotWaitBehindBulk(t *testing.T) {
	overSlowLink(t, func(t *testing.T, a, b *Network) {
		var arrived atomic.Int64
		b.Service("test", 1<<20, func(_ context.Context, _ peer.ID, req []byte) ([]byte, error) {
			arrived.Add(int64(len(req)))
			return nil, nil
		})
		b.Tunnel("test", func(_ peer.ID, s rpc.Stream) error {
			for {
				n, err := io.CopyN(io.Discard, s, 4096)
				if arrived.Add(n); err != nil {
					return err
				}
			}
		})
		service := a.Service("test", 1<<20, nil)
		tunnel := must(a.Tunnel("test", echoTunnel).Dial(t.Context(), b.ID()))
		defer tunnel.Reset() //nolint:errcheck // the test is over
		go func() {
			for err := error(nil); err == nil; {
				_, err = tunnel.Write(make([]byte, 1<<20))
			}
		}()
		go func() {
			for err := error(nil); err == nil; {
				_, err = service.Call(t.Context(), b.ID(), make([]byte, 512<<10))
			}
		}()
		var waits []time.Duration
		began := time.Now()
		for range 200 {
			asked := time.Now()
			must(service.Call(t.Context(), b.ID(), nil))
			waits = append(waits, time.Since(asked))
		}
		slices.Sort(waits)
		share := float64(arrived.Load()) / time.Since(began).Seconds() / slowBytesPerSecond
		if waits[100] > slowRTT*3/2 || waits[199] > 4*slowRTT || share < 0.9 {
			t.Errorf("small calls took %s, and at most %s; bulk had %.2f of the link", waits[100], waits[199], share)
		}
		if time.Since(service.Sent(b.ID())) > 2*slowRTT || !service.Received(b.ID()).IsZero() {
			t.Errorf("large messages last left at %s, and came at %s", service.Sent(b.ID()), service.Received(b.ID()))
		}
	})
}
