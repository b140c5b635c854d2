package server

import (
	"context"
	"errors"
	"io"
	"time"

	"connectrpc.com/connect/v2"

	kithv1 "example.com/kith/api/kith/v1"
	"example.com/kith/api/kith/v1/kithv1connect"
	"example.com/kith/internal/access"
	"example.com/kith/replication"
	"example.com/kith/replication/backup"
	"example.com/kith/replication/causal"
	"example.com/kith/replication/groups"
	"example.com/kith/replication/objects"
)

// Groups serves kith.v1.GroupService.
func Groups(strict *replication.Service, weak *causal.Service) Service {
	handler := groupService{strict.Admin, strict.Inspector, strict.Arbiter, strict.Fetcher, strict.Restorer, weak}
	return func(s *connect.Server) { kithv1connect.RegisterGroupServiceHandler(s, handler) }
}

type groupService struct {
	admin     *groups.Admin
	inspector *groups.Inspector
	arbiter   *groups.Arbiter
	fetcher   *backup.Fetcher
	restorer  *backup.Restorer
	weak      *causal.Service
}

func (s groupService) CreateGroup(ctx context.Context, req *kithv1.CreateGroupRequest) (*kithv1.CreateGroupResponse, error) {
	name, err := objects.GroupName(req.Name)
	if err != nil {
		return nil, err
	}
	group, err := s.admin.Create(ctx, name, req.Settings)
	s.weak.Distribute(ctx, group.GetName(), false)
	return &kithv1.CreateGroupResponse{Group: group}, err
}

func (s groupService) SetGroup(ctx context.Context, req *kithv1.SetGroupRequest) (*kithv1.SetGroupResponse, error) {
	name, err := objects.GroupName(req.Name)
	if err != nil {
		return nil, err
	}
	group, err := s.admin.Set(ctx, name, req.Settings)
	s.weak.Distribute(ctx, group.GetName(), len(req.Settings.GetOnly()) > 0 || req.Settings.GetAnywhere())
	return &kithv1.SetGroupResponse{Group: group}, err
}

func (s groupService) DeleteGroup(ctx context.Context, req *kithv1.DeleteGroupRequest) (*kithv1.DeleteGroupResponse, error) {
	name, err := objects.GroupName(req.Name)
	if err != nil {
		return nil, err
	}
	remove := func(force bool) error { return s.admin.Delete(ctx, name, force) }
	return &kithv1.DeleteGroupResponse{}, s.weak.DeleteGroup(ctx, name, req.Force, remove)
}

func (s groupService) ShowGroup(ctx context.Context, req *kithv1.ShowGroupRequest) (*kithv1.ShowGroupResponse, error) {
	name, err := objects.GroupName(req.Name)
	if err != nil {
		return nil, err
	}
	group, err := s.inspector.Show(ctx, name)
	return &kithv1.ShowGroupResponse{Group: group}, err
}

func (s groupService) ChooseGroup(ctx context.Context, req *kithv1.ChooseGroupRequest) (*kithv1.ChooseGroupResponse, error) {
	name, err := objects.GroupName(req.Name)
	if err != nil {
		return nil, err
	}
	group, err := s.arbiter.Choose(ctx, name, req.Keep)
	return &kithv1.ChooseGroupResponse{Group: group}, err
}

func (s groupService) RecoverGroup(ctx context.Context, req *kithv1.RecoverGroupRequest) (*kithv1.RecoverGroupResponse, error) {
	name, err := objects.GroupName(req.Name)
	if err != nil {
		return nil, err
	}
	summary, err := s.restorer.Recover(ctx, name, req.Force, req.KeepPartial)
	return &kithv1.RecoverGroupResponse{Summary: summary}, err
}

func (s groupService) ListGroups(ctx context.Context, _ *kithv1.ListGroupsRequest) (*kithv1.ListGroupsResponse, error) {
	all, err := s.inspector.List(ctx)
	return &kithv1.ListGroupsResponse{Groups: all}, err
}

func (s groupService) Backup(ctx context.Context, req *kithv1.BackupRequest, stream kithv1connect.GroupServiceBackupServerStream) error {
	group, err := objects.GroupName(req.Group)
	if err != nil {
		return err
	}
	return withinQuota(ctx, stream.Send, func(send func(*kithv1.BackupResponse) error) error { return s.fetcher.Backup(ctx, group, send) })
}

func (s groupService) BackupAll(ctx context.Context, _ *kithv1.BackupAllRequest, stream kithv1connect.GroupServiceBackupAllServerStream) error {
	mayExport := func(group string) error { return mayReadAll(ctx, group) }
	return withinQuota(ctx, stream.Send, func(send func(*kithv1.BackupAllResponse) error) error {
		return s.fetcher.BackupAll(ctx, mayExport, send)
	})
}

// mayReadAll refuses a guest or token whose export of a group would lack some objects.
func mayReadAll(ctx context.Context, group string) error {
	caller := access.CallerOf(ctx)
	if caller == nil {
		return nil
	}
	grants, _ := caller.Grants() // none once it is revoked
	return grants.CheckAll(access.Grants{{Kind: access.Read, Group: group, Prefix: true}})
}

// withinQuota counts a backup against a guest's or token's limit.
func withinQuota[Res any](ctx context.Context, send func(*Res) error, save func(send func(*Res) error) error) error {
	caller := access.CallerOf(ctx)
	if caller == nil {
		return save(send)
	}
	end, err := caller.Quota.BeginBackup()
	if err != nil {
		return err
	}
	begun := false
	err = save(func(res *Res) error {
		begun = true
		return send(res)
	})
	if err != nil && (begun || ctx.Err() != nil) {
		time.AfterFunc(backup.Idle, end) // the replica keeps its snapshot for that long
		return err
	}
	end()
	return err
}

func (s groupService) Restore(ctx context.Context, stream kithv1connect.GroupServiceRestoreServerStream) (*kithv1.RestoreResponse, error) {
	first, err := stream.Receive()
	if err != nil && !errors.Is(err, io.EOF) {
		return nil, err
	}
	summary, err := s.restorer.Restore(ctx, first.GetGroup(), first.GetForce(), &restoreReader{first.GetChunk(), stream.Receive})
	return &kithv1.RestoreResponse{Summary: summary}, err
}

// restoreReader reads the chunks of a stream as a file.
type restoreReader struct {
	chunk   []byte
	receive func() (*kithv1.RestoreRequest, error)
}

func (r *restoreReader) Read(p []byte) (int, error) {
	for len(r.chunk) == 0 {
		req, err := r.receive()
		if err != nil {
			return 0, err
		}
		r.chunk = req.Chunk
	}
	n := copy(p, r.chunk)
	r.chunk = r.chunk[n:]
	return n, nil
}
