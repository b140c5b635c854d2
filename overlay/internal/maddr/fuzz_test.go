package maddr

import (
	"testing"

	ma "github.com/multiformats/go-multiaddr"
)

func FuzzAddr(f *testing.F) {
	f.Add(ma.StringCast("/ip4/127.0.0.1/udp/0/quic-v1").Bytes())
	f.Add(ma.StringCast("/ip4/127.0.0.1/tcp/4747/p2p/12D3KooWDpJ7As7BWAwRMfu1VU2WCqNjvq387JEYKDBj4kx6nXTN").Bytes())
	f.Add([]byte{0xa2, 0x02}) // a bare /p2p-circuit
	f.Fuzz(func(t *testing.T, encoded []byte) {
		for _, addr := range DecodeAll([][]byte{encoded}) {
			_, _, _ = Relay(addr), Transport(addr), addr.String()
			if IsLocal(addr) && IsPublic(IP(addr)) || len(addr.Bytes()) > maxAddrBytes || Port(WithPort(addr, 7))%7 != 0 {
				t.Fatalf("%s is misread", addr)
			}
		}
	})
}
