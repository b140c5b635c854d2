package discovery

import (
	"context"
	"net"
	"time"
)

// slowLink dials connections that delay their bytes by half a round trip each way.
type slowLink struct{ rtt time.Duration }

type delayedConn struct {
	net.Conn
	wire net.Conn
}

func (c delayedConn) LocalAddr() net.Addr  { return c.wire.LocalAddr() }
func (c delayedConn) RemoteAddr() net.Addr { return c.wire.RemoteAddr() }

func (l slowLink) DialContext(ctx context.Context, network, address string) (net.Conn, error) {
	time.Sleep(l.rtt) // the handshake
	wire, err := new(net.Dialer).DialContext(ctx, network, address)
	if err != nil {
		return nil, err
	}
	near, far := net.Pipe()
	go l.carry(wire, far)
	go l.carry(far, wire)
	return delayedConn{near, wire}, nil
}

func (l slowLink) carry(to, from net.Conn) {
	type chunk struct {
		data []byte
		due  time.Time
	}
	inFlight := make(chan chunk, 256)
	defer close(inFlight)
	go func() {
		defer to.Close()
		for c := range inFlight {
			time.Sleep(time.Until(c.due))
			if _, err := to.Write(c.data); err != nil {
				from.Close()
			}
		}
	}()
	for buf := make([]byte, 8<<10); ; {
		n, err := from.Read(buf)
		if err != nil {
			return
		}
		inFlight <- chunk{append([]byte(nil), buf[:n]...), time.Now().Add(l.rtt / 2)}
	}
}
