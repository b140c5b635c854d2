package overlay

import (
	"bytes"
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"
	ma "github.com/multiformats/go-multiaddr"

	"example.com/kith/api"
	"example.com/kith/overlay/internal/maddr"
	"example.com/kith/overlay/link"
	"example.com/kith/overlay/rpc"
)

func pair(t testing.TB, listen ...ma.Multiaddr) (a, b *Network) {
	a = found(t, listen...)
	return a, add(t, a, "")
}

func TestAChannelKeepsOrder(t *testing.T) {
	const count = 20000
	a, b := pair(t)
	done, next := make(chan struct{}), uint32(0)
	b.Channel("test", rpc.ChannelConfig{Receive: func(from peer.ID, msg []byte) {
		if got := binary.BigEndian.Uint32(msg); from != a.ID() || got != next {
			t.Errorf("got message %d from %s, want %d", got, from, next)
		}
		if next++; next == count {
			close(done)
		}
	}})
	c := a.Channel("test", rpc.ChannelConfig{})
	msg := make([]byte, 4)
	for i := range uint32(count) {
		if binary.BigEndian.PutUint32(msg, i); !c.Send(b.ID(), msg) {
			t.Fatal("the queue is full")
		}
	}
	receive(t, done)
}

func TestAChannelsQueueIsBounded(t *testing.T) {
	a, b := pair(t)
	got := make(chan []byte)
	cfg := rpc.ChannelConfig{MaxMessage: 4 << 20, QueueBytes: 1 << 10, Receive: func(_ peer.ID, msg []byte) {
		select {
		case got <- msg:
		case <-t.Context().Done():
		}
	}}
	b.Channel("test", cfg)
	c := a.Channel("test", cfg)
	large := bytes.Repeat([]byte{7}, cfg.MaxMessage)
	if c.Send(b.ID(), append(large, 0)) {
		t.Error("a message past the limit was taken")
	}
	taken := 0
	for c.Send(b.ID(), large) {
		if taken++; taken > 20 {
			t.Fatal("the queue takes everything")
		}
	}
	if taken == 0 {
		t.Fatal("the largest message does not fit an empty queue")
	}
	for range taken {
		if !bytes.Equal(receive(t, got), large) {
			t.Fatal("the message changed")
		}
	}
}

func TestAChannelReportsLossAndRecovers(t *testing.T) {
	a, b := pair(t)
	got, lost := make(chan []byte, 1000), make(chan peer.ID, 1000)
	cfg := rpc.ChannelConfig{Receive: func(_ peer.ID, msg []byte) { got <- msg }}
	b.Channel("test", cfg)
	c := a.Channel("test", rpc.ChannelConfig{Lost: func(id peer.ID) { lost <- id }})
	c.Send(b.ID(), nil)
	receive(t, got)

	_ = b.Close()
	if id := receive(t, lost); id != b.ID() {
		t.Fatalf("lost %s", id)
	}
	c.Send(b.ID(), nil)
	receive(t, lost)

	// It does not join, and so does not dial: only the sender's redial can succeed.
	open(t, b.cfg).Channel("test", cfg)
	eventually(t, "a message arrives", func() bool { return c.Send(b.ID(), nil) && len(got) > 0 })
}

func TestARefusedTCPDialDoesNotWaitForQUIC(t *testing.T) {
	a, b := pair(t)
	_ = b.Close()
	eventually(t, "a dial is refused", func() bool { return errors.Is(a.Connect(t.Context(), b.ID()), link.ErrRefused) })
}

