// Package keyspace gives an ordered group the keys and leases of etcd. Programs evaluate
// requests at a replica, and a Client checks and sends them from any member. Its errors
// are gRPC statuses, and etcd's own wherever etcd has one.
package keyspace

import (
	"errors"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/proto"

	"example.com/kith/api"
	"example.com/kith/internal/protoclash"
	"example.com/kith/replication/ordered"
	"example.com/kith/server/etcd/etcdpb"
)

func init() { protoclash.End() } // package ordered depends on pubsub

const (
	rangeProgram      = "etcd.range"
	txnProgram        = "etcd.txn"
	compactProgram    = "etcd.compact"
	statusProgram     = "etcd.status"
	grantProgram      = "etcd.grant"
	revokeProgram     = "etcd.revoke"
	renewProgram      = "etcd.renew"
	timeToLiveProgram = "etcd.timetolive"
	leasesProgram     = "etcd.leases"
	importProgram     = "etcd.import"
)

var (
	errLongReply = status.Error(codes.ResourceExhausted, "the reply to a transaction or deletion may have at most 16 MiB; read the keys with a range of their own")
	errLongScan  = status.Error(codes.ResourceExhausted, "a transaction, or a range that is sorted by value, may look at no more than 5 million keys, or 500 MB of values")
	// ErrNotEmpty refuses an import.
	ErrNotEmpty = status.Error(codes.FailedPrecondition, "the group has keys already")
)

// verdicts are the errors with which a program fails. Only their texts reach the Client.
var verdicts = []error{
	rpctypes.ErrGRPCCompacted, rpctypes.ErrGRPCFutureRev, rpctypes.ErrGRPCKeyNotFound, rpctypes.ErrGRPCLeaseNotFound,
	rpctypes.ErrGRPCLeaseExist, rpctypes.ErrGRPCPermissionDenied, errLongReply, errLongScan, ErrNotEmpty,
}

// Programs returns what every replica of an ordered group must be able to run, whether
// or not its own peer serves the etcd API.
func Programs() map[string]ordered.Program {
	return map[string]ordered.Program{
		rangeProgram: program((*evaluation).page), txnProgram: program((*evaluation).txn),
		compactProgram: program((*evaluation).compact), statusProgram: program((*evaluation).status),
		grantProgram: program((*evaluation).grant), revokeProgram: program((*evaluation).revoke), renewProgram: program((*evaluation).renew),
		timeToLiveProgram: program((*evaluation).timeToLive), leasesProgram: program((*evaluation).leases),
		importProgram: program((*evaluation).importBatch),
	}
}

// evaluation is one run of a program.
type evaluation struct {
	tx   *ordered.Tx
	call *etcdpb.Call
	// replyBytes and scanned are what it has spent so far, beside the keys that tx has passed.
	replyBytes, scanned int
}

type message[M any] interface {
	*M
	proto.Message
}

func program[Req any, P message[Req], Res proto.Message](evaluate func(*evaluation, P) (Res, error)) ordered.Program {
	return func(tx *ordered.Tx, raw []byte) ([]byte, error) {
		call, req := &etcdpb.Call{}, P(new(Req))
		if err := errors.Join(proto.Unmarshal(raw, call), proto.Unmarshal(call.Request, req)); err != nil {
			return nil, err
		}
		res, err := evaluate(&evaluation{tx: tx, call: call}, req)
		switch {
		case err == nil:
			return proto.Marshal(res)
		case errors.Is(err, ordered.ErrCompacted):
			err = rpctypes.ErrGRPCCompacted
		case errors.Is(err, ordered.ErrFuture):
			err = rpctypes.ErrGRPCFutureRev
		}
		if verdict, is := status.FromError(err); is {
			return nil, api.Errorf(api.ErrCondition, "%s", verdict.Message())
		}
		return nil, err
	}
}

func (e *evaluation) header() *pb.ResponseHeader {
	return &pb.ResponseHeader{Revision: e.tx.Revision()}
}

func (e *evaluation) compact(req *pb.CompactionRequest) (*pb.CompactionResponse, error) {
	res := &pb.CompactionResponse{Header: e.header()}
	if req.Revision == 0 && e.tx.Compacted() == 0 {
		return res, nil
	}
	return res, e.tx.Compact(req.Revision)
}

func (e *evaluation) status(*pb.StatusRequest) (*pb.StatusResponse, error) {
	const perKey = 128 // about what a key and its row take beside the value
	keys, bytes := e.tx.Size()
	size := bytes + (keys+1)*perKey
	return &pb.StatusResponse{Header: e.header(), DbSize: size, DbSizeInUse: size}, nil
}

func (e *evaluation) importBatch(batch *etcdpb.Batch) (*pb.ResponseHeader, error) {
	if keys, _ := e.tx.Size(); batch.First && keys > 0 {
		return nil, ErrNotEmpty
	}
	if batch.Above > 0 {
		// A watcher that has seen Above resumes at the next, so that must be compacted too.
		e.tx.Advance(max(batch.Above+1, e.tx.Revision()) + 1)
		return e.header(), nil
	}
	for id, ttl := range batch.Leases {
		e.tx.Grant(id, seconds(ttl))
	}
	for _, kv := range batch.Keys {
		e.tx.Put(string(kv.Key), kv.Value, kv.Lease)
	}
	return e.header(), nil
}
