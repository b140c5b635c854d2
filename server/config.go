package server

import (
	"context"

	"connectrpc.com/connect/v2"

	kithv1 "example.com/kith/api/kith/v1"
	"example.com/kith/api/kith/v1/kithv1connect"
	"example.com/kith/discovery/forward"
)

// Reload reads the configuration again, and returns the changed keys that it could not apply.
type Reload func() (needsRestart []string, err error)

// Configuration serves kith.v1.ConfigService.
func Configuration(reload Reload, forwards *forward.Set) Service {
	return func(s *connect.Server) {
		kithv1connect.RegisterConfigServiceHandler(s, configService{reload, forwards})
	}
}

type configService struct {
	reload   Reload
	forwards *forward.Set
}

func (s configService) Reload(context.Context, *kithv1.ReloadRequest) (*kithv1.ReloadResponse, error) {
	keys, err := s.reload()
	return &kithv1.ReloadResponse{NeedsRestart: keys}, err
}

func (s configService) ListForwards(context.Context, *kithv1.ListForwardsRequest) (*kithv1.ListForwardsResponse, error) {
	res := &kithv1.ListForwardsResponse{}
	for _, f := range s.forwards.List() {
		res.Forwards = append(res.Forwards, &kithv1.LastingForward{
			Name: f.Key, Service: f.Target.Name, Peer: f.Target.Peer, Udp: f.Target.UDP, Status: forwardMessage(f.Status),
		})
	}
	return res, nil
}
