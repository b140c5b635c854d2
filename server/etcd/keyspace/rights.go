package keyspace

import (
	"context"
	"slices"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"

	"example.com/kith/internal/access"
	"example.com/kith/replication/ordered"
	"example.com/kith/server/etcd/etcdpb"
)

// rights are the keys that a caller's grants name in one group. nil allows all.
type rights struct{ *etcdpb.Rights }

func rightsOf(ctx context.Context, group string) rights {
	caller := access.CallerOf(ctx)
	if caller == nil {
		return rights{}
	}
	grants, _ := caller.Grants() // none once the token has ended
	spans := func(kind access.Kind) (spans []*etcdpb.Span) {
		for _, g := range grants.Under(kind, group, "") {
			r := ordered.Only(g.Name)
			if g.Prefix {
				r = ordered.Prefix(g.Name)
			}
			spans = append(spans, &etcdpb.Span{Start: []byte(r.Start), End: []byte(r.End)})
		}
		return spans
	}
	return rights{&etcdpb.Rights{Write: spans(access.Write), Read: spans(access.Read)}}
}

// covers reports whether spans, which are in order, have all the keys of a range.
func covers(spans []*etcdpb.Span, r ordered.Range) bool {
	for _, span := range spans {
		granted := ordered.Range{Start: string(span.Start), End: string(span.End)}
		if !granted.Has(r.Start) {
			continue
		}
		if granted.End == "" || r.End != "" && r.End <= granted.End {
			return true
		}
		r.Start = granted.End
	}
	return false
}

func (r rights) reads(keys ordered.Range) bool  { return r.Rights == nil || covers(r.Read, keys) }
func (r rights) writes(keys ordered.Range) bool { return r.Rights == nil || covers(r.Write, keys) }
func (r rights) readsSome() bool                { return r.Rights == nil || len(r.Read) > 0 }
func (r rights) writesSome() bool               { return r.Rights == nil || len(r.Write) > 0 }

// allowsTxn looks at both branches, so that a refusal tells nothing of the keys.
func (r rights) allowsTxn(txn *pb.TxnRequest) bool {
	if r.Rights == nil {
		return true
	}
	unreadable := func(c *pb.Compare) bool { return !r.reads(RangeOf(c.Key, c.RangeEnd)) }
	return r.readsSome() && !slices.ContainsFunc(txn.Compare, unreadable) && !slices.ContainsFunc(txn.Success, r.refuses) && !slices.ContainsFunc(txn.Failure, r.refuses)
}

func (r rights) refuses(op *pb.RequestOp) bool {
	switch op := op.Request.(type) {
	case *pb.RequestOp_RequestRange:
		return !r.reads(RangeOf(op.RequestRange.Key, op.RequestRange.RangeEnd))
	case *pb.RequestOp_RequestPut:
		return !r.writes(RangeOf(op.RequestPut.Key, nil))
	case *pb.RequestOp_RequestDeleteRange:
		return !r.writes(RangeOf(op.RequestDeleteRange.Key, op.RequestDeleteRange.RangeEnd))
	case *pb.RequestOp_RequestTxn:
		return !r.allowsTxn(op.RequestTxn)
	}
	return true
}

func permit(allowed bool) error {
	if !allowed {
		return rpctypes.ErrGRPCPermissionDenied
	}
	return nil
}
