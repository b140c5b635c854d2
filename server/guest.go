package server

import (
	"context"
	"maps"
	"slices"
	"strings"

	"connectrpc.com/connect/v2"
	"google.golang.org/protobuf/reflect/protoreflect"
	"google.golang.org/protobuf/reflect/protoregistry"
	"google.golang.org/protobuf/types/known/durationpb"
	"google.golang.org/protobuf/types/known/timestamppb"

	"example.com/kith/api"
	kithv1 "example.com/kith/api/kith/v1"
	v1 "example.com/kith/api/kith/v1/kithv1connect"
	"example.com/kith/discovery"
	"example.com/kith/overlay"
	"example.com/kith/overlay/guest"
)

// Guest serves all the API on a guest but Configuration. It answers the methods that are about the
// guest itself, and passes all others to a member, which decides on them.
func Guest(network *guest.Network, name string, leave Leave, resources *discovery.Guest, dialer discovery.Dialer) Service {
	self := guestService{network, &kithv1.PeerRef{Id: network.ID().String(), Name: name}, leave}
	own := map[string]connect.ServerFunc{
		v1.NetworkServiceStatusProcedure:  unary(self.status),
		v1.NetworkServiceLeaveProcedure:   unary(self.depart),
		v1.RoleServiceShowAccessProcedure: unary(self.showAccess),
		v1.LinkServiceDiagnoseProcedure:   unary(self.diagnose),
	}
	maps.Copy(own, guestResourceMethods(resources, dialer))
	return func(s *connect.Server) {
		for _, spec := range allMethods() {
			if strings.HasPrefix(spec.Procedure, "/"+v1.ConfigServiceName+"/") {
				continue
			}
			handler := own[spec.Procedure]
			if handler == nil {
				handler = passer{network.Members}.pass
			}
			s.Register(connect.Method{Spec: spec, Handler: handler})
		}
	}
}

// allMethods lists those of the schema.
func allMethods() (specs []connect.Spec) {
	protoregistry.GlobalFiles.RangeFilesByPackage(kithv1.File_kith_v1_role_proto.Package(), func(file protoreflect.FileDescriptor) bool {
		for i := range file.Services().Len() {
			service := file.Services().Get(i)
			for j := range service.Methods().Len() {
				method := service.Methods().Get(j)
				spec := connect.Spec{Schema: method, Procedure: "/" + string(service.FullName()) + "/" + string(method.Name())}
				if method.IsStreamingClient() {
					spec.StreamType |= connect.StreamTypeClient
				}
				if method.IsStreamingServer() {
					spec.StreamType |= connect.StreamTypeServer
				}
				specs = append(specs, spec)
			}
		}
		return true
	})
	return specs
}

func unary[Req, Res any](answer func(context.Context, *Req) (*Res, error)) connect.ServerFunc {
	return func(ctx context.Context, _ connect.Spec, stream connect.ServerStream) error {
		req := new(Req)
		if err := stream.Receive(req); err != nil {
			return err
		}
		res, err := answer(ctx, req)
		if err != nil {
			return err
		}
		return stream.Send(res)
	}
}

type guestService struct {
	network *guest.Network
	self    *kithv1.PeerRef
	leave   Leave
}

func (s guestService) status(context.Context, *kithv1.StatusRequest) (*kithv1.StatusResponse, error) {
	return &kithv1.StatusResponse{Id: s.self.Id, Name: s.self.Name, NetworkId: s.network.NetworkID(), Role: "guest"}, nil
}

func (s guestService) depart(ctx context.Context, req *kithv1.LeaveRequest) (*kithv1.LeaveResponse, error) {
	recorded, err := s.leave(ctx, req.Force)
	return &kithv1.LeaveResponse{Id: s.self.Id, Recorded: recorded}, err
}

func (s guestService) showAccess(ctx context.Context, req *kithv1.ShowAccessRequest) (*kithv1.ShowAccessResponse, error) {
	if !strings.HasPrefix(s.self.Name, req.Peer) && !strings.HasPrefix(s.self.Id, req.Peer) {
		return nil, api.Errorf(api.ErrDenied, "permission denied: a guest may see only its own access")
	}
	grants, err := s.network.Grants(ctx)
	own := &kithv1.Access{Peer: s.self, Role: "guest", Grants: grants.Strings(), Ephemeral: s.network.IsEphemeral()}
	return &kithv1.ShowAccessResponse{Peers: []*kithv1.Access{own}}, err
}

func (s guestService) diagnose(_ context.Context, req *kithv1.DiagnoseRequest) (*kithv1.DiagnoseResponse, error) {
	res := &kithv1.DiagnoseResponse{Peer: s.self, Version: overlay.Version(), Reachability: "guest", Udp: "unknown"}
	connections, failure := s.network.Connections()
	for _, c := range connections {
		member, path := &kithv1.PeerRef{Id: c.Link.Peer().String(), Name: c.Name}, c.Link.Path()
		if !strings.HasPrefix(member.Name, req.Peer) && !strings.HasPrefix(member.Id, req.Peer) {
			continue
		}
		var relay *kithv1.PeerRef
		if i := slices.IndexFunc(connections, func(c guest.Connection) bool { return c.Link.Peer() == path.Relay }); i >= 0 {
			relay = &kithv1.PeerRef{Id: path.Relay.String(), Name: connections[i].Name}
		}
		res.Links = append(res.Links, &kithv1.Link{
			Peer: member, Relay: relay, Path: path.Kind, Transport: path.Transport, Address: path.Addr.String(), Rtt: durationpb.New(c.RTT),
			Version: c.Link.Software, Since: timestamppb.New(c.Link.Conn.Stat().Opened),
		})
		if c.Problem != "" {
			res.Findings = append(res.Findings, &kithv1.Finding{Severity: note, Text: c.Name + ": " + c.Problem, Advice: "Run `peer doctor` on that member."})
		}
	}
	if failure != nil {
		res.Findings = slices.Insert(res.Findings, 0, &kithv1.Finding{
			Severity: problem, Text: problemText(failure), Advice: "A guest needs a member that it can dial directly, and whose release supports guests.",
		})
	}
	return res, nil
}
