package server

import (
	"cmp"
	"context"

	"connectrpc.com/connect/v2"

	"example.com/kith/api"
	kithv1 "example.com/kith/api/kith/v1"
	"example.com/kith/api/kith/v1/kithv1connect"
	"example.com/kith/replication/locks"
	"example.com/kith/replication/objects"
)

// Locks serves kith.v1.LockService.
func Locks(service *locks.Service) Service {
	return func(s *connect.Server) { kithv1connect.RegisterLockServiceHandler(s, lockService{service}) }
}

type lockService struct{ locks *locks.Service }

func (s lockService) Acquire(ctx context.Context, req *kithv1.AcquireRequest, stream kithv1connect.LockServiceAcquireServerStream) error {
	key, err := locks.NewKey(req.Group, req.Name)
	opts := locks.Options{TTL: cmp.Or(req.Ttl.AsDuration(), api.DefaultLockTTL), Mode: cmp.Or(api.LockMode(req.Mode), api.LockLease), Try: req.Try}
	switch {
	case err != nil:
		return err
	case opts.TTL < api.MinLockTTL || opts.TTL > api.MaxLockTTL:
		return api.Errorf(api.ErrInvalid, "a lock's time to live is from 1s to 1h, not %v", opts.TTL)
	case opts.Mode != api.LockLease && opts.Mode != api.LockToken:
		return api.Errorf(api.ErrInvalid, "%.80q is not a mode of locking; choose lease or token", opts.Mode)
	}
	return s.locks.Acquire(ctx, key, opts, stream.Send)
}

func (s lockService) Renew(ctx context.Context, req *kithv1.RenewRequest) (*kithv1.RenewResponse, error) {
	key, err := locks.NewKey(req.Fence.GetGroup(), req.Fence.GetLock())
	if err != nil {
		return nil, err
	}
	lease, err := s.locks.Renew(ctx, key, req.Fence.Token)
	return &kithv1.RenewResponse{Lease: lease}, err
}

func (s lockService) Release(ctx context.Context, req *kithv1.ReleaseRequest) (*kithv1.ReleaseResponse, error) {
	key, err := locks.NewKey(req.Fence.GetGroup(), req.Fence.GetLock())
	if err != nil {
		return nil, err
	}
	return &kithv1.ReleaseResponse{}, s.locks.Release(ctx, key, req.Fence.Token)
}

func (s lockService) ShowLock(ctx context.Context, req *kithv1.ShowLockRequest) (*kithv1.ShowLockResponse, error) {
	key, err := locks.NewKey(req.Group, req.Name)
	if err != nil {
		return nil, err
	}
	lock, err := s.locks.Show(ctx, key)
	return &kithv1.ShowLockResponse{Lock: lock}, err
}

func (s lockService) ListLocks(ctx context.Context, req *kithv1.ListLocksRequest) (*kithv1.ListLocksResponse, error) {
	group, err := objects.GroupName(req.Group)
	if err != nil {
		return nil, err
	}
	all, more, err := s.locks.List(ctx, group)
	return &kithv1.ListLocksResponse{Locks: all, More: more}, err
}
