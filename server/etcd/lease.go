package etcd

import (
	"context"
	"errors"
	"io"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"

	"example.com/kith/internal/run"
)

// maxRenewals is how many of one stream's are under way at once. Each is a commit.
const maxRenewals = 256

type leaseService struct {
	pb.UnimplementedLeaseServer
	group   *group
	streams *run.Group
}

func (s leaseService) LeaseGrant(ctx context.Context, req *pb.LeaseGrantRequest) (*pb.LeaseGrantResponse, error) {
	res, err := s.group.keys.Grant(ctx, req)
	return answer(s.group, res, err)
}

func (s leaseService) LeaseRevoke(ctx context.Context, req *pb.LeaseRevokeRequest) (*pb.LeaseRevokeResponse, error) {
	res, err := s.group.keys.Revoke(ctx, req)
	return answer(s.group, res, err)
}

func (s leaseService) LeaseTimeToLive(ctx context.Context, req *pb.LeaseTimeToLiveRequest) (*pb.LeaseTimeToLiveResponse, error) {
	res, err := s.group.keys.TimeToLive(ctx, req)
	return answer(s.group, res, err)
}

func (s leaseService) LeaseLeases(ctx context.Context, _ *pb.LeaseLeasesRequest) (*pb.LeaseLeasesResponse, error) {
	res, err := s.group.keys.Leases(ctx)
	return answer(s.group, res, err)
}

type renewal struct {
	done chan struct{}
	res  *pb.LeaseKeepAliveResponse
	err  error
}

// LeaseKeepAlive answers in the order of the requests.
func (s leaseService) LeaseKeepAlive(stream pb.Lease_LeaseKeepAliveServer) error {
	ctx, cancel := context.WithCancelCause(stream.Context())
	defer cancel(nil)
	renewals := make(chan *renewal, maxRenewals)
	receiving := s.streams.Go(func() {
		if err := s.startRenewals(ctx, stream, renewals); errors.Is(err, io.EOF) {
			close(renewals)
		} else {
			cancel(err)
		}
	})
	for receiving {
		select {
		case <-ctx.Done():
			return context.Cause(ctx)
		case r, more := <-renewals:
			if !more {
				return nil
			}
			if <-r.done; r.err != nil {
				return r.err
			}
			if err := stream.Send(r.res); err != nil {
				return err
			}
		}
	}
	return rpctypes.ErrGRPCStopped
}

func (s leaseService) startRenewals(ctx context.Context, stream pb.Lease_LeaseKeepAliveServer, renewals chan<- *renewal) error {
	for {
		req, err := stream.Recv()
		if err != nil {
			return err
		}
		r := &renewal{done: make(chan struct{})}
		renew := func() {
			defer close(r.done)
			res, err := s.group.keys.Renew(ctx, req)
			r.res, r.err = answer(s.group, res, err)
		}
		if !s.streams.Go(renew) {
			return rpctypes.ErrGRPCStopped
		}
		select {
		case renewals <- r:
		case <-ctx.Done():
			return context.Cause(ctx)
		}
	}
}
