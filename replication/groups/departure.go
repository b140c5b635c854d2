package groups

import (
	"context"
	"slices"
	"strings"

	"example.com/kith/api"
	"example.com/kith/internal/run"
	"example.com/kith/monitor"
	"example.com/kith/replication/internal/peers"
	"example.com/kith/replication/replica"
	"example.com/kith/replication/routing"
)

// Departure gives this peer's replicas to others.
type Departure struct {
	Peers    *peers.View
	Replicas *replica.Set
	Routes   *routing.Table
	Liveness *routing.Liveness
	// HandOverFragments follows once the replicas have gone.
	HandOverFragments func(context.Context) error
}

// HandOver moves this peer's replicas to others, and takes no new ones. If it
// fails, the peer goes on as before.
func (d *Departure) HandOver(ctx context.Context) error {
	alone := !slices.ContainsFunc(d.Peers.Members(), func(m monitor.Member) bool { return m.ID != d.Peers.Self && m.State != monitor.Left })
	if alone { // the last peer takes the network with it
		return nil
	}
	d.Replicas.SetLeaving(true)
	for _, r := range d.Replicas.All() {
		r.Nudge()
	}
	for {
		needed := slices.DeleteFunc(d.Replicas.All(), func(r *replica.Replica) bool { return r.Status().Enlisted || r.Status().Retired })
		if len(needed) == 0 {
			return d.handOverFragments(ctx)
		}
		if !run.Sleep(ctx, routing.RetryEvery) {
			d.Replicas.SetLeaving(false)
			// Trouble in the main group is the first to mend.
			first := max(slices.IndexFunc(needed, func(r *replica.Replica) bool { return r.Group == api.MainGroup }), 0)
			return d.errNotHandedOver(needed[first].Group)
		}
	}
}

// Stay lets the peer take replicas again after HandOver.
func (d *Departure) Stay() { d.Replicas.SetLeaving(false) }

func (d *Departure) errNotHandedOver(group string) error {
	advice := "that needs the group's quorum, a live peer to take it, and time to copy; check `peer group show`, or raise --timeout"
	route := d.Routes.Get(group)
	if missing := strings.Join(d.Liveness.Missing(route), ", "); missing != "" && d.Liveness.CanWrite(route, "") {
		advice = "other replicas are down (" + missing + "); bring them back, or have an admin run `peer group set --remove` for them"
	} else if missing != "" {
		advice = "it has no quorum without " + missing + "; bring them back, or see `peer group recover` if they are lost for good"
	}
	if hindered := d.Liveness.Hindered(route); hindered != "" {
		advice += ". " + hindered
	}
	return api.Errorf(api.ErrUnavailable, "this peer has not left, because its replica of the group %q could not be handed over: %s", group, advice)
}

// handOverFragments is the last step of HandOver.
func (d *Departure) handOverFragments(ctx context.Context) error {
	if err := d.HandOverFragments(ctx); err != nil {
		d.Replicas.SetLeaving(false)
		return api.Errorf(api.ErrUnavailable, "this peer has not left, because %v; raise --timeout", err)
	}
	return nil
}
