package discovery

import (
	"context"
	"errors"
	"net"
	"net/netip"
	"strings"
	"testing"
	"time"
)

func TestAForwardOnThePublishedPortDoesNotConnectToItself(t *testing.T) {
	p := startPeers(t, 1)[0]
	ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
	defer cancel()
	refused, dialled := errors.New("refused"), false
	err := p.Forward(ctx, "db", "127.0.0.1:0", true, func(e ForwardEvent) error {
		switch {
		case !dialled:
			dialled = true
			if _, err := p.Add(ctx, Spec{Name: "db", Port: int(netip.MustParseAddrPort(e.Listen).Port())}); err != nil {
				return err
			}
			if conn, err := new(net.Dialer).DialContext(ctx, "tcp", e.Listen); err == nil { // or it was reset at once
				t.Cleanup(func() { _ = conn.Close() })
			}
		case e.Holder != nil:
			return errors.New("the forwarder took its own connection")
		case strings.Contains(e.Problem.Error(), "another --listen"):
			return refused
		}
		return nil
	})
	if !errors.Is(err, refused) {
		t.Fatal(err)
	}
}
