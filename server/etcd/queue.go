package etcd

import (
	"context"
	"fmt"
	"time"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/etcd/api/v3/mvccpb"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"example.com/kith/replication/ordered"
	"example.com/kith/server/etcd/etcdpb"
	"example.com/kith/server/etcd/keyspace"
)

const (
	// defaultSession is the time to live, in seconds, of the lease of one who names none.
	defaultSession = 60
	leaveTimeout   = 2 * time.Second
)

var errSessionExpired = status.Error(codes.Unknown, "mutex: session is expired")

// queue is the line behind a lock or an election. Each who stands in it has the key
// NAME/LEASE, and the oldest key wins. That is how clientv3/concurrency does it, so its
// users and those of the services exclude each other.
type queue struct{ kv kvService }

// line returns the request for the oldest key under a name.
func line(name []byte) *pb.RangeRequest {
	keys := ordered.Prefix(string(name) + "/")
	return &pb.RangeRequest{Key: []byte(keys.Start), RangeEnd: []byte(keys.End), Limit: 1, SortTarget: pb.RangeRequest_CREATE, SortOrder: pb.RangeRequest_ASCEND}
}

// ifHeld returns a transaction that acts only while a place is the one that was taken.
func ifHeld(place *etcdpb.LeaderKey, ops ...*pb.RequestOp) *pb.TxnRequest {
	created := &pb.Compare{Key: place.Key, Target: pb.Compare_CREATE, TargetUnion: &pb.Compare_CreateRevision{CreateRevision: place.Rev}}
	return &pb.TxnRequest{Compare: []*pb.Compare{created}, Success: ops}
}

// win waits until the lease is first in line. If it fails, it gives up a place that it has taken.
func (q queue) win(ctx context.Context, name []byte, lease int64, value []byte) (*etcdpb.LeaderKey, *pb.ResponseHeader, error) {
	if lease == 0 {
		res, err := q.kv.group.keys.Grant(ctx, &pb.LeaseGrantRequest{TTL: defaultSession})
		if err != nil {
			return nil, nil, err
		}
		lease = res.ID
	}
	place := &etcdpb.LeaderKey{Name: name, Key: fmt.Appendf(nil, "%s/%x", name, lease), Lease: lease}
	put := putOp(&pb.PutRequest{Key: place.Key, Value: value, Lease: lease})
	join := ifHeld(place, put, rangeOp(line(name)))
	join.Failure = []*pb.RequestOp{rangeOp(&pb.RangeRequest{Key: place.Key}), rangeOp(line(name))}
	// A client that hangs up must not leave behind a place that nobody knows of.
	res, err := q.kv.Txn(context.WithoutCancel(ctx), join)
	if err != nil {
		return nil, nil, err
	}
	header, first := res.Header, res.Responses[1].GetResponseRange().Kvs[0]
	place.Rev = header.Revision
	if !res.Succeeded {
		own := res.Responses[0].GetResponseRange().Kvs[0]
		if place.Rev = own.CreateRevision; string(own.Value) != string(value) {
			_, err = q.kv.Txn(ctx, ifHeld(place, put))
		}
	}
	if err == nil && first.CreateRevision != place.Rev {
		header, err = q.await(ctx, place)
	}
	if err == nil {
		err = ctx.Err()
	}
	if err != nil && res.Succeeded {
		limited, cancel := context.WithTimeout(context.WithoutCancel(ctx), leaveTimeout)
		defer cancel()
		_, _ = q.leave(limited, place) // or it goes with its lease
	}
	return place, header, err
}

func (q queue) leave(ctx context.Context, place *etcdpb.LeaderKey) (*pb.TxnResponse, error) {
	return q.kv.Txn(ctx, ifHeld(place, deleteOp(&pb.DeleteRangeRequest{Key: place.Key})))
}

// await watches only the place before its own, so that a release wakes one waiter.
func (q queue) await(ctx context.Context, place *etcdpb.LeaderKey) (*pb.ResponseHeader, error) {
	before := line(place.Name)
	before.SortOrder, before.MaxCreateRevision, before.KeysOnly = pb.RangeRequest_DESCEND, place.Rev-1, true
	for {
		res, err := q.kv.Txn(ctx, ifHeld(place, rangeOp(before)))
		switch {
		case err != nil:
			return nil, err
		case !res.Succeeded:
			return nil, errSessionExpired
		}
		ahead := res.Responses[0].GetResponseRange().Kvs
		if len(ahead) == 0 {
			return res.Header, nil
		}
		deletionOf := func(key []byte) *pb.WatchCreateRequest {
			return &pb.WatchCreateRequest{Key: key, Filters: []pb.WatchCreateRequest_FilterType{pb.WatchCreateRequest_NOPUT}}
		}
		err = q.follow(ctx, res.Header.Revision, func(*mvccpb.Event) (bool, error) { return false, nil }, deletionOf(ahead[0].Key), deletionOf(place.Key))
		if err != nil {
			return nil, err
		}
	}
}

// follow passes on the events after a revision, while more returns true. It also returns
// nil if they have been compacted.
func (q queue) follow(ctx context.Context, after int64, more func(*mvccpb.Event) (bool, error), watchers ...*pb.WatchCreateRequest) error {
	g := q.kv.group
	stream, err := g.hub.Open(ctx, requiresLeader(ctx))
	if err != nil {
		return g.explainWatch(ctx, err)
	}
	defer stream.Close()
	for _, req := range watchers {
		if err := g.keys.CheckRead(ctx, keyspace.RangeOf(req.Key, req.RangeEnd)); err != nil {
			return err
		}
		req.StartRevision = after + 1
		stream.Create(req, func() {})
	}
	for {
		responses, err := stream.Next(ctx)
		if err != nil {
			return g.explainWatch(ctx, err)
		}
		for _, res := range responses {
			if res.Canceled {
				return nil
			}
			for _, e := range res.Events {
				if goOn, err := more(e); err != nil || !goOn {
					return err
				}
			}
		}
	}
}
