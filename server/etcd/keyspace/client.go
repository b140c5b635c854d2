package keyspace

import (
	"cmp"
	"context"
	"errors"
	"math"
	"math/rand/v2"
	"time"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/proto"

	"example.com/kith/api"
	"example.com/kith/internal/access"
	"example.com/kith/internal/wire"
	"example.com/kith/replication/ordered"
	"example.com/kith/server/etcd/etcdpb"
)

const (
	// requestTimeout bounds a request, or one page of a range.
	requestTimeout = 10 * time.Second
	// catchUpTimeout bounds the wait for a replica to learn what its peer has answered already.
	catchUpTimeout = 2 * time.Second
)

// Runner runs programs at a replica, and applies a write at most once.
type Runner interface {
	Run(ctx context.Context, group, program string, mode ordered.Mode, request []byte) ([]byte, error)
}

// Client makes requests of one group, within the grants of its context's caller. The headers
// of its responses have only the revision.
type Client struct {
	Runner Runner
	Group  string
	// Seen returns the highest revision that this peer has told a client. Reads need it.
	Seen func() int64
}

func send[Res any, P message[Res]](ctx context.Context, c Client, program string, mode ordered.Mode, req proto.Message, call *etcdpb.Call) (P, error) {
	call.Request = wire.Encode(req)
	limited, cancel := context.WithTimeout(ctx, requestTimeout)
	defer cancel()
	raw, err := c.Runner.Run(limited, c.Group, program, mode, wire.Encode(call))
	if err != nil {
		return nil, c.Explain(ctx, err)
	}
	res := P(new(Res))
	if err := proto.Unmarshal(raw, res); err != nil {
		return nil, c.Explain(ctx, err)
	}
	return res, nil
}

type headed[M any] interface {
	message[M]
	GetHeader() *pb.ResponseHeader
}

// sendFresh is send that repeats a serializable read through a quorum, if there is one, when it
// lacks what this peer has answered. A member of etcd answers only what it has applied.
func sendFresh[Res any, P headed[Res]](ctx context.Context, c Client, program string, mode ordered.Mode, req proto.Message, call *etcdpb.Call) (P, error) {
	seen := c.Seen()
	res, err := send[Res, P](ctx, c, program, mode, req, call)
	behind := err == nil && res.GetHeader().Revision < seen || errors.Is(err, rpctypes.ErrGRPCFutureRev)
	if mode != ordered.StaleRead || !behind {
		return res, err
	}
	limited, cancel := context.WithTimeout(ctx, catchUpTimeout)
	defer cancel()
	if fresh, err := send[Res, P](limited, c, program, ordered.Read, req, call); err == nil {
		return fresh, nil
	}
	return res, err
}

// Explain turns one of Kith's errors into what a client of etcd understands.
func (c Client) Explain(ctx context.Context, err error) error {
	switch _, isStatus := status.FromError(err); {
	case isStatus:
		return err
	case errors.Is(err, api.ErrCondition):
		for _, verdict := range verdicts {
			if status.Convert(verdict).Message() == err.Error() {
				return verdict
			}
		}
	case errors.Is(err, api.ErrNotFound):
		return status.Errorf(codes.Unavailable, "there is no group %q yet; create it with `peer group create %s --consistency ordered`", c.Group, c.Group)
	case errors.Is(err, api.ErrInvalid):
		return status.Errorf(codes.FailedPrecondition, "the group %q cannot serve the etcd API: %v", c.Group, err)
	case ctx.Err() != nil:
		return status.FromContextError(ctx.Err()).Err()
	case errors.Is(err, api.ErrUnavailable), errors.Is(err, api.ErrUnknown):
		return rpctypes.ErrGRPCTimeout
	}
	return status.Error(codes.Internal, err.Error())
}

// CheckRead refuses a caller who may not read all the keys of a range.
func (c Client) CheckRead(ctx context.Context, keys ordered.Range) error {
	return permit(rightsOf(ctx, c.Group).reads(keys))
}

