package link

import (
	"errors"
	"log/slog"
	"testing"
	"time"

	"github.com/libp2p/go-libp2p"
	"github.com/libp2p/go-libp2p/core/host"
	"github.com/libp2p/go-libp2p/core/network"
	"github.com/libp2p/go-libp2p/core/peer"

	"example.com/kith/internal/run"
)

func TestAHelloThatFailsBeforeItsDialReturnsGivesItsReason(t *testing.T) {
	newHost := func() host.Host {
		h, err := libp2p.New(libp2p.ListenAddrStrings("/ip4/127.0.0.1/tcp/0"), libp2p.DisableMetrics())
		if err != nil {
			t.Fatal(err)
		}
		t.Cleanup(func() { _ = h.Close() })
		return h
	}
	self, other := newHost(), newHost()
	workers, ctx := run.NewGroup()
	defer workers.Close()
	links, book := NewTable(workers, nil, nil), NewBook("", self.ID(), func(peer.ID) bool { return false })
	d := NewDialer(DialerConfig{
		Workers: workers, Logger: slog.New(slog.DiscardHandler), Links: links, Book: book,
		Policy: NewPolicy(self.ID(), nil, nil, book), MayDial: func(peer.ID) error { return nil },
	})
	d.SetHost(self)
	reason := errors.New("incompatible versions")
	self.Network().Notify(&network.NotifyBundle{ConnectedF: func(_ network.Network, c network.Conn) {
		links.Arrive(unclosable{c}, time.Minute)
		d.HelloFailed(unclosable{c}, RefusalError{reason})
	}})
	book.AddGossiped(other.ID(), other.Addrs())
	if _, err := d.Connect(ctx, other.ID()); !errors.Is(err, reason) {
		t.Errorf("the dial gave %v", err)
	}
}

// unclosable stays open, since libp2p cannot close a connection while it announces it.
type unclosable struct{ network.Conn }

func (unclosable) Close() error { return nil }
