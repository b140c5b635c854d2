package etcd

import (
	"context"
	"errors"
	"io"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	"google.golang.org/protobuf/proto"

	"example.com/kith/internal/access"
	"example.com/kith/internal/run"
	"example.com/kith/server/etcd/keyspace"
	"example.com/kith/server/etcd/watch"
)

// watcherBytes is what a watcher takes of a token's quota, beside its request.
const watcherBytes = 4 << 10

type watchService struct {
	pb.UnimplementedWatchServer
	group   *group
	streams *run.Group
}

func (s watchService) Watch(client pb.Watch_WatchServer) error {
	ctx, cancel := context.WithCancelCause(client.Context())
	defer cancel(nil)
	stream, err := s.group.hub.Open(ctx, requiresLeader(ctx))
	if err != nil {
		return s.group.explainWatch(ctx, err)
	}
	defer stream.Close()
	receive := func() {
		if err := s.obey(ctx, client, stream); !errors.Is(err, io.EOF) { // the watchers outlast the requests
			cancel(err)
		}
	}
	if !s.streams.Go(receive) {
		return rpctypes.ErrGRPCStopped
	}
	for {
		responses, err := stream.Next(ctx)
		for _, res := range responses {
			s.group.sign(res.Header)
			if err := client.Send(res); err != nil {
				return err
			}
		}
		if err != nil {
			return s.group.explainWatch(ctx, err)
		}
	}
}

func (s watchService) obey(ctx context.Context, client pb.Watch_WatchServer, stream *watch.Stream) error {
	for stream.AwaitRoom() {
		req, err := client.Recv()
		if err != nil {
			return err
		}
		switch req := req.RequestUnion.(type) {
		case *pb.WatchRequest_CreateRequest:
			s.create(ctx, stream, req.CreateRequest)
		case *pb.WatchRequest_CancelRequest:
			stream.Cancel(req.CancelRequest.WatchId)
		case *pb.WatchRequest_ProgressRequest:
			stream.Progress()
		}
	}
	return io.EOF
}

func (s watchService) create(ctx context.Context, stream *watch.Stream, req *pb.WatchCreateRequest) {
	if len(req.Key) == 0 {
		req.Key = []byte{0}
	}
	caller := access.CallerOf(ctx)
	if caller == nil {
		stream.Create(req, func() {})
		return
	}
	if err := s.group.keys.CheckRead(ctx, keyspace.RangeOf(req.Key, req.RangeEnd)); err != nil {
		stream.Refuse(err.Error())
		return
	}
	size := int64(watcherBytes + proto.Size(req))
	if err := caller.Quota.Hold(size); err != nil {
		stream.Refuse(err.Error())
		return
	}
	stream.Create(req, func() { caller.Quota.Release(size) })
}
