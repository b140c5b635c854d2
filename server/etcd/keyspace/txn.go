package keyspace

import (
	"bytes"
	"cmp"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"

	"example.com/kith/api"
	"example.com/kith/replication/ordered"
)

const (
	// maxReplyBytes bounds a transaction's reply, which is stored in case it is repeated.
	maxReplyBytes = api.MaxTxnBytes
	// maxScanned bounds the time for which a transaction holds up its replica.
	maxScanned = 5_000_000
)

// txn decides every comparison, nested ones too, on the keys as they were before it. Its
// operations then see each other's changes.
func (e *evaluation) txn(req *pb.TxnRequest) (*pb.TxnResponse, error) {
	res, err := e.decide(req)
	if err == nil {
		err = e.execute(req, res)
	}
	if err != nil {
		return nil, err
	}
	res.Header.Revision = e.tx.Revision()
	return res, nil
}

func branch(req *pb.TxnRequest, succeeded bool) []*pb.RequestOp {
	if succeeded {
		return req.Success
	}
	return req.Failure
}

// decide chooses the branches, and refuses the operations on them that cannot be done.
func (e *evaluation) decide(req *pb.TxnRequest) (res *pb.TxnResponse, err error) {
	res = &pb.TxnResponse{Header: &pb.ResponseHeader{}, Succeeded: true}
	for i := 0; i < len(req.Compare) && res.Succeeded; i++ {
		if res.Succeeded, err = e.holds(req.Compare[i]); err != nil {
			return nil, err
		}
	}
	for _, op := range branch(req, res.Succeeded) {
		result := &pb.ResponseOp{}
		switch op := op.Request.(type) {
		case *pb.RequestOp_RequestRange:
			err = e.admitRange(op.RequestRange.Revision)
		case *pb.RequestOp_RequestPut:
			err = e.admitPut(op.RequestPut)
		case *pb.RequestOp_RequestTxn:
			nested := &pb.ResponseOp_ResponseTxn{}
			nested.ResponseTxn, err = e.decide(op.RequestTxn)
			result.Response = nested
		}
		if err != nil {
			return nil, err
		}
		res.Responses = append(res.Responses, result)
	}
	return res, nil
}

func (e *evaluation) admitRange(revision int64) error {
	oldest := cmp.Or(e.tx.Compacted(), -1) // as in etcd, where it also limits revisions below 0
	switch {
	case revision > e.tx.Revision():
		return ordered.ErrFuture
	case revision != 0 && revision < oldest:
		return ordered.ErrCompacted
	}
	return nil
}

func (e *evaluation) admitPut(put *pb.PutRequest) error {
	if put.Lease != 0 {
		if _, err := e.ownLease(put.Lease); err != nil {
			return err
		}
	}
	if (put.IgnoreValue || put.IgnoreLease) && e.tx.Get(string(put.Key)) == nil {
		return rpctypes.ErrGRPCKeyNotFound
	}
	return e.withinLimits()
}

func (e *evaluation) withinLimits() error {
	switch {
	case e.replyBytes > maxReplyBytes:
		return errLongReply
	case e.scanned+e.tx.Passed() > maxScanned:
		return errLongScan
	}
	return nil
}

// holds reports whether a comparison is true of every key in its range.
func (e *evaluation) holds(c *pb.Compare) (holds bool, err error) {
	found := false
	_ = e.tx.Range(RangeOf(c.Key, c.RangeEnd), 0, func(it *ordered.Item) bool { // the present is never compacted
		var value []byte
		if c.Target == pb.Compare_VALUE {
			value, err = e.value(it)
		}
		found, holds = true, satisfies(c, it, value)
		return holds && err == nil
	})
	if !found {
		holds = c.Target != pb.Compare_VALUE && satisfies(c, &ordered.Item{}, nil)
	}
	return holds, cmp.Or(err, e.withinLimits())
}

func satisfies(c *pb.Compare, it *ordered.Item, value []byte) bool {
	var order int
	switch c.Target {
	case pb.Compare_VERSION:
		order = cmp.Compare(it.Version, c.GetVersion())
	case pb.Compare_CREATE:
		order = cmp.Compare(it.Created, c.GetCreateRevision())
	case pb.Compare_MOD:
		order = cmp.Compare(it.Revision, c.GetModRevision())
	case pb.Compare_VALUE:
		order = bytes.Compare(value, c.GetValue())
	case pb.Compare_LEASE:
		order = cmp.Compare(it.Lease, c.GetLease())
	}
	switch c.Result {
	case pb.Compare_EQUAL:
		return order == 0
	case pb.Compare_NOT_EQUAL:
		return order != 0
	case pb.Compare_GREATER:
		return order > 0
	case pb.Compare_LESS:
		return order < 0
	}
	return true
}

func (e *evaluation) execute(req *pb.TxnRequest, res *pb.TxnResponse) (err error) {
	for i, op := range branch(req, res.Succeeded) {
		switch op := op.Request.(type) {
		case *pb.RequestOp_RequestRange:
			result := &pb.ResponseOp_ResponseRange{}
			result.ResponseRange, err = e.read(op.RequestRange, maxReplyBytes)
			res.Responses[i].Response = result
		case *pb.RequestOp_RequestPut:
			result := &pb.ResponseOp_ResponsePut{}
			result.ResponsePut, err = e.put(op.RequestPut)
			res.Responses[i].Response = result
		case *pb.RequestOp_RequestDeleteRange:
			result := &pb.ResponseOp_ResponseDeleteRange{}
			result.ResponseDeleteRange, err = e.delete(op.RequestDeleteRange)
			res.Responses[i].Response = result
		case *pb.RequestOp_RequestTxn:
			err = e.execute(op.RequestTxn, res.Responses[i].GetResponseTxn())
		}
		if err := cmp.Or(err, e.withinLimits()); err != nil {
			return err
		}
	}
	return nil
}

func (e *evaluation) put(req *pb.PutRequest) (*pb.PutResponse, error) {
	res, key, value, lease := &pb.PutResponse{}, string(req.Key), req.Value, req.Lease
	if req.PrevKv || req.IgnoreValue || req.IgnoreLease {
		switch old := e.tx.Get(key); {
		case old != nil:
			previous, err := e.keyValue(old, req.PrevKv || req.IgnoreValue)
			if err != nil {
				return nil, err
			}
			if req.PrevKv {
				res.PrevKv = previous
			}
			if req.IgnoreValue {
				value = previous.Value
			}
			if req.IgnoreLease {
				lease = old.Lease
			}
		case req.IgnoreValue || req.IgnoreLease: // this transaction has deleted it
			return nil, rpctypes.ErrGRPCKeyNotFound
		}
	}
	e.tx.Put(key, value, lease)
	res.Header = e.header()
	return res, nil
}

func (e *evaluation) delete(req *pb.DeleteRangeRequest) (*pb.DeleteRangeResponse, error) {
	deleted := e.tx.Delete(RangeOf(req.Key, req.RangeEnd))
	res := &pb.DeleteRangeResponse{Header: e.header(), Deleted: int64(len(deleted))}
	for i := 0; req.PrevKv && i < len(deleted); i++ {
		kv, err := e.keyValue(deleted[i], true)
		if err := cmp.Or(err, e.withinLimits()); err != nil {
			return nil, err
		}
		res.PrevKvs = append(res.PrevKvs, kv)
	}
	return res, nil
}
