package overlaytest

import (
	"context"
	"testing"

	"github.com/libp2p/go-libp2p/core/peer"

	"example.com/kith/overlay/rpc"
)

func TestEveryMemberCanCallEveryOther(t *testing.T) {
	members := New(t, 4)
	var services []*rpc.Service
	for _, m := range members {
		services = append(services, m.Service("who", 100, func(context.Context, peer.ID, []byte) ([]byte, error) {
			return []byte(m.ID()), nil
		}))
	}
	for _, s := range services {
		for _, m := range members {
			if reply, err := s.Call(t.Context(), m.ID(), nil); err != nil || peer.ID(reply) != m.ID() {
				t.Fatalf("calling %s gave %q, %v", m.ID(), reply, err)
			}
		}
	}
}
