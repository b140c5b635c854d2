package backup

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"

	"example.com/kith/api"
	kithv1 "example.com/kith/api/kith/v1"
	"example.com/kith/consensus/commit"
	"example.com/kith/replication/fragments"
	"example.com/kith/replication/objects"
	"example.com/kith/replication/replica"
	"example.com/kith/replication/routing"
)

// Recover starts a new incarnation of a group from its surviving replicas.
func (rs *Restorer) Recover(ctx context.Context, group string, force, keepPartial bool) (*kithv1.BackupSummary, error) {
	var err error
	// The admins may be among the lost, and whoever runs this has the replica's
	// files anyway; but another group's recovery has to be registered.
	if group != api.MainGroup {
		err = rs.Peers.RequireAdmin(rs.Peers.Self, "recover a group other than main")
	}
	search, cancel := context.WithTimeout(ctx, 2*routing.ConfirmTimeout) // no replica may be left to find
	defer cancel()
	route, _, silence := rs.Inspector.Confirm(search, group)
	r := rs.Replicas.Get(group)
	switch {
	case err != nil:
		return nil, err
	case errors.Is(silence, api.ErrNotFound):
		return nil, silence
	case silence == nil && (r == nil || r.Status().Writable):
		return nil, api.Errorf(api.ErrCondition, "the group %q has a quorum, and needs no recovery; to replace a replica, use `peer group set`", group)
	case r == nil || r.Status().Floor == 0:
		return nil, api.Errorf(api.ErrInvalid, "this peer has no copy of the group %q; run this on a surviving replica's peer, or use `peer restore`", group)
	}
	// In a split, the quorum that others reach may be the other side's.
	if silence != nil && !r.Status().HoldsOut && rs.Disputes.About(group, r.Status().Config) == nil {
		if err := rs.refuseIfCutOff(ctx, group, "it needs no recovery"); err != nil {
			return nil, err
		}
	}
	if !force {
		return nil, api.Errorf(api.ErrCondition, "recovery would abandon the replicas that are down (%s), and any write that only they have; "+
			"make sure that they are off for good, then repeat this with --force", strings.Join(rs.Liveness.Missing(route), ", "))
	}
	if err := rs.gather(ctx, r, time.Second, 10*time.Second); err != nil {
		return nil, err
	}
	return rs.refound(ctx, r, keepPartial)
}

// gather merges the other survivors' copies, with each wait in turn until all
// have answered. One that runs and is silent may have the only copy of a write.
func (rs *Restorer) gather(ctx context.Context, r *replica.Replica, waits ...time.Duration) error {
	var silent []string
	for _, wait := range waits {
		if err := r.CallBack(ctx, func(n *commit.Node, done func(error)) { n.Gather(wait, done) }); err != nil {
			return api.Errorf(api.ErrUnavailable, "could not merge the surviving replicas: %v; try again, or raise --timeout", err)
		}
		var heard []commit.Addr
		status, _ := r.Ask(func(n *commit.Node) { heard = n.Gathered() })
		silent = nil
		for _, addr := range commit.Members(status.Config.GetCurrent()) {
			if id := peer.ID(addr.Peer); rs.Peers.Alive(id) && !slices.Contains(heard, addr) && !slices.Contains(status.Gone, addr) {
				silent = append(silent, rs.Peers.Name(id))
			}
		}
		if len(silent) == 0 {
			return nil
		}
	}
	return api.Errorf(api.ErrUnavailable, "nothing was changed, because the replica of %s does not answer although its peer runs; "+
		"see `peer doctor` there, or stop that peer to abandon its copy", strings.Join(silent, ", "))
}

// refound starts a new incarnation from what a replica has gathered.
func (rs *Restorer) refound(ctx context.Context, r *replica.Replica, keepPartial bool) (*kithv1.BackupSummary, error) {
	status := r.Status()
	staging, err := rs.stage(ctx, r.Group, status.Rival.GetEpoch())
	if err != nil {
		return nil, err
	}
	layout := survivorsLayout(rs.Peers.Self, status.Config)
	large := &packer{fragments: rs.Fragments, log: rs.Logger, group: r.Group, layout: func() fragments.Layout { return layout }}
	summary, err := staging.finish(ctx, replica.WithSnapshot(rs.Store, r.ID, func(from replica.Disk) error {
		if !keepPartial {
			if err := refusePartial(from); err != nil {
				return err
			}
		}
		return objects.Salvage(from, func(key string, o commit.Object) error {
			// A lost object stays, since a replica that returns may bring its parts.
			if _, err := large.checkWhole(ctx, key, o.Value); err != nil {
				return err
			}
			return staging.putObject(key, o)
		}, large.noteTorn)
	}))
	if err == nil {
		summary.Lost = large.lost
	}
	return summary, err
}

// refusePartial fails if a recovery might keep only a part of a transaction.
func refusePartial(from commit.Disk) error {
	keys, err := commit.Partial(from)
	var names []string
	for _, key := range keys {
		if name := objects.Describe(key); name != "" {
			names = append(names, name)
		}
	}
	slices.Sort(names)
	names = slices.Compact(names) // a value may be in several pieces
	if err != nil || len(names) == 0 {
		return err
	}
	const maxNamed = 100
	if len(names) > maxNamed {
		names = append(names[:maxNamed], fmt.Sprintf("and %d more", len(names)-maxNamed))
	}
	return api.Errorf(api.ErrCondition, "nothing was changed, because the survivors may have only a part of the transactions that wrote %s; "+
		"bring back another replica, use `peer restore`, or add --keep-partial and check those and the objects that are written with them", strings.Join(names, ", "))
}
