package overlay

import (
	"context"
	"time"

	"golang.org/x/sync/errgroup"

	"example.com/kith/overlay/internal/trust"
)

// EnrolMembers enters every member that this admin can reach in the roster of
// whoever admitted it. A ledger that has gone back in time lacks the latest
// admissions, and revoking their admin would cut those members off.
func (n *Network) EnrolMembers(ctx context.Context) error {
	const dialTime, parallelDials = 3 * time.Second, 64
	dialling, cancel := context.WithTimeout(ctx, dialTime)
	defer cancel()
	known := n.Known()
	chains := make([]trust.Chain, len(known))
	var dials errgroup.Group
	dials.SetLimit(parallelDials)
	for i, id := range known {
		dials.Go(func() error {
			if l, err := n.dialer.Connect(dialling, id); err == nil {
				chains[i] = l.Chain
			}
			return nil
		})
	}
	_ = dials.Wait()
	return n.administer(ctx, "enrol members", func(r *trust.Registry) error {
		return r.EnrolChains(append(chains, n.self.signer().Chain))
	})
}
