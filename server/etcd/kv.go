package etcd

import (
	"context"
	"time"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
)

type kvService struct {
	pb.UnimplementedKVServer
	group *group
}

func (s kvService) Range(ctx context.Context, req *pb.RangeRequest) (*pb.RangeResponse, error) {
	res, err := s.group.keys.Range(ctx, req)
	return answer(s.group, res, err)
}

func (s kvService) RangeStream(req *pb.RangeRequest, stream pb.KV_RangeStreamServer) error {
	return s.group.keys.Stream(stream.Context(), req, func(part *pb.RangeResponse) error {
		if part.Header != nil {
			s.group.hub.Saw(s.group.sign(part.Header).Revision)
		}
		return stream.Send(&pb.RangeStreamResponse{RangeResponse: part})
	})
}

func (s kvService) Put(ctx context.Context, req *pb.PutRequest) (*pb.PutResponse, error) {
	res, err := s.only(ctx, putOp(req))
	return answer(s.group, res.GetResponsePut(), err)
}

func (s kvService) DeleteRange(ctx context.Context, req *pb.DeleteRangeRequest) (*pb.DeleteRangeResponse, error) {
	res, err := s.only(ctx, deleteOp(req))
	return answer(s.group, res.GetResponseDeleteRange(), err)
}

func (s kvService) only(ctx context.Context, op *pb.RequestOp) (*pb.ResponseOp, error) {
	res, err := s.group.keys.Txn(ctx, &pb.TxnRequest{Success: []*pb.RequestOp{op}})
	if err != nil {
		return nil, err
	}
	return res.Responses[0], nil
}

func putOp(req *pb.PutRequest) *pb.RequestOp {
	return &pb.RequestOp{Request: &pb.RequestOp_RequestPut{RequestPut: req}}
}

func deleteOp(req *pb.DeleteRangeRequest) *pb.RequestOp {
	return &pb.RequestOp{Request: &pb.RequestOp_RequestDeleteRange{RequestDeleteRange: req}}
}

func rangeOp(req *pb.RangeRequest) *pb.RequestOp {
	return &pb.RequestOp{Request: &pb.RequestOp_RequestRange{RequestRange: req}}
}

func (s kvService) Txn(ctx context.Context, req *pb.TxnRequest) (*pb.TxnResponse, error) {
	res, err := s.group.keys.Txn(ctx, req)
	return answer(s.group, res, err)
}

// Compact first lets this peer's watchers have their events, which may still be on their way.
func (s kvService) Compact(ctx context.Context, req *pb.CompactionRequest) (*pb.CompactionResponse, error) {
	limited, cancel := context.WithTimeout(ctx, time.Second)
	defer cancel()
	s.group.hub.Await(limited, req.Revision)
	res, err := s.group.keys.Compact(ctx, req)
	return answer(s.group, res, err)
}
