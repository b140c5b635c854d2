package link

import (
	"time"

	"github.com/libp2p/go-libp2p/core/network"
	rcmgr "github.com/libp2p/go-libp2p/p2p/host/resource-manager"
	"github.com/libp2p/go-libp2p/x/rate"

	"example.com/kith/internal/platform"
)

// connectionsPerAddress is generous because a whole site may share one address.
const connectionsPerAddress = 256

// MaxTunnels bounds the tunnels that one peer opens to another.
const MaxTunnels = 2048

// maxStreams has room for the tunnels of both directions, and all else beside them.
const maxStreams = 2*MaxTunnels + 1024

// NewResourceManager sets fixed limits on connections and on each peer. Those
// on streams and memory are per peer only: a shared pool is something that
// strangers could drain, and the gate already bounds how many of them there are.
func NewResourceManager(wire platform.Wire) (network.ResourceManager, error) {
	limits := rcmgr.PartialLimitConfig{
		System:      rcmgr.ResourceLimits{ConnsInbound: 3072, Conns: 4096},
		Transient:   rcmgr.ResourceLimits{ConnsInbound: 1024},
		PeerDefault: rcmgr.ResourceLimits{Conns: 16, Streams: maxStreams, Memory: 1 << 30},
	}.Build(rcmgr.InfiniteLimits)
	arrivals := rate.Limit{RPS: 20, Burst: connectionsPerAddress}
	manager, err := rcmgr.NewResourceManager(rcmgr.NewFixedLimiter(limits),
		rcmgr.WithMetricsDisabled(),
		rcmgr.WithLimitPerSubnet(
			[]rcmgr.ConnLimitPerSubnet{{PrefixLength: 32, ConnCount: connectionsPerAddress}},
			[]rcmgr.ConnLimitPerSubnet{{PrefixLength: 56, ConnCount: connectionsPerAddress}},
		),
		rcmgr.WithConnRateLimiters(&rate.Limiter{
			NetworkPrefixLimits: []rate.PrefixLimit{
				{Prefix: rcmgr.DefaultNetworkPrefixLimitV4[0].Network}, // loopback is not limited
				{Prefix: rcmgr.DefaultNetworkPrefixLimitV6[0].Network},
			},
			SubnetRateLimiter: rate.SubnetLimiter{
				IPv4SubnetLimits: []rate.SubnetLimit{{PrefixLength: 32, Limit: arrivals}},
				IPv6SubnetLimits: []rate.SubnetLimit{{PrefixLength: 56, Limit: arrivals}},
				GracePeriod:      time.Minute,
			},
		}),
	)
	if err != nil || wire != nil {
		return manager, err
	}
	return budgeted{manager}, nil
}
