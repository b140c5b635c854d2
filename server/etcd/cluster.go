package etcd

import (
	"context"
	"net"
	"net/url"
	"time"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
)

// These name the release of etcd whose API this is. Clients choose features by them.
const serverVersion, clusterVersion = "3.7.4", "3.7.0"

// probeTimeout is how long a check of health waits for a quorum.
const probeTimeout = 3 * time.Second

type clusterService struct {
	pb.UnimplementedClusterServer
	group *group
	name  string
	tls   bool
}

// MemberList names this peer alone, at the address by which the client has reached it.
// Clients replace their endpoints with the list, and the other peers may be out of their reach.
func (s clusterService) MemberList(ctx context.Context, _ *pb.MemberListRequest) (*pb.MemberListResponse, error) {
	address := &url.URL{Scheme: "http", Host: reachedAt(firstValue(ctx, ":authority"), connOf(ctx).LocalAddr().String())}
	if s.tls {
		address.Scheme = "https"
	}
	urls := []string{address.String()}
	return &pb.MemberListResponse{
		Header:  s.group.sign(&pb.ResponseHeader{}),
		Members: []*pb.Member{{ID: s.group.memberID, Name: s.name, PeerURLs: urls, ClientURLs: urls}},
	}, nil
}

// reachedAt prefers what the client dialled, which may be a name or a forwarded port. Older
// clients leave out its port, or send something that is no address.
func reachedAt(authority, local string) string {
	dialled, err := url.Parse("//" + authority)
	if err != nil || dialled.Host != authority || dialled.Hostname() == "" {
		return local
	}
	if dialled.Port() != "" {
		return authority
	}
	_, port, _ := net.SplitHostPort(local)
	return net.JoinHostPort(dialled.Hostname(), port)
}

type maintenanceService struct {
	pb.UnimplementedMaintenanceServer
	group *group
}

// Status names the sequencer as the leader, while a quorum answers.
func (s maintenanceService) Status(ctx context.Context, _ *pb.StatusRequest) (*pb.StatusResponse, error) {
	g := s.group
	res, err := g.probe(ctx, false)
	switch {
	case err == nil:
		res.Leader = idOf(string(g.router.Sequencer(g.keys.Group)))
	case ctx.Err() == nil:
		if res, err = g.probe(ctx, true); err == nil {
			res.Errors = []string{rpctypes.ErrNoLeader.Error()}
		}
	}
	if err != nil {
		return nil, err
	}
	for _, alarm := range g.alarms(ctx) {
		res.Errors = append(res.Errors, alarm.String())
	}
	res.Version, res.StorageVersion, res.DowngradeInfo = serverVersion, clusterVersion, &pb.DowngradeInfo{}
	res.RaftTerm, res.RaftIndex, res.RaftAppliedIndex = term, uint64(res.Header.Revision), uint64(res.Header.Revision)
	return answer(g, res, nil)
}

func (g *group) probe(ctx context.Context, serializable bool) (*pb.StatusResponse, error) {
	ctx, cancel := context.WithTimeout(ctx, probeTimeout)
	defer cancel()
	return g.keys.Status(ctx, serializable)
}

func (g *group) alarms(ctx context.Context) []*pb.AlarmMember {
	if g.askAboutSpace(ctx); g.outOfSpace() {
		return []*pb.AlarmMember{{MemberID: g.memberID, Alarm: pb.AlarmType_NOSPACE}}
	}
	return nil
}

// Alarm lists NOSPACE while full disks stop the group's writes. It ends by itself.
func (s maintenanceService) Alarm(ctx context.Context, req *pb.AlarmRequest) (*pb.AlarmResponse, error) {
	res := &pb.AlarmResponse{Header: s.group.header()}
	switch {
	case req.Action == pb.AlarmRequest_ACTIVATE:
		return nil, status.Error(codes.Unimplemented, "Kith raises and ends alarms by itself; see `peer doctor`")
	case req.Action == pb.AlarmRequest_GET && req.Alarm != pb.AlarmType_CORRUPT:
		_, _ = s.group.probe(ctx, true) // it finds the group; without an answer, what has been heard counts
		res.Alarms = s.group.alarms(ctx)
	}
	return res, nil
}
