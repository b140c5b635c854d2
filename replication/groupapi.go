package replication

import (
	"context"
	"errors"
	"io"

	kithv1 "example.com/kith/api/kith/v1"
	"example.com/kith/api/kith/v1/kithv1connect"
	"example.com/kith/replication/objects"
)

// CreateGroup implements kith.v1.GroupService.
func (s *Service) CreateGroup(ctx context.Context, req *kithv1.CreateGroupRequest) (*kithv1.CreateGroupResponse, error) {
	name, err := objects.GroupName(req.Name)
	if err != nil {
		return nil, err
	}
	result, err := s.Admin.Create(ctx, name, req.Settings)
	return &kithv1.CreateGroupResponse{Group: result}, err
}

// SetGroup implements kith.v1.GroupService.
func (s *Service) SetGroup(ctx context.Context, req *kithv1.SetGroupRequest) (*kithv1.SetGroupResponse, error) {
	name, err := objects.GroupName(req.Name)
	if err != nil {
		return nil, err
	}
	result, err := s.Admin.Set(ctx, name, req.Settings)
	return &kithv1.SetGroupResponse{Group: result}, err
}

// DeleteGroup implements kith.v1.GroupService.
func (s *Service) DeleteGroup(ctx context.Context, req *kithv1.DeleteGroupRequest) (*kithv1.DeleteGroupResponse, error) {
	name, err := objects.GroupName(req.Name)
	if err != nil {
		return nil, err
	}
	return &kithv1.DeleteGroupResponse{}, s.Admin.Delete(ctx, name, req.Force)
}

// ShowGroup implements kith.v1.GroupService.
func (s *Service) ShowGroup(ctx context.Context, req *kithv1.ShowGroupRequest) (*kithv1.ShowGroupResponse, error) {
	name, err := objects.GroupName(req.Name)
	if err != nil {
		return nil, err
	}
	result, err := s.Inspector.Show(ctx, name)
	return &kithv1.ShowGroupResponse{Group: result}, err
}

// ChooseGroup implements kith.v1.GroupService.
func (s *Service) ChooseGroup(ctx context.Context, req *kithv1.ChooseGroupRequest) (*kithv1.ChooseGroupResponse, error) {
	name, err := objects.GroupName(req.Name)
	if err != nil {
		return nil, err
	}
	result, err := s.Arbiter.Choose(ctx, name, req.Keep)
	return &kithv1.ChooseGroupResponse{Group: result}, err
}

// RecoverGroup implements kith.v1.GroupService.
func (s *Service) RecoverGroup(ctx context.Context, req *kithv1.RecoverGroupRequest) (*kithv1.RecoverGroupResponse, error) {
	name, err := objects.GroupName(req.Name)
	if err != nil {
		return nil, err
	}
	result, err := s.Restorer.Recover(ctx, name, req.Force, req.KeepPartial)
	return &kithv1.RecoverGroupResponse{Summary: result}, err
}

// ListGroups implements kith.v1.GroupService.
func (s *Service) ListGroups(ctx context.Context, _ *kithv1.ListGroupsRequest) (*kithv1.ListGroupsResponse, error) {
	all, err := s.Inspector.List(ctx)
	return &kithv1.ListGroupsResponse{Groups: all}, err
}

// Backup sends a file with a consistent snapshot of a group.
func (s *Service) Backup(ctx context.Context, req *kithv1.BackupRequest, stream kithv1connect.GroupServiceBackupServerStream) error {
	group, err := objects.GroupName(req.Group)
	if err != nil {
		return err
	}
	return s.Fetcher.Backup(ctx, group, stream.Send)
}

// Restore starts a new incarnation of a group from a backup file.
func (s *Service) Restore(ctx context.Context, stream kithv1connect.GroupServiceRestoreServerStream) (*kithv1.RestoreResponse, error) {
	first, err := stream.Receive()
	if err != nil && !errors.Is(err, io.EOF) {
		return nil, err
	}
	summary, err := s.Restorer.Restore(ctx, first.GetGroup(), first.GetForce(), &upload{first.GetChunk(), stream.Receive})
	return &kithv1.RestoreResponse{Summary: summary}, err
}

// upload reads the chunks of a stream as a file.
type upload struct {
	chunk   []byte
	receive func() (*kithv1.RestoreRequest, error)
}

func (u *upload) Read(p []byte) (int, error) {
	for len(u.chunk) == 0 {
		req, err := u.receive()
		if err != nil {
			return 0, err
		}
		u.chunk = req.Chunk
	}
	n := copy(p, u.chunk)
	u.chunk = u.chunk[n:]
	return n, nil
}
