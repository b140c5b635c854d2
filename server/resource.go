package server

import (
	"context"
	"errors"
	"strings"

	"connectrpc.com/connect/v2"
	"google.golang.org/protobuf/types/known/durationpb"

	"example.com/kith/api"
	kithv1 "example.com/kith/api/kith/v1"
	"example.com/kith/api/kith/v1/kithv1connect"
	"example.com/kith/discovery"
)

// Resources serves kith.v1.ResourceService.
func Resources(directory *discovery.Directory) Service {
	return func(s *connect.Server) { kithv1connect.RegisterResourceServiceHandler(s, resourceService{directory}) }
}

type resourceService struct{ directory *discovery.Directory }

func (s resourceService) AddResource(ctx context.Context, req *kithv1.AddResourceRequest) (*kithv1.AddResourceResponse, error) {
	c := req.GetCheck()
	held, err := s.directory.Add(ctx, discovery.Spec{Name: req.GetName(), Attrs: req.GetAttrs(), Port: int(req.GetPort()), Check: discovery.Check{
		TCP: c.GetTcp(), HTTP: c.GetHttp(), Interval: c.GetInterval().AsDuration(), Timeout: c.GetTimeout().AsDuration(),
	}})
	return &kithv1.AddResourceResponse{Resource: heldMessage(held)}, err
}

func (s resourceService) RemoveResource(ctx context.Context, req *kithv1.RemoveResourceRequest) (*kithv1.RemoveResourceResponse, error) {
	return &kithv1.RemoveResourceResponse{}, s.directory.Remove(ctx, req.GetName())
}

func (s resourceService) ListResources(context.Context, *kithv1.ListResourcesRequest) (*kithv1.ListResourcesResponse, error) {
	res := &kithv1.ListResourcesResponse{}
	for _, held := range s.directory.Local() {
		res.Resources = append(res.Resources, heldMessage(held))
	}
	return res, nil
}

func (s resourceService) Locate(ctx context.Context, req *kithv1.LocateRequest) (*kithv1.LocateResponse, error) {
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

func (s resourceService) Forward(ctx context.Context, req *kithv1.ForwardRequest, stream kithv1connect.ResourceServiceForwardServerStream) error {
	err := s.directory.Forward(ctx, req.GetName(), req.GetListen(), req.GetWait(), func(e discovery.ForwardEvent) error {
		res := &kithv1.ForwardResponse{Listen: e.Listen, Problem: problemText(e.Problem)}
		if e.Holder != nil {
			res.Holder = resourceMessage(*e.Holder)
		}
		return stream.Send(res)
	})
	if ctx.Err() != nil {
		return errStopping
	}
	return err
}

func resourceMessage(r discovery.Resource) *kithv1.Resource {
	return &kithv1.Resource{Name: r.Name, PeerId: r.Peer.String(), PeerName: r.PeerName, Attrs: r.Attrs, Port: int32(r.Port)}
}

func heldMessage(h discovery.Held) *kithv1.Resource {
	r := resourceMessage(h.Resource)
	r.Source, r.Problem = h.Source, problemText(h.Problem)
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