// CheckSome refuses a caller who has no grant on the group's keys.
func (c Client) CheckSome(ctx context.Context) error {
	return permit(rightsOf(ctx, c.Group).readsSome())
}

// Range returns all that a range asks for, as of one revision.
func (c Client) Range(ctx context.Context, req *pb.RangeRequest) (*pb.RangeResponse, error) {
	const tries = 3
	for try := 1; ; try++ {
		whole, err := c.gather(ctx, req)
		// The revision of the first page is gone, or another replica has yet to reach it.
		overtaken := req.Revision <= 0 && (errors.Is(err, rpctypes.ErrGRPCCompacted) || errors.Is(err, rpctypes.ErrGRPCFutureRev))
		switch {
		case !overtaken:
			return whole, err
		case try == tries:
			return nil, rpctypes.ErrGRPCTimeout
		}
	}
}

func (c Client) gather(ctx context.Context, req *pb.RangeRequest) (whole *pb.RangeResponse, err error) {
	caller, held := access.CallerOf(ctx), int64(0)
	err = c.pages(ctx, req, func(page *pb.RangeResponse) error {
		if whole != nil {
			page.Kvs = append(whole.Kvs, page.Kvs...)
		}
		whole = page
		if caller == nil || page.Header != nil {
			return nil
		}
		if err := caller.Quota.Hold(pageBytes); err != nil {
			return status.Error(codes.ResourceExhausted, err.Error())
		}
		held += pageBytes
		return nil
	})
	if held > 0 {
		caller.Quota.Release(held)
	}
	return whole, err
}

// Stream is Range in parts. Only the last has a header, the count and More.
func (c Client) Stream(ctx context.Context, req *pb.RangeRequest, part func(*pb.RangeResponse) error) error {
	switch err := checkRange(req); {
	case err != nil:
		return err
	case req.SortOrder != pb.RangeRequest_NONE && !inKeyOrder(req):
		return status.Error(codes.Unimplemented, "RangeStream does not support custom sort orders")
	case hasFilters(req):
		return status.Error(codes.Unimplemented, "RangeStream does not support revision filters")
	}
	return c.pages(ctx, req, part)
}

func readMode(serializable bool) ordered.Mode {
	if serializable {
		return ordered.StaleRead
	}
	return ordered.Read
}

func (c Client) pages(ctx context.Context, req *pb.RangeRequest, part func(*pb.RangeResponse) error) error {
	if err := cmp.Or(checkRange(req), c.CheckRead(ctx, RangeOf(req.Key, req.RangeEnd))); err != nil {
		return err
	}
	var first *pb.RangeResponse
	for next, sent := req, int64(0); ; {
		page, err := sendFresh[pb.RangeResponse](ctx, c, rangeProgram, readMode(req.Serializable), next, &etcdpb.Call{Sent: sent})
		if err != nil {
			return err
		}
		first, sent = cmp.Or(first, page), sent+int64(len(page.Kvs))
		if !page.More || sent == req.Limit || len(page.Kvs) == 0 {
			page.Header, page.Count = first.Header, first.Count
			return part(page)
		}
		next = proto.CloneOf(req)
		if req.Revision <= 0 {
			next.Revision = first.Header.Revision
		}
		if inKeyOrder(req) {
			next.Key, next.Limit = []byte(string(page.Kvs[len(page.Kvs)-1].Key)+"\x00"), max(max(req.Limit, 0)-sent, 0)
		}
		if err := part(&pb.RangeResponse{Kvs: page.Kvs}); err != nil {
			return err
		}
	}
}

// Txn runs a transaction. A put or a deletion is one with a single operation.
func (c Client) Txn(ctx context.Context, req *pb.TxnRequest) (*pb.TxnResponse, error) {
	found, err := checkTxn(req)
	if err != nil {
		return nil, err
	}
	if (found.puts || found.deletes) && proto.Size(req) > MaxRequestBytes {
		return nil, rpctypes.ErrGRPCRequestTooLarge
	}
	r := rightsOf(ctx, c.Group)
	if !r.allowsTxn(req) {
		return nil, rpctypes.ErrGRPCPermissionDenied
	}
	if caller := access.CallerOf(ctx); caller != nil && caller.Quota.Pace(ctx, max(found.operations-1, 0)) != nil {
		return nil, rpctypes.ErrGRPCRequestTooManyRequests
	}
	return sendFresh[pb.TxnResponse](ctx, c, txnProgram, found.mode(), req, &etcdpb.Call{Rights: r.Rights})
}

