package netlab

import (
	"context"
	"net"
	"testing"
	"time"
)

func TestAnUplinkSpacesPacketsAndDropsWhatItsQueueCannotHold(t *testing.T) {
	q, now := uplinkQueue{Uplink: Uplink{BitsPerSecond: 8_000_000, Queue: 2 * time.Millisecond}}, time.Now()
	for i := range 4 {
		leaves, ok := q.enqueue(now, 1000)
		if ok != (i < 3) || ok && leaves.Sub(now) != time.Duration(i+1)*time.Millisecond {
			t.Errorf("packet %d: accepted %v, to leave after %s", i, ok, leaves.Sub(now))
		}
	}
	later := now.Add(time.Second)
	if leaves, _ := q.enqueue(later, 1000); leaves.Sub(later) != time.Millisecond || q.traffic != (Traffic{Bytes: 4000, Dropped: 1}) {
		t.Errorf("after a rest a packet takes %s, and the traffic is %+v", leaves.Sub(later), q.traffic)
	}
}

func TestPathsAndFirewalls(t *testing.T) {
	var network Network
	defer network.Close()
	listening := func() *Host {
		h, err := network.AddHost()
		if err != nil {
			t.Skipf("this needs root, ip and TUN devices: %v", err)
		}
		listener, err := h.Listen("tcp4", ":80")
		if err != nil {
			t.Fatal(err)
		}
		t.Cleanup(func() { _ = listener.Close() })
		return h
	}
	connects := func(from, to *Host, within time.Duration) bool {
		ctx, cancel := context.WithTimeout(t.Context(), within)
		defer cancel()
		conn, err := from.DialContext(ctx, "tcp", net.JoinHostPort(to.IP.String(), "80"))
		return err == nil && conn.Close() == nil
	}
	const roundTrip, never = 40 * time.Millisecond, 300 * time.Millisecond
	a, b := listening(), listening()
	a.SetPath(b, Path{RoundTrip: roundTrip})
	began := time.Now()
	if !connects(a, b, time.Minute) || time.Since(began) < roundTrip {
		t.Errorf("a connection failed, or took only %s", time.Since(began))
	}
	b.SetFirewall(true)
	if connects(a, b, never) || !connects(b, a, time.Minute) {
		t.Error("a firewall is to pass only its own host's connections")
	}
	a.SetPath(b, Path{Loss: 1})
	if connects(b, a, never) {
		t.Error("a connection crossed a path that is cut")
	}
}
