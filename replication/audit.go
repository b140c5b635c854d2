package replication

import (
	"context"
	"errors"
	"slices"
	"time"

	"golang.org/x/sync/errgroup"
	"google.golang.org/protobuf/proto"

	"example.com/kith/api"
	kithv1 "example.com/kith/api/kith/v1"
	"example.com/kith/internal/audit"
	"example.com/kith/replication/objects"
	"example.com/kith/replication/routing"
)

// AuditTrail returns the acts since a time, oldest first. A change of a group's
// settings commits in that group, so it reads them all; unread names those that
// have no quorum. ctx needs a deadline.
func (s *Service) AuditTrail(ctx context.Context, since time.Time) (records []*kithv1.AuditRecord, unread []string, err error) {
	const parallelGroups = 32
	names, err := s.Admin.Registry.Names(ctx)
	if err != nil {
		return nil, nil, err
	}
	trails, errs := make([][]*kithv1.AuditRecord, len(names)), make([]error, len(names))
	var reads errgroup.Group
	reads.SetLimit(parallelGroups)
	for i, group := range names {
		reads.Go(func() error {
			trails[i], errs[i] = s.trailOf(ctx, group, since)
			return nil
		})
	}
	_ = reads.Wait()
	for i, group := range names {
		if errs[i] != nil && group == api.MainGroup {
			return nil, nil, errs[i]
		}
		if errs[i] != nil && !errors.Is(errs[i], api.ErrNotFound) {
			unread = append(unread, group)
		}
	}
	records = slices.Concat(trails...)
	slices.SortStableFunc(records, func(a, b *kithv1.AuditRecord) int { return a.Time.AsTime().Compare(b.Time.AsTime()) })
	return records, unread, nil
}

func (s *Service) trailOf(ctx context.Context, group string, since time.Time) (records []*kithv1.AuditRecord, err error) {
	if group != api.MainGroup {
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeout(ctx, 2*routing.ConfirmTimeout)
		defer cancel()
	}
	entries, err := s.Client.ListAll(ctx, group, objects.SystemPrefix+audit.Prefix)
	if err != nil {
		return nil, err
	}
	for _, entry := range entries {
		record := &kithv1.AuditRecord{}
		if err := proto.Unmarshal(entry.Value, record); err != nil {
			return nil, err
		}
		if !record.Time.AsTime().Before(since) {
			records = append(records, record)
		}
	}
	return records, nil
}

// LastWrite tells who last wrote an object.
func (o *Objects) LastWrite(ctx context.Context, group, name string) (*kithv1.AuditRecord, error) {
	result, err := o.client.Once(ctx, group, objects.WriterCommand(objects.UserPrefix+name))
	if err != nil {
		return nil, err
	}
	if len(result.Entries) != 1 || result.Entries[0].Version == 0 {
		return nil, errNoObject(group, name)
	}
	return objects.WriteRecord(name, result.Entries[0].Writer), nil
}
