package link

import (
	"github.com/libp2p/go-libp2p/core/network"
	ma "github.com/multiformats/go-multiaddr"

	"example.com/kith/internal/descriptors"
)

// budgeted charges each connection that has a socket of its own to the process's
// descriptors. Those over QUIC and through relays have none.
type budgeted struct{ network.ResourceManager }

func (b budgeted) OpenConnection(dir network.Direction, usesDescriptor bool, remote ma.Multiaddr) (network.ConnManagementScope, error) {
	scope, err := b.ResourceManager.OpenConnection(dir, usesDescriptor, remote)
	if err != nil || !usesDescriptor {
		return scope, err
	}
	use := descriptors.Outbound
	if dir == network.DirInbound {
		use = descriptors.Inbound
	}
	release, err := descriptors.Process.Take(use)
	if err != nil {
		scope.Done()
		return nil, err
	}
	return budgetedScope{scope, release}, nil
}

type budgetedScope struct {
	network.ConnManagementScope
	release func()
}

func (s budgetedScope) Done() {
	s.ConnManagementScope.Done()
	s.release()
}
