package server

import (
	"context"

	"connectrpc.com/connect/v2"

	kithv1 "example.com/kith/api/kith/v1"
	"example.com/kith/api/kith/v1/kithv1connect"
	"example.com/kith/replication/causal"
)

// Groups serves kith.v1.GroupService.
func Groups(groups kithv1connect.GroupServiceHandler, weak *causal.Service) Service {
	return func(s *connect.Server) { kithv1connect.RegisterGroupServiceHandler(s, groupService{groups, weak}) }
}

// groupService keeps the copies of weak groups in step with changes to groups.
type groupService struct {
	kithv1connect.GroupServiceHandler
	weak *causal.Service
}

func (s groupService) CreateGroup(ctx context.Context, req *kithv1.CreateGroupRequest) (*kithv1.CreateGroupResponse, error) {
	res, err := s.GroupServiceHandler.CreateGroup(ctx, req)
	s.weak.Distribute(ctx, res.GetGroup().GetName())
	return res, err
}

func (s groupService) SetGroup(ctx context.Context, req *kithv1.SetGroupRequest) (*kithv1.SetGroupResponse, error) {
	res, err := s.GroupServiceHandler.SetGroup(ctx, req)
	s.weak.Distribute(ctx, res.GetGroup().GetName())
	return res, err
}

func (s groupService) DeleteGroup(ctx context.Context, req *kithv1.DeleteGroupRequest) (res *kithv1.DeleteGroupResponse, err error) {
	err = s.weak.DeleteGroup(ctx, req.Name, req.Force, func(force bool) (err error) {
		req.Force = force
		res, err = s.GroupServiceHandler.DeleteGroup(ctx, req)
		return err
	})
	return res, err
}
