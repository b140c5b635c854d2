// Package groups decides who holds each group, and keeps it so.
//
// An Admin creates, changes and deletes groups, which the Registry lists. The Planner
// turns a group's policy into a membership, and the Supervisor runs a reconciler beside
// each replica that moves the group there. The Inspector describes groups, the Arbiter
// settles disputes between incarnations, and Departure gives a peer's replicas away.
package groups

import (
	"cmp"
	"context"

	"google.golang.org/protobuf/proto"

	"example.com/kith/api"
	"example.com/kith/consensus/commit"
	"example.com/kith/consensus/commit/commitpb"
	"example.com/kith/internal/ledger"
	"example.com/kith/internal/wire"
	"example.com/kith/replication/objects"
	pb "example.com/kith/replication/replica/replicapb"
	"example.com/kith/replication/routing"
)

// Registry is the main group's records of the other groups.
type Registry struct {
	Client *objects.Client
	// Ledger is the main group's.
	Ledger ledger.Ledger
}

// registryPrefix begins the names of the main group's records of the other groups.
const registryPrefix = "groups/"

// Get returns a group's record, which may say that it was deleted.
func (reg *Registry) Get(ctx context.Context, group string) (*pb.Registration, error) {
	entry, err := reg.Client.Reader(ctx)(api.MainGroup, objects.SystemPrefix+registryPrefix+group)
	if err != nil {
		return nil, err
	}
	if entry.Version == 0 {
		return nil, routing.ErrNoGroup(group)
	}
	registration := &pb.Registration{}
	return registration, proto.Unmarshal(entry.Value, registration)
}

// Update changes a group's record, and audits that as act. One that never existed
// counts as deleted.
func (reg *Registry) Update(ctx context.Context, group string, act ledger.Act, change func(*pb.Registration) error) error {
	return reg.Ledger.Update(ctx, func(tx ledger.Tx) error {
		raw, found, err := tx.Get(registryPrefix + group)
		registration := &pb.Registration{}
		if err == nil {
			err = proto.Unmarshal(raw, registration)
		}
		registration.Deleted = registration.Deleted || !found
		if err == nil {
			err = change(registration)
		}
		if err != nil {
			return err
		}
		return cmp.Or(tx.Put(registryPrefix+group, wire.Encode(registration)), tx.Audit(act))
	})
}

// Names returns the main group and the registered ones.
func (reg *Registry) Names(ctx context.Context) ([]string, error) {
	prefix := objects.SystemPrefix + registryPrefix
	entries, err := reg.Client.ListAll(ctx, api.MainGroup, prefix)
	names := []string{api.MainGroup}
	for _, entry := range entries {
		if registration := (&pb.Registration{}); proto.Unmarshal(entry.Value, registration) == nil && !registration.Deleted {
			names = append(names, string(entry.Key[min(len(prefix), len(entry.Key)):]))
		}
	}
	return names, err
}

// lacks reports whether a record knows only of groups that were deleted before this one was founded.
func lacks(registration *pb.Registration, config *commitpb.Config) bool {
	return registration.Deleted && commit.Lineage(config) > max(registration.Incarnation, registration.DeletedEpoch)
}

// voids reports whether an incarnation is of a group that was deleted, even if its
// name is in use again.
func voids(registration *pb.Registration, incarnation uint32) bool {
	if registration.GetDeleted() {
		return incarnation <= registration.Incarnation
	}
	return incarnation < registration.GetIncarnation() && incarnation <= registration.DeletedEpoch
}
