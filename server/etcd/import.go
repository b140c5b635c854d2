package etcd

import (
	"cmp"
	"context"
	"errors"

	"connectrpc.com/connect/v2"
	"go.etcd.io/etcd/api/v3/mvccpb"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/proto"

	"example.com/kith/api"
	kithv1 "example.com/kith/api/kith/v1"
	"example.com/kith/api/kith/v1/kithv1connect"
	"example.com/kith/replication"
	"example.com/kith/replication/objects"
	"example.com/kith/server/etcd/etcdpb"
	"example.com/kith/server/etcd/keyspace"
)

// One commit of an import has at most this many keys or leases, and about this much.
const batchItems, batchBytes = 500, 2 << 20

// copyingTTL is a lease's time, in seconds, until all is copied. Nobody renews it meanwhile.
const copyingTTL = 30 * 24 * 60 * 60

// Importer serves kith.v1.EtcdService.
func Importer(groups *replication.Service) func(*connect.Server) {
	return func(s *connect.Server) { kithv1connect.RegisterEtcdServiceHandler(s, importService{groups}) }
}

type importService struct{ groups *replication.Service }

func (s importService) ImportEtcd(ctx context.Context, req *kithv1.ImportEtcdRequest, stream kithv1connect.EtcdServiceImportEtcdServerStream) error {
	group, err := objects.GroupName(cmp.Or(req.Group, api.EtcdGroup))
	if err != nil {
		return err
	}
	from, err := dialSource(ctx, req)
	if err != nil {
		return err
	}
	defer from.close()
	c := &copier{
		from: from, to: keyspace.Client{Runner: orderedService(s.groups), Group: group}, report: stream.Send,
		totals: &kithv1.ImportEtcdResponse{Group: group}, ttls: map[int64]int64{},
	}
	if c.totals.SourceRevision, err = from.revision(ctx); err != nil {
		return err
	}
	if err := s.provide(ctx, group); err != nil {
		return err
	}
	switch err := c.apply(ctx, &etcdpb.Batch{First: true, Above: c.totals.SourceRevision}); {
	case errors.Is(err, keyspace.ErrNotEmpty):
		return api.Errorf(api.ErrCondition, "the group %q has keys already; name another with --group, or delete it with `peer group delete`", group)
	case err != nil:
		return api.Errorf(api.ErrUnavailable, "the group %q takes no writes, so nothing was copied: %s", group, status.Convert(err).Message())
	}
	if err := c.copyAll(ctx); err != nil {
		return api.Errorf(api.ErrUnknown, "the import stopped after %d keys: %s; delete the group %q, and import again", c.totals.Keys, status.Convert(err).Message(), group)
	}
	return nil
}

// provide makes sure of an ordered group.
func (s importService) provide(ctx context.Context, group string) error {
	ctx, cancel := context.WithTimeout(ctx, sourceTimeout)
	defer cancel()
	traits, err := s.groups.FindTraits(ctx, group)
	switch {
	case errors.Is(err, api.ErrNotFound):
		_, err = s.groups.Admin.Create(ctx, group, &kithv1.GroupSettings{Consistency: string(api.Ordered)})
	case err == nil && traits.Consistency != api.Ordered:
		err = api.Errorf(api.ErrInvalid, "the group %q is %s, and the etcd API needs an ordered one; name another with --group", group, traits.Consistency)
	}
	return err
}

// copier is one import.
type copier struct {
	from   *source
	to     keyspace.Client
	report func(*kithv1.ImportEtcdResponse) error
	totals *kithv1.ImportEtcdResponse
	// ttls has the leases that it has met. One that has ended in etcd has 0.
	ttls  map[int64]int64
	batch *etcdpb.Batch
	size  int
}

func (c *copier) apply(ctx context.Context, batch *etcdpb.Batch) (err error) {
	if c.totals.Revision, err = c.to.Import(ctx, batch); err != nil {
		return err
	}
	c.batch, c.size = &etcdpb.Batch{Leases: map[int64]int64{}}, 0
	return c.report(proto.CloneOf(c.totals)) // a client in this process gets the message itself
}

func (c *copier) copyAll(ctx context.Context) error {
	if err := c.from.each(ctx, c.totals.SourceRevision, func(kv *mvccpb.KeyValue) error { return c.addKey(ctx, kv) }); err != nil {
		return err
	}
	leases, err := c.from.leases(ctx)
	for i := 0; err == nil && i < len(leases); i++ { // for those without keys
		if _, err = c.addLease(ctx, leases[i].ID); err == nil {
			err = c.applyIfFull(ctx)
		}
	}
	if err != nil {
		return err
	}
	if err := c.apply(ctx, c.batch); err != nil {
		return err
	}
	latest, err := c.from.revision(ctx)
	if err != nil {
		return err
	}
	// With all before it compacted, a watcher that resumes from etcd's revision reads afresh.
	if err := c.apply(ctx, &etcdpb.Batch{Above: latest}); err != nil {
		return err
	}
	if err := c.startLeases(ctx); err != nil {
		return err
	}
	c.totals.MissedRevisions, c.totals.Done = latest-c.totals.SourceRevision, true
	return c.apply(ctx, c.batch)
}

// startLeases gives each lease its own time, and leaves the last of them in the batch.
func (c *copier) startLeases(ctx context.Context) error {
	for id, ttl := range c.ttls {
		if ttl > 0 {
			c.batch.Leases[id] = ttl
		}
		if err := c.applyIfFull(ctx); err != nil {
			return err
		}
	}
	return nil
}

func (c *copier) addKey(ctx context.Context, kv *mvccpb.KeyValue) error {
	if len(kv.Value) > api.MaxValueBytes {
		return api.Errorf(api.ErrInvalid, "the value of %.200q has %d bytes, and the limit is 4 MiB", kv.Key, len(kv.Value))
	}
	if kv.Lease != 0 {
		if alive, err := c.addLease(ctx, kv.Lease); err != nil || !alive {
			return err
		}
	}
	c.batch.Keys = append(c.batch.Keys, &etcdpb.KeyValue{Key: kv.Key, Value: kv.Value, Lease: kv.Lease})
	c.size += len(kv.Key) + len(kv.Value)
	c.totals.Keys++
	return c.applyIfFull(ctx)
}

// addLease reports whether a lease still exists in etcd.
func (c *copier) addLease(ctx context.Context, id int64) (alive bool, err error) {
	ttl, met := c.ttls[id]
	if !met {
		ttl, err = c.from.grantedTTL(ctx, id)
		if c.ttls[id] = ttl; ttl > 0 {
			c.totals.Leases++
			c.batch.Leases[id] = copyingTTL
		}
	}
	return ttl > 0, err
}

func (c *copier) applyIfFull(ctx context.Context) error {
	if len(c.batch.Keys)+len(c.batch.Leases) < batchItems && c.size < batchBytes {
		return nil
	}
	return c.apply(ctx, c.batch)
}