func TestCalls(t *testing.T) {
	a, b := pair(t)
	entered, left := make(chan time.Time, 1), make(chan error, 1)
	b.Service("test", 100, func(ctx context.Context, _ peer.ID, req []byte) ([]byte, error) {
		switch string(req) {
		case "fail":
			return nil, api.Errorf(api.ErrNotFound, "no such thing")
		case "overflow":
			return make([]byte, 101), nil
		case "wait":
			deadline, _ := ctx.Deadline()
			entered <- deadline
			<-ctx.Done()
			left <- ctx.Err()
			<-b.ctx.Done()
		}
		return req, nil
	})
	s := a.Service("test", 100, nil)
	call := func(ctx context.Context, req string) error {
		reply, err := s.Call(ctx, b.ID(), []byte(req))
		if err == nil && string(reply) != req {
			t.Errorf("%q was answered with %q", req, reply)
		}
		return err
	}
	var many sync.WaitGroup
	for i := range 200 {
		many.Go(func() {
			if err := call(t.Context(), fmt.Sprint(i)); err != nil {
				t.Error(err)
			}
		})
	}
	many.Wait()
	if err := call(t.Context(), "fail"); !errors.Is(err, api.ErrNotFound) || err.Error() != "no such thing" {
		t.Errorf("the handler's error became %v", err)
	}
	wantError(t, call(t.Context(), "overflow"), "limit")
	if err := call(t.Context(), string(make([]byte, 101))); !errors.Is(err, rpc.ErrNotSent) {
		t.Errorf("an oversized request gave %v", err)
	}

	failed := make(chan error, 1)
	ctx, cancel := context.WithTimeout(t.Context(), time.Hour)
	go func() { failed <- call(ctx, "wait") }()
	if remaining := time.Until(receive(t, entered)); remaining < 50*time.Minute || remaining > time.Hour {
		t.Errorf("the handler has %s", remaining)
	}
	cancel()
	if caller, handler := receive(t, failed), receive(t, left); !errors.Is(caller, rpc.ErrNoReply) || !errors.Is(handler, context.Canceled) {
		t.Errorf("cancelling gave the caller %v and the handler %v", caller, handler)
	}

	go func() { failed <- call(t.Context(), "wait") }()
	receive(t, entered)
	a.Drop(b.ID())
	if err := receive(t, failed); !errors.Is(err, rpc.ErrNoReply) {
		t.Errorf("a broken connection gave %v", err)
	}
	_ = receive(t, left)

	_ = b.Close()
	eventually(t, "a call is known not to have left", func() bool { return errors.Is(call(t.Context(), "x"), rpc.ErrNotSent) })
}

func TestPubsub(t *testing.T) {
	a, b := pair(t)
	from := make(chan peer.ID, 1)
	cancel := must(b.Subscribe("topic", func(id peer.ID, _ []byte) { from <- id }))
	eventually(t, "the subscription is known", func() bool { return slices.Contains(a.TopicPeers("topic"), b.ID()) })
	if err := a.Publish(t.Context(), "topic", []byte("hi")); err != nil || receive(t, from) != a.ID() {
		t.Fatal("the message did not come from its publisher", err)
	}
	cancel()
	eventually(t, "the subscription is gone", func() bool { return len(a.TopicPeers("topic")) == 0 })
}

// BenchmarkChannel echoes 128-byte messages with a given number in flight.
func BenchmarkChannel(b *testing.B) {
	for _, listen := range []ma.Multiaddr{onTCP, onQUIC} {
		for _, window := range []int{1, 64} {
			b.Run(fmt.Sprintf("%s/%d", maddr.Transport(listen), window), func(b *testing.B) {
				near, far := pair(b, listen)
				var echo *rpc.Channel
				echo = far.Channel("bench", rpc.ChannelConfig{Receive: func(from peer.ID, msg []byte) { echo.Send(from, msg) }})
				inFlight := make(chan struct{}, window)
				c := near.Channel("bench", rpc.ChannelConfig{Receive: func(peer.ID, []byte) { <-inFlight }})
				msg := make([]byte, 128)
				b.ReportAllocs()
				for b.Loop() {
					inFlight <- struct{}{}
					c.Send(far.ID(), msg)
				}
			})
		}
	}
}
