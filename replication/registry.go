package replication

import (
	"context"

	"google.golang.org/protobuf/proto"

	"example.com/kith/api"
	"example.com/kith/internal/ledger"
	"example.com/kith/internal/wire"
	"example.com/kith/replication/objects"
	"example.com/kith/replication/objects/objectpb"
	pb "example.com/kith/replication/replica/replicapb"
)

// registryPrefix begins the names of the main group's records of the other groups.
const registryPrefix = "groups/"

// registration returns a group's record, which may say that it was deleted.
func (s *Service) registration(ctx context.Context, group string) (*pb.Registration, error) {
	entry, err := s.client.Reader(ctx)(api.MainGroup, objects.SystemPrefix+registryPrefix+group)
	if err != nil {
		return nil, err
	}
	if entry.Version == 0 {
		return nil, errNoGroup(group)
	}
	registration := &pb.Registration{}
	return registration, proto.Unmarshal(entry.Value, registration)
}

// register changes a group's record. One that never existed counts as deleted.
func (s *Service) register(ctx context.Context, group string, change func(*pb.Registration) error) error {
	return s.Ledger().Update(ctx, func(tx ledger.Tx) error {
		raw, found, err := tx.Get(registryPrefix + group)
		registration := &pb.Registration{}
		if err == nil {
			err = proto.Unmarshal(raw, registration)
		}
		if registration.Deleted = registration.Deleted || !found; err == nil {
			err = change(registration)
		}
		if err != nil {
			return err
		}
		return tx.Put(registryPrefix+group, wire.Encode(registration))
	})
}

// groupNames returns the main group and the registered ones.
func (s *Service) groupNames(ctx context.Context) ([]string, error) {
	prefix := objects.SystemPrefix + registryPrefix
	entries, err := s.listAll(ctx, api.MainGroup, prefix)
	names := []string{api.MainGroup}
	for _, entry := range entries {
		if registration := (&pb.Registration{}); proto.Unmarshal(entry.Value, registration) == nil && !registration.Deleted {
			names = append(names, string(entry.Key[min(len(prefix), len(entry.Key)):]))
		}
	}
	return names, err
}

// voids reports whether an incarnation is of a group that was deleted, even if its
// name is in use again.
func voids(registration *pb.Registration, incarnation uint32) bool {
	if registration.GetDeleted() {
		return incarnation <= registration.Incarnation
	}
	return incarnation < registration.GetIncarnation() && incarnation <= registration.DeletedEpoch
}

// listAll returns the objects under a prefix with their values, page by page.
func (s *Service) listAll(ctx context.Context, group, prefix string) (entries []*objectpb.Entry, err error) {
	for from := prefix; from != ""; {
		result, err := s.client.Once(ctx, group, objects.ListCommand(prefix, from, 0, true))
		if err != nil {
			return nil, err
		}
		entries, from = append(entries, result.Entries...), string(result.Next)
	}
	return entries, nil
}
