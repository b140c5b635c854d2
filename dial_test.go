package kith

import (
	"errors"
	"net"
	"testing"

	"golang.org/x/net/nettest"

	"example.com/kith/api"
	"example.com/kith/api/client"
)

func TestDialAndListenAreStandard(t *testing.T) {
	t.Parallel()
	start := func(cfg Config) *Node {
		node, err := Start(t.Context(), cfg)
		if err != nil {
			t.Fatal(err)
		}
		t.Cleanup(func() { _ = node.Close() })
		return node
	}
	cfg := testConfig(t)
	if _, err := Init(cfg.DataDir); err != nil {
		t.Fatal(err)
	}
	holder := start(cfg)
	token, err := holder.Client().Invite(t.Context(), client.Invitation{})
	if err != nil {
		t.Fatal(err)
	}
	cfg = testConfig(t)
	cfg.Name, cfg.Token = "caller", token
	caller := start(cfg)
	listener, err := holder.Listen(t.Context(), "echo", ListenOptions{})
	if err != nil {
		t.Fatal(err)
	}
	if _, err := holder.Listen(t.Context(), "echo", ListenOptions{}); !errors.Is(err, api.ErrCondition) {
		t.Errorf("a second listener of one name: %v", err)
	}

	for _, dialledFirst := range []bool{true, false} { // the suite tests mostly the first of a pair
		nettest.TestConn(t, func() (first, second net.Conn, stop func(), err error) {
			if first, err = caller.Dial(t.Context(), "tcp", "echo"); err != nil {
				return nil, nil, nil, err
			}
			if second, err = listener.Accept(); err != nil {
				return nil, nil, nil, err
			}
			if from := second.RemoteAddr().(Addr); from.ID != caller.network.ID().String() || from.Role != "member" {
				t.Errorf("the caller is %#v", from)
			}
			if !dialledFirst {
				first, second = second, first
			}
			return first, second, func() { _, _ = first.Close(), second.Close() }, nil
		})
	}

	own, err := holder.Dial(t.Context(), "tcp", "ECHO.kith:80")
	if err := errors.Join(err, listener.Close()); err != nil {
		t.Fatal(err)
	}
	if _, err := own.Read(make([]byte, 1)); err == nil {
		t.Error("a connection that was never accepted outlasts its listener")
	}
	if _, err := listener.Accept(); !errors.Is(err, net.ErrClosed) {
		t.Errorf("Accept after Close: %v", err)
	}
	if _, err := caller.Dial(t.Context(), "tcp", "echo"); !errors.Is(err, api.ErrNotFound) {
		t.Errorf("Dial after Close: %v", err)
	}
}
