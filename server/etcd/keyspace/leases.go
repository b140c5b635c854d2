package keyspace

import (
	"cmp"
	"errors"
	"time"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"

	"example.com/kith/replication/ordered"
	"example.com/kith/server/etcd/etcdpb"
)

// These are etcd's, in seconds. A shorter time to live is raised.
const minTTL, maxTTL = 2, 9_000_000_000

func seconds(ttl int64) time.Duration {
	return time.Duration(min(max(ttl, minTTL), maxTTL)) * time.Second
}

// ownLease returns a lease whose keys the caller may all write.
func (e *evaluation) ownLease(id int64) (*ordered.Lease, error) {
	lease, err := e.tx.Lease(id)
	if err != nil || lease == nil {
		return nil, cmp.Or(err, rpctypes.ErrGRPCLeaseNotFound)
	}
	return lease, e.checkAttached(id, e.call.Rights.GetWrite())
}

func (e *evaluation) checkAttached(lease int64, allowed []*etcdpb.Span) error {
	if e.call.Rights == nil {
		return nil
	}
	for _, it := range e.tx.Attached(lease) {
		e.scanned++
		if !covers(allowed, ordered.Only(it.Key)) {
			return rpctypes.ErrGRPCPermissionDenied
		}
	}
	return nil
}

func (e *evaluation) grant(req *pb.LeaseGrantRequest) (*pb.LeaseGrantResponse, error) {
	if lease, err := e.tx.Lease(req.ID); err != nil || lease != nil {
		return nil, cmp.Or(err, rpctypes.ErrGRPCLeaseExist)
	}
	ttl := seconds(req.TTL)
	e.tx.Grant(req.ID, ttl)
	return &pb.LeaseGrantResponse{Header: e.header(), ID: req.ID, TTL: int64(ttl / time.Second)}, nil
}

func (e *evaluation) revoke(req *pb.LeaseRevokeRequest) (*pb.LeaseRevokeResponse, error) {
	if _, err := e.ownLease(req.ID); err != nil {
		return nil, err
	}
	e.tx.Revoke(req.ID)
	return &pb.LeaseRevokeResponse{Header: e.header()}, nil
}

func (e *evaluation) renew(req *pb.LeaseKeepAliveRequest) (*pb.LeaseKeepAliveResponse, error) {
	res := &pb.LeaseKeepAliveResponse{Header: e.header(), ID: req.ID}
	lease, err := e.ownLease(req.ID)
	switch {
	case errors.Is(err, rpctypes.ErrGRPCLeaseNotFound):
		return res, nil
	case err != nil:
		return nil, err
	}
	e.tx.Grant(req.ID, lease.TTL)
	res.TTL = int64(lease.TTL / time.Second)
	return res, nil
}

func (e *evaluation) timeToLive(req *pb.LeaseTimeToLiveRequest) (*pb.LeaseTimeToLiveResponse, error) {
	res := &pb.LeaseTimeToLiveResponse{Header: e.header(), ID: req.ID, TTL: -1}
	lease, err := e.tx.Lease(req.ID)
	if err != nil || lease == nil {
		return res, err
	}
	res.TTL, res.GrantedTTL = int64(lease.Left/time.Second), int64(lease.TTL/time.Second)
	if !req.Keys {
		return res, nil
	}
	for _, it := range e.tx.Attached(req.ID) {
		res.Keys, e.replyBytes = append(res.Keys, []byte(it.Key)), e.replyBytes+len(it.Key)
	}
	return res, cmp.Or(e.checkAttached(req.ID, e.call.Rights.GetRead()), e.withinLimits())
}

// leases leaves out those with keys that the caller may not read.
func (e *evaluation) leases(*pb.LeaseLeasesRequest) (*pb.LeaseLeasesResponse, error) {
	res := &pb.LeaseLeasesResponse{Header: e.header()}
	for _, id := range e.tx.Leases() {
		if e.checkAttached(id, e.call.Rights.GetRead()) == nil {
			res.Leases = append(res.Leases, &pb.LeaseStatus{ID: id})
		}
	}
	return res, nil
}
