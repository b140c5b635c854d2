package conformance

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"slices"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"google.golang.org/grpc"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protopath"
	"google.golang.org/protobuf/reflect/protorange"
)

// streamedRange is a range that goes to RangeStream.
type streamedRange struct{ *pb.RangeRequest }

// outcome is a reply without what may rightly differ between systems, or an error.
type outcome struct {
	reply proto.Message
	err   error
}

func (o outcome) equal(other outcome) bool {
	if o.err != nil || other.err != nil {
		a, b := status.Convert(o.err), status.Convert(other.err)
		return a.Code() == b.Code() && a.Message() == b.Message()
	}
	return proto.Equal(o.reply, other.reply)
}

func (o outcome) String() string {
	if o.err != nil {
		return o.err.Error()
	}
	return describe(o.reply)
}

func describe(m proto.Message) string { return fmt.Sprintf("%T %.1500s", m, fmt.Sprint(m)) }

// send makes one call, with none of the retries and translations of etcd's client.
func (s *system) send(ctx context.Context, member int, request proto.Message) outcome {
	ctx, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	if mayBeStale(request) {
		if _, err := s.catchUp(ctx, member); err != nil {
			return outcome{err: err}
		}
	}
	reply, err := call(ctx, s.conn(member), request)
	if err != nil {
		return outcome{err: err}
	}
	normalize(reply)
	return outcome{reply: reply}
}

func mayBeStale(request proto.Message) bool {
	switch r := request.(type) {
	case *pb.RangeRequest:
		return r.Serializable
	case streamedRange:
		return r.Serializable
	case *pb.TxnRequest:
		return !slices.ContainsFunc(slices.Concat(r.Success, r.Failure), func(op *pb.RequestOp) bool { return !op.GetRequestRange().GetSerializable() })
	case *pb.LeaseTimeToLiveRequest, *pb.LeaseLeasesRequest, *pb.LeaseKeepAliveRequest:
		return true
	}
	return false
}

func call(ctx context.Context, conn *grpc.ClientConn, request proto.Message) (proto.Message, error) {
	kv, leases := pb.NewKVClient(conn), pb.NewLeaseClient(conn)
	switch r := request.(type) {
	case *pb.RangeRequest:
		return kv.Range(ctx, r, grpc.MaxCallRecvMsgSize(64<<20))
	case streamedRange:
		return mergeRangeStream(ctx, kv, r.RangeRequest)
	case *pb.PutRequest:
		return kv.Put(ctx, r)
	case *pb.DeleteRangeRequest:
		return kv.DeleteRange(ctx, r, grpc.MaxCallRecvMsgSize(64<<20))
	case *pb.TxnRequest:
		return kv.Txn(ctx, r)
	case *pb.CompactionRequest:
		return kv.Compact(ctx, r)
	case *pb.LeaseGrantRequest:
		return leases.LeaseGrant(ctx, r)
	case *pb.LeaseRevokeRequest:
		return leases.LeaseRevoke(ctx, r)
	case *pb.LeaseTimeToLiveRequest:
		return leases.LeaseTimeToLive(ctx, r)
	case *pb.LeaseLeasesRequest:
		return leases.LeaseLeases(ctx, r)
	case *pb.LeaseKeepAliveRequest:
		stream, err := leases.LeaseKeepAlive(ctx)
		if err == nil {
			err = stream.Send(r)
		}
		if err != nil {
			return nil, err
		}
		return stream.Recv()
	}
	return nil, fmt.Errorf("no call takes a %T", request)
}

// mergeRangeStream joins the chunks, whose sizes are the server's choice.
func mergeRangeStream(ctx context.Context, kv pb.KVClient, r *pb.RangeRequest) (*pb.RangeResponse, error) {
	stream, err := kv.RangeStream(ctx, r, grpc.MaxCallRecvMsgSize(64<<20))
	if err != nil {
		return nil, err
	}
	for whole := (&pb.RangeResponse{}); ; {
		chunk, err := stream.Recv()
		if errors.Is(err, io.EOF) {
			return whole, nil
		} else if err != nil {
			return nil, err
		}
		proto.Merge(whole, chunk.RangeResponse)
	}
}

// normalize removes the names of clusters and members, the time that has passed,
// and the order of lists that have none.
func normalize(reply proto.Message) {
	_ = protorange.Range(reply.ProtoReflect(), func(path protopath.Values) error { // fails only if this function does
		if m, ok := path.Index(-1).Value.Interface().(interface{ Interface() proto.Message }); ok {
			if header, ok := m.Interface().(*pb.ResponseHeader); ok {
				header.ClusterId, header.MemberId, header.RaftTerm = 0, 0, 0
			}
		}
		return nil
	})
	switch r := reply.(type) {
	case *pb.LeaseTimeToLiveResponse:
		slices.SortFunc(r.Keys, bytes.Compare)
		if r.TTL > r.GrantedTTL/2 && r.TTL <= r.GrantedTTL {
			r.TTL = r.GrantedTTL
		}
	case *pb.LeaseLeasesResponse:
		slices.SortFunc(r.Leases, func(a, b *pb.LeaseStatus) int { return cmp.Compare(a.ID, b.ID) })
	}
}
