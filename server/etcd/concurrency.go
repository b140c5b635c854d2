package etcd

import (
	"context"
	"path"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/etcd/api/v3/mvccpb"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"example.com/kith/server/etcd/etcdpb"
)

// The services Lock and Election are described by hand. Generated code would register the
// same names as etcd's server does, and a program could not link both.
const (
	lockMethod     = "/v3lockpb.Lock/Lock"
	unlockMethod   = "/v3lockpb.Lock/Unlock"
	campaignMethod = "/v3electionpb.Election/Campaign"
	proclaimMethod = "/v3electionpb.Election/Proclaim"
	leaderMethod   = "/v3electionpb.Election/Leader"
	observeMethod  = "/v3electionpb.Election/Observe"
	resignMethod   = "/v3electionpb.Election/Resign"
)

var (
	errNotLeader   = status.Error(codes.Unknown, "election: not leader")
	errNoLeader    = status.Error(codes.Unknown, "election: no leader")
	errNoLeaderKey = status.Error(codes.Unknown, `"leader" field must be provided`)
)

func lockService(q queue) *grpc.ServiceDesc {
	return &grpc.ServiceDesc{ServiceName: "v3lockpb.Lock", Methods: []grpc.MethodDesc{method(lockMethod, q.lock), method(unlockMethod, q.unlock)}}
}

func electionService(q queue) *grpc.ServiceDesc {
	return &grpc.ServiceDesc{
		ServiceName: "v3electionpb.Election",
		Methods:     []grpc.MethodDesc{method(campaignMethod, q.campaign), method(proclaimMethod, q.proclaim), method(leaderMethod, q.leader), method(resignMethod, q.resign)},
		Streams:     []grpc.StreamDesc{{StreamName: path.Base(observeMethod), Handler: q.observe, ServerStreams: true}},
	}
}

func method[Req, Res any](name string, handle func(context.Context, *Req) (*Res, error)) grpc.MethodDesc {
	handler := func(_ any, ctx context.Context, decode func(any) error, intercept grpc.UnaryServerInterceptor) (any, error) {
		req := new(Req)
		if err := decode(req); err != nil {
			return nil, err
		}
		return intercept(ctx, req, &grpc.UnaryServerInfo{FullMethod: name}, func(ctx context.Context, _ any) (any, error) { return handle(ctx, req) })
	}
	return grpc.MethodDesc{MethodName: path.Base(name), Handler: handler}
}

func ownHeader(h *pb.ResponseHeader) *etcdpb.Header {
	return &etcdpb.Header{ClusterId: h.GetClusterId(), MemberId: h.GetMemberId(), Revision: h.GetRevision(), RaftTerm: h.GetRaftTerm()}
}

func ownKeyValue(kv *mvccpb.KeyValue) *etcdpb.KeyValue {
	return &etcdpb.KeyValue{Key: kv.Key, CreateRevision: kv.CreateRevision, ModRevision: kv.ModRevision, Version: kv.Version, Value: kv.Value, Lease: kv.Lease}
}

func (q queue) lock(ctx context.Context, req *etcdpb.LockRequest) (*etcdpb.LockResponse, error) {
	place, header, err := q.win(ctx, req.Name, req.Lease, nil)
	return &etcdpb.LockResponse{Header: ownHeader(header), Key: place.GetKey()}, err
}

func (q queue) unlock(ctx context.Context, req *etcdpb.UnlockRequest) (*etcdpb.Done, error) {
	res, err := q.kv.DeleteRange(ctx, &pb.DeleteRangeRequest{Key: req.Key})
	return &etcdpb.Done{Header: ownHeader(res.GetHeader())}, err
}

func (q queue) campaign(ctx context.Context, req *etcdpb.CampaignRequest) (*etcdpb.CampaignResponse, error) {
	place, header, err := q.win(ctx, req.Name, req.Lease, req.Value)
	return &etcdpb.CampaignResponse{Header: ownHeader(header), Leader: place}, err
}

func (q queue) proclaim(ctx context.Context, req *etcdpb.ProclaimRequest) (*etcdpb.Done, error) {
	if req.Leader == nil {
		return nil, errNoLeaderKey
	}
	res, err := q.kv.Txn(ctx, ifHeld(req.Leader, putOp(&pb.PutRequest{Key: req.Leader.Key, Value: req.Value, IgnoreLease: true})))
	if err == nil && !res.Succeeded {
		return nil, errNotLeader
	}
	return &etcdpb.Done{Header: ownHeader(res.GetHeader())}, err
}

func (q queue) resign(ctx context.Context, req *etcdpb.ResignRequest) (*etcdpb.Done, error) {
	if req.Leader == nil {
		return nil, errNoLeaderKey
	}
	res, err := q.leave(ctx, req.Leader)
	return &etcdpb.Done{Header: ownHeader(res.GetHeader())}, err
}

func (q queue) leader(ctx context.Context, req *etcdpb.LeaderRequest) (*etcdpb.LeaderResponse, error) {
	res, err := q.kv.Range(ctx, line(req.Name))
	switch {
	case err != nil:
		return nil, err
	case len(res.Kvs) == 0:
		return nil, errNoLeader
	}
	return &etcdpb.LeaderResponse{Header: ownHeader(res.Header), Kv: ownKeyValue(res.Kvs[0])}, nil
}

// observe sends the leader, and then each new one and each new value.
func (q queue) observe(_ any, stream grpc.ServerStream) error {
	ctx, req := stream.Context(), &etcdpb.LeaderRequest{}
	if err := stream.RecvMsg(req); err != nil {
		return err
	}
	var sent int64
	announce := func(kv *mvccpb.KeyValue, revision int64) error {
		if kv.ModRevision == sent {
			return nil
		}
		sent = kv.ModRevision
		return stream.SendMsg(&etcdpb.LeaderResponse{Header: ownHeader(q.kv.group.sign(&pb.ResponseHeader{Revision: revision})), Kv: ownKeyValue(kv)})
	}
	for oldest := line(req.Name); ; {
		res, err := q.kv.Range(ctx, oldest)
		if err != nil {
			return err
		}
		var leader []byte
		if len(res.Kvs) > 0 {
			leader, err = res.Kvs[0].Key, announce(res.Kvs[0], res.Header.Revision)
		}
		untilItGoes := func(e *mvccpb.Event) (bool, error) {
			if leader == nil {
				leader = e.Kv.Key
			}
			if string(e.Kv.Key) != string(leader) {
				return true, nil
			}
			if e.Type == mvccpb.Event_DELETE {
				return false, nil
			}
			return true, announce(e.Kv, e.Kv.ModRevision)
		}
		if err == nil {
			err = q.follow(ctx, res.Header.Revision, untilItGoes, &pb.WatchCreateRequest{Key: oldest.Key, RangeEnd: oldest.RangeEnd})
		}
		if err != nil {
			return err
		}
	}
}
