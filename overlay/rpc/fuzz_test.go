package rpc

import (
	"bytes"
	"context"
	"testing"

	"github.com/libp2p/go-libp2p/core/peer"

	"example.com/kith/internal/wire"
	pb "example.com/kith/overlay/overlaypb"
)

func FuzzFrames(f *testing.F) {
	f.Add(appendFrame(appendFrame(nil, []byte("one")), nil))
	f.Add(appendFrame(nil, make([]byte, 101)))
	f.Add(bytes.Repeat([]byte{0xff}, 12))
	f.Add([]byte{5})
	f.Fuzz(func(t *testing.T, stream []byte) {
		delivered := 0
		c := &Channel{cfg: ChannelConfig{MaxMessage: 100, Receive: func(_ peer.ID, msg []byte) {
			if delivered += len(msg) + 1; len(msg) > 100 || delivered > len(stream) {
				t.Fatalf("delivered %d bytes in a message, and %d in all", len(msg), delivered)
			}
		}}}
		_ = c.readFrames("", bytes.NewReader(stream))
	})
}

// FuzzEnvelope feeds a service that has nobody to reply to.
func FuzzEnvelope(f *testing.F) {
	echo := newEndpoint(f).Service("echo", 100, func(_ context.Context, _ peer.ID, req []byte) ([]byte, error) { return req, nil })
	for _, e := range []*pb.Envelope{
		{Kind: pb.Envelope_KIND_REQUEST, TimeoutNs: -1, Body: []byte("x")},
		{Kind: pb.Envelope_KIND_REPLY, Failure: &pb.Failure{Code: 99}},
		{},
	} {
		whole := wire.Encode(e)
		f.Add(whole)
		f.Add(whole[:len(whole)/2])
	}
	f.Fuzz(func(_ *testing.T, msg []byte) { echo.receive("absent", msg) })
}
