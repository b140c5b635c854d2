package ordered

import (
	"context"
	"errors"
	"strings"
	"time"

	"google.golang.org/protobuf/types/known/timestamppb"

	"example.com/kith/api"
	kithv1 "example.com/kith/api/kith/v1"
	"example.com/kith/replication/objects"
	"example.com/kith/replication/objects/objectpb"
	pb "example.com/kith/replication/ordered/orderedpb"
)

// These are the requests of Kith's own API that only an ordered group can serve. Its
// other requests reach the log through package objects.

// smallPageBytes is what a watcher fetches without waiting its turn.
const smallPageBytes = 64 << 10

// nameOf makes a key that an etcd client chose fit for a string of the API.
func nameOf(key []byte) string { return strings.ToValidUTF8(string(key), "\uFFFD") }

func (s *Service) page(ctx context.Context, group, prefix, from string, limit uint32, revision int64, values bool) (*objectpb.Result, error) {
	cmd := objects.ListCommand(objects.UserPrefix+prefix, objects.UserPrefix+from, limit, values)
	cmd.GetList().Revision = revision
	return s.read(ctx, group, cmd)
}

// List returns a page of the objects as they were at a revision, or are now if that is 0,
// and which revision that is. next is the from of the following page, or empty after the last.
func (s *Service) List(ctx context.Context, group, prefix, from string, limit uint32, revision int64) (page []*kithv1.ListedObject, next string, at int64, err error) {
	result, err := s.page(ctx, group, prefix, from, limit, revision, false)
	if err != nil {
		return nil, "", 0, err
	}
	for _, entry := range result.Entries {
		page = append(page, &kithv1.ListedObject{Name: nameOf(entry.Key[1:]), Version: entry.Version, Size: entry.Size, Expires: objects.Expiry(entry)})
	}
	return page, objects.NameOfKey(result.Next), result.Revision, nil
}

// Get returns an object as it was at a revision.
func (s *Service) Get(ctx context.Context, group, name string, revision int64) (*kithv1.GetResponse, error) {
	cmd := objects.ListCommand(objects.UserPrefix+name, "", 1, true)
	cmd.GetList().End, cmd.GetList().Revision = []byte(objects.UserPrefix+Only(name).End), revision
	result, err := s.read(ctx, group, cmd)
	if err != nil {
		return nil, err
	}
	if len(result.Entries) == 0 {
		return nil, api.Errorf(api.ErrNotFound, "there was no object %q in the group %q at revision %d", name, group, revision)
	}
	entry := result.Entries[0]
	return &kithv1.GetResponse{Value: entry.Value, Version: entry.Version, Expires: objects.Expiry(entry)}, nil
}

// Events returns a page of the changes of an object before a revision, the latest first.
func (s *Service) Events(ctx context.Context, group, name string, before int64) (*kithv1.HistoryResponse, error) {
	page, err := s.History(ctx, group, name, before)
	if err == nil && len(page.Events) == 0 && before == 0 {
		err = api.Errorf(api.ErrNotFound, "there is no object %q in the group %q, nor any history of one", name, group)
	}
	return &kithv1.HistoryResponse{Events: objectEvents(page.Events), More: page.More, Compacted: page.Compacted}, err
}

func objectEvents(events []*pb.Event) (converted []*kithv1.ObjectEvent) {
	for _, e := range events {
		event := &kithv1.ObjectEvent{
			Name: nameOf(e.Key), Deleted: e.Version == 0, Value: e.Value, Size: uint64(len(e.Value)),
			Revision: e.Revision, Time: timestamppb.New(time.UnixMilli(e.UnixMs)), Author: objects.WriteRecord("", e.Writer).GetBy().GetName(),
		}
		if !event.Deleted {
			event.Version = uint64(e.Revision)
		}
		converted = append(converted, event)
	}
	return converted
}

// Follow sends every change under a prefix after a revision. Without one, it first sends
// the objects that exist.
func (s *Service) Follow(ctx context.Context, group, prefix string, after *int64, send func(*kithv1.WatchResponse) error) error {
	revision, err := s.sendStart(ctx, group, prefix, after, send)
	if err != nil {
		return err
	}
	res, compacted := &kithv1.WatchResponse{}, int64(0)
	err = s.Watch(ctx, group, &pb.ChangesRequest{Range: Prefix(prefix).Message(), After: revision, Wait: true, MaxBytes: smallPageBytes}, func(page *pb.Changes) error {
		res.Events, res.Revision, revision, compacted = append(res.Events, objectEvents(page.Events)...), page.Through, page.Through, page.Compacted
		if page.Skip > 0 || compacted != 0 { // a transaction stays whole
			return nil
		}
		whole := res
		res = &kithv1.WatchResponse{}
		return send(whole)
	})
	if compacted != 0 {
		return api.Errorf(api.ErrNotFound, "the changes after revision %d are gone: they were compacted, or the group was restored or recovered; watch without a revision to begin afresh", revision)
	}
	return err
}

// sendStart returns the revision after which a watch goes on.
func (s *Service) sendStart(ctx context.Context, group, prefix string, after *int64, send func(*kithv1.WatchResponse) error) (revision int64, err error) {
	for from, more := "", true; more; more = from != "" {
		limited, cancel := context.WithTimeout(ctx, cutOffAfter)
		var result *objectpb.Result
		if after == nil {
			result, err = s.page(limited, group, prefix, from, 0, revision, true)
		} else { // only for the latest revision
			result, err = s.page(limited, group, prefix, from, 1, 0, false)
		}
		cancel()
		switch {
		case errors.Is(err, api.ErrNotFound) && revision != 0:
			return 0, api.Errorf(api.ErrUnavailable, "the group was compacted while its objects were being sent; watch again")
		case err != nil:
			return 0, err
		case after != nil && *after > result.Revision:
			return 0, errFuture(*after, result.Revision)
		case after != nil:
			return *after, send(&kithv1.WatchResponse{Current: true, Revision: *after})
		}
		from, revision = objects.NameOfKey(result.Next), result.Revision
		res := &kithv1.WatchResponse{Current: from == ""}
		if res.Current {
			res.Revision = revision
		}
		for _, e := range result.Entries {
			res.Events = append(res.Events, &kithv1.ObjectEvent{Name: nameOf(e.Key[1:]), Version: e.Version, Revision: int64(e.Version), Value: e.Value, Size: e.Size})
		}
		if err := send(res); err != nil {
			return 0, err
		}
	}
	return revision, nil
}