// Compact gives up the history before a revision. The caller must be free to write every key.
func (c Client) Compact(ctx context.Context, req *pb.CompactionRequest) (*pb.CompactionResponse, error) {
	if err := permit(rightsOf(ctx, c.Group).writes(ordered.Range{})); err != nil {
		return nil, err
	}
	res, err := send[pb.CompactionResponse](ctx, c, compactProgram, ordered.Free, req, &etcdpb.Call{})
	if err == nil { // a read makes it known to the replica that serves this peer's watchers
		limited, cancel := context.WithTimeout(ctx, catchUpTimeout)
		defer cancel()
		_, _ = c.Status(limited, false) // or it learns a little later
	}
	return res, err
}

// Status returns the group's revision and size, whoever asks.
func (c Client) Status(ctx context.Context, serializable bool) (*pb.StatusResponse, error) {
	return send[pb.StatusResponse](ctx, c, statusProgram, readMode(serializable), &pb.StatusRequest{}, &etcdpb.Call{})
}

func sendLease[Res any, P message[Res]](ctx context.Context, c Client, program string, mode ordered.Mode, req proto.Message) (P, error) {
	r := rightsOf(ctx, c.Group)
	if err := permit(r.writesSome() || mode == ordered.Lookup && r.readsSome()); err != nil {
		return nil, err
	}
	return send[Res, P](ctx, c, program, mode, req, &etcdpb.Call{Rights: r.Rights})
}

// Grant creates a lease.
func (c Client) Grant(ctx context.Context, req *pb.LeaseGrantRequest) (*pb.LeaseGrantResponse, error) {
	if req.TTL > maxTTL {
		return nil, rpctypes.ErrGRPCLeaseTTLTooLarge
	}
	req = &pb.LeaseGrantRequest{TTL: req.TTL, ID: cmp.Or(req.ID, 1+rand.Int64N(math.MaxInt64))}
	return sendLease[pb.LeaseGrantResponse](ctx, c, grantProgram, ordered.Write, req)
}

// Revoke ends a lease, and deletes its keys.
func (c Client) Revoke(ctx context.Context, req *pb.LeaseRevokeRequest) (*pb.LeaseRevokeResponse, error) {
	return sendLease[pb.LeaseRevokeResponse](ctx, c, revokeProgram, ordered.Free, req)
}

// Renew gives a lease its whole time again, even while disks are low.
func (c Client) Renew(ctx context.Context, req *pb.LeaseKeepAliveRequest) (*pb.LeaseKeepAliveResponse, error) {
	return sendLease[pb.LeaseKeepAliveResponse](ctx, c, renewProgram, ordered.Free, req)
}

// TimeToLive describes a lease.
func (c Client) TimeToLive(ctx context.Context, req *pb.LeaseTimeToLiveRequest) (*pb.LeaseTimeToLiveResponse, error) {
	return sendLease[pb.LeaseTimeToLiveResponse](ctx, c, timeToLiveProgram, ordered.Lookup, req)
}

// Leases lists the leases.
func (c Client) Leases(ctx context.Context) (*pb.LeaseLeasesResponse, error) {
	return sendLease[pb.LeaseLeasesResponse](ctx, c, leasesProgram, ordered.Lookup, &pb.LeaseLeasesRequest{})
}

// Import applies a batch, for the peer's operator, and returns the group's revision.
func (c Client) Import(ctx context.Context, batch *etcdpb.Batch) (int64, error) {
	header, err := send[pb.ResponseHeader](ctx, c, importProgram, ordered.Write, batch, &etcdpb.Call{})
	return header.GetRevision(), err
}
