package server

import (
	"context"
	"errors"
	"strings"

	"connectrpc.com/connect/v2"
	"google.golang.org/protobuf/types/known/durationpb"
	"google.golang.org/protobuf/types/known/timestamppb"

	"example.com/kith/api"
	kithv1 "example.com/kith/api/kith/v1"
	"example.com/kith/api/kith/v1/kithv1connect"
	"example.com/kith/discovery"
)

// Resources serves kith.v1.ResourceService.
func Resources(directory *discovery.Directory) Service {
	return func(s *connect.Server) {
		kithv1connect.RegisterResourceServiceHandler(s, resourceService{dialService{directory.Dialer()}, directory})
	}
}

type resourceService struct {
	dialService
	directory *discovery.Directory
}

func (s resourceService) AddResource(ctx context.Context, req *kithv1.AddResourceRequest) (*kithv1.AddResourceResponse, error) {
	held, err := s.directory.Add(ctx, specOf(req))
	return &kithv1.AddResourceResponse{Resource: heldMessage(held)}, err
}

func specOf(req *kithv1.AddResourceRequest) discovery.Spec {
	c := req.GetCheck()
	check := discovery.Check{
		TCP: c.GetTcp(), HTTP: c.GetHttp(), Interval: c.GetInterval().AsDuration(), Timeout: c.GetTimeout().AsDuration(),
		Headers: c.GetHeaders(), HeadersFile: c.GetHeadersFile(), CAFile: c.GetCaFile(), Failures: int(c.GetFailures()), Passes: int(c.GetPasses()),
	}
	for _, status := range c.GetStatus() {
		check.Status = append(check.Status, int(status))
	}
	return discovery.Spec{
		Name: req.GetName(), Attrs: req.GetAttrs(), Port: int(req.GetPort()), Address: req.GetAddress(), UDP: req.GetUdp(), Allow: req.GetAllow(), Check: check,
	}
}

func (s resourceService) RemoveResource(ctx context.Context, req *kithv1.RemoveResourceRequest) (*kithv1.RemoveResourceResponse, error) {
	return &kithv1.RemoveResourceResponse{}, s.directory.Remove(ctx, req.GetName())
}

func (s resourceService) ListResources(ctx context.Context, req *kithv1.ListResourcesRequest) (*kithv1.ListResourcesResponse, error) {
	res := &kithv1.ListResourcesResponse{}
	var list []discovery.Held
	if req.GetAll() {
		list, res.Unheard = s.directory.Inventory(ctx)
	} else {
		list = s.directory.Local()
	}
	for _, held := range list {
		res.Resources = append(res.Resources, heldMessage(held))
	}
	return res, nil
}

func (s resourceService) Locate(ctx context.Context, req *kithv1.LocateRequest) (*kithv1.LocateResponse, error) {
	if req.Target != nil {
		holders, err := s.dialer.Holders(ctx, targetOf(req.Target))
		return &kithv1.LocateResponse{Resources: resourceMessages(holders)}, err
	}
	found, story, err := s.directory.Look(ctx, req.GetName(), discovery.LookOptions{Strategy: req.GetStrategy(), First: req.GetFirst(), Explain: req.GetExplain()})
	res := &kithv1.LocateResponse{Resources: resourceMessages(found)}
	if story == nil {
		return res, err
	}
	res.Explanation = &kithv1.LookupExplanation{
		Messages: int32(story.Messages), Elapsed: durationpb.New(story.Elapsed), Problem: problemText(err), Unfinished: errors.Is(err, api.ErrUnavailable),
	}
	for _, step := range story.Steps {
		res.Explanation.Steps = append(res.Explanation.Steps, &kithv1.LookupStep{
			At: durationpb.New(step.At), Action: step.Action, Peers: step.Peers, Messages: int32(step.Messages), Note: step.Note,
		})
	}
	return res, nil
}

func (s resourceService) MoveResource(ctx context.Context, req *kithv1.MoveResourceRequest) (*kithv1.MoveResourceResponse, error) {
	moved, err := s.directory.Move(ctx, req.GetName(), req.GetTo())
	return &kithv1.MoveResourceResponse{Resource: resourceMessage(moved)}, err
}

func (s resourceService) Find(ctx context.Context, req *kithv1.FindRequest) (*kithv1.FindResponse, error) {
	matches, unheard, err := s.directory.Find(ctx, req.GetExpression(), int(req.GetLimit()))
	res := &kithv1.FindResponse{Unheard: unheard}
	for _, m := range matches {
		match := &kithv1.ResourceMatch{Resource: resourceMessage(m.Resource), Availability: m.Availability, Age: durationpb.New(m.Age)}
		if m.RTT >= 0 {
			match.Rtt = durationpb.New(m.RTT)
		}
		res.Matches = append(res.Matches, match)
	}
	return res, err
}

func (s resourceService) WatchHolders(ctx context.Context, req *kithv1.WatchHoldersRequest, stream kithv1connect.ResourceServiceWatchHoldersServerStream) error {
	err := s.directory.Watch(ctx, req.GetName(), func(holders []discovery.Resource) error {
		return stream.Send(&kithv1.WatchHoldersResponse{Resources: resourceMessages(holders)})
	})
	if ctx.Err() != nil {
		return errStopping
	}
	return err
}

func resourceMessage(r discovery.Resource) *kithv1.Resource {
	msg := &kithv1.Resource{Name: r.Name, PeerId: r.Peer.String(), PeerName: r.PeerName, Attrs: r.Attrs, Port: int32(r.Port), Protocol: string(r.Protocol)}
	for _, at := range r.Endpoints {
		msg.Endpoints = append(msg.Endpoints, at.String())
	}
	return msg
}

func heldMessage(h discovery.Held) *kithv1.Resource {
	r := resourceMessage(h.Resource)
	r.Source, r.Problem, r.Address, r.Allow = h.Source, problemText(h.Problem), h.Address, h.Allow
	if !h.Since.IsZero() {
		r.Since = timestamppb.New(h.Since)
	}
	return r
}

func problemText(err error) string {
	if err == nil {
		return ""
	}
	return strings.ToValidUTF8(err.Error(), "\uFFFD")
}

func resourceMessages(resources []discovery.Resource) []*kithv1.Resource {
	messages := make([]*kithv1.Resource, len(resources))
	for i, r := range resources {
		messages[i] = resourceMessage(r)
	}
	return messages
}
