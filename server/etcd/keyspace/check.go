package keyspace

import (
	"cmp"
	"maps"
	"slices"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"

	"example.com/kith/replication/ordered"
)

// These are etcd's defaults.
const (
	// MaxRequestBytes bounds a request that writes.
	MaxRequestBytes = 1536 << 10
	// MaxMessageBytes bounds any request, and a fragment of a watch's response.
	MaxMessageBytes = MaxRequestBytes + 512<<10
	maxTxnOps       = 128
)

func checkKey(key []byte) error {
	if len(key) == 0 {
		return rpctypes.ErrGRPCEmptyKey
	}
	return nil
}

func checkRange(req *pb.RangeRequest) error {
	if pb.RangeRequest_SortOrder_name[int32(req.SortOrder)] == "" || pb.RangeRequest_SortTarget_name[int32(req.SortTarget)] == "" {
		return cmp.Or(checkKey(req.Key), rpctypes.ErrGRPCInvalidSortOption)
	}
	return checkKey(req.Key)
}

func checkPut(req *pb.PutRequest) error {
	switch {
	case len(req.Key) == 0:
		return rpctypes.ErrGRPCEmptyKey
	case req.IgnoreValue && len(req.Value) > 0:
		return rpctypes.ErrGRPCValueProvided
	case req.IgnoreLease && req.Lease != 0:
		return rpctypes.ErrGRPCLeaseProvided
	}
	return nil
}

// survey is what a transaction has, on all its branches.
type survey struct {
	operations                   int
	puts, deletes, stale, latest bool
}

func (s survey) mode() ordered.Mode {
	switch {
	case s.puts:
		return ordered.Write
	case s.deletes:
		return ordered.Free
	case s.stale && !s.latest:
		return ordered.StaleRead
	}
	return ordered.Read
}

func checkTxn(txn *pb.TxnRequest) (s survey, err error) {
	if err := s.add(txn, maxTxnOps); err != nil || s.operations < 2 || !s.puts {
		return s, err
	}
	if _, err = footprintOf(txn.Success); err == nil {
		_, err = footprintOf(txn.Failure)
	}
	return s, err
}

// add checks one level. A nested one may have as many operations as this leaves over.
func (s *survey) add(txn *pb.TxnRequest, room int) (err error) {
	if room -= max(len(txn.Compare), len(txn.Success), len(txn.Failure)); room < 0 {
		return rpctypes.ErrGRPCTooManyOps
	}
	for _, c := range txn.Compare {
		if err := checkKey(c.Key); err != nil {
			return err
		}
	}
	s.operations += len(txn.Compare)
	for _, op := range slices.Concat(txn.Success, txn.Failure) {
		s.operations++
		switch op := op.GetRequest().(type) {
		case *pb.RequestOp_RequestRange:
			s.stale, s.latest = s.stale || op.RequestRange.Serializable, s.latest || !op.RequestRange.Serializable
			err = checkRange(op.RequestRange)
		case *pb.RequestOp_RequestPut:
			s.puts, err = true, checkPut(op.RequestPut)
		case *pb.RequestOp_RequestDeleteRange:
			s.deletes, err = true, checkKey(op.RequestDeleteRange.Key)
		case *pb.RequestOp_RequestTxn:
			s.latest, err = true, s.add(op.RequestTxn, room)
		default:
			err = rpctypes.ErrGRPCKeyNotFound
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// footprint is what a branch may write.
type footprint struct {
	puts    map[string]bool
	deletes []ordered.Range
}

// footprintOf refuses a branch that puts a key twice, or puts one that it deletes. It finds
// the same overlaps as etcd, which takes a range's end literally, and compares a nested
// transaction's deletions only with the nested puts after it.
func footprintOf(ops []*pb.RequestOp) (footprint, error) {
	f := footprint{puts: map[string]bool{}}
	var own []string
	for _, op := range ops {
		if del := op.GetRequestDeleteRange(); del != nil {
			f.deletes = append(f.deletes, ordered.Range{Start: string(del.Key), End: cmp.Or(string(del.RangeEnd), string(del.Key)+"\x00")})
		} else if put := op.GetRequestPut(); put != nil {
			own = append(own, string(put.Key))
		}
	}
	for _, op := range ops {
		nested := op.GetRequestTxn()
		if nested == nil {
			continue
		}
		success, successErr := footprintOf(nested.Success)
		failure, failureErr := footprintOf(nested.Failure)
		maps.Copy(success.puts, failure.puts) // only one of the two runs
		if err := cmp.Or(successErr, failureErr, f.addPuts(slices.Collect(maps.Keys(success.puts)))); err != nil {
			return f, err
		}
		f.deletes = append(append(f.deletes, success.deletes...), failure.deletes...)
	}
	return f, f.addPuts(own)
}

func (f footprint) addPuts(keys []string) error {
	for _, key := range keys {
		if f.puts[key] {
			return rpctypes.ErrGRPCDuplicateKey
		}
		f.puts[key] = true
	}
	slices.Sort(keys)
	for _, deleted := range f.deletes {
		if i, _ := slices.BinarySearch(keys, deleted.Start); i < len(keys) && deleted.Has(keys[i]) {
			return rpctypes.ErrGRPCDuplicateKey
		}
	}
	return nil
}
