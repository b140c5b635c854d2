package server

import (
	"context"

	"connectrpc.com/connect/v2"

	kithv1 "example.com/kith/api/kith/v1"
	"example.com/kith/api/kith/v1/kithv1connect"
	"example.com/kith/server/tokens"
)

// Tokens serves kith.v1.TokenService.
func Tokens(registry *tokens.Registry) Service {
	return func(s *connect.Server) { kithv1connect.RegisterTokenServiceHandler(s, tokenService{registry}) }
}

type tokenService struct{ registry *tokens.Registry }

func (s tokenService) CreateToken(ctx context.Context, req *kithv1.CreateTokenRequest) (*kithv1.CreateTokenResponse, error) {
	token, info, err := s.registry.Create(ctx, req.Name, req.Allow, req.Ttl.AsDuration())
	return &kithv1.CreateTokenResponse{Token: token, Info: info}, err
}

func (s tokenService) ListTokens(ctx context.Context, _ *kithv1.ListTokensRequest) (*kithv1.ListTokensResponse, error) {
	infos, err := s.registry.List(ctx)
	return &kithv1.ListTokensResponse{Tokens: infos}, err
}

func (s tokenService) RevokeToken(ctx context.Context, req *kithv1.RevokeTokenRequest) (*kithv1.RevokeTokenResponse, error) {
	info, err := s.registry.Revoke(ctx, req.Name)
	return &kithv1.RevokeTokenResponse{Info: info}, err
}
