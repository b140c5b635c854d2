package kith

import (
	"context"
	"fmt"
	"net"
	"sync/atomic"
	"testing"
	"time"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/etcd/api/v3/mvccpb"
	"google.golang.org/grpc"

	"example.com/kith/api"
	"example.com/kith/api/client"
)

const (
	busyLease, busyTTL  = 7, 600
	busyFirst, busyLast = 10, 1000
)

// busyEtcd has leased keys, more than one commit takes, and moves on while they are copied.
type busyEtcd struct {
	pb.UnimplementedKVServer
	pb.UnimplementedLeaseServer
	moved      atomic.Bool
	whenCopied func()
}

func (e *busyEtcd) Range(_ context.Context, req *pb.RangeRequest) (*pb.RangeResponse, error) {
	res := &pb.RangeResponse{Header: &pb.ResponseHeader{Revision: busyFirst}}
	if e.moved.Swap(true) {
		res.Header.Revision = busyLast
	}
	for i := 0; i < 600 && !req.CountOnly; i++ {
		res.Kvs = append(res.Kvs, &mvccpb.KeyValue{Key: fmt.Appendf(nil, "k%03d", i), Lease: busyLease})
	}
	return res, nil
}

func (*busyEtcd) LeaseTimeToLive(context.Context, *pb.LeaseTimeToLiveRequest) (*pb.LeaseTimeToLiveResponse, error) {
	return &pb.LeaseTimeToLiveResponse{GrantedTTL: busyTTL}, nil
}

func (e *busyEtcd) LeaseLeases(context.Context, *pb.LeaseLeasesRequest) (*pb.LeaseLeasesResponse, error) {
	e.whenCopied()
	return &pb.LeaseLeasesResponse{}, nil
}

func TestImportOfAnEtcdThatMovesOn(t *testing.T) {
	t.Parallel()
	u := startEtcdNode(t, testConfig(t))
	granted := func() time.Duration {
		res, _ := u.LeaseTimeToLive(u.ctx, &pb.LeaseTimeToLiveRequest{ID: busyLease})
		return time.Duration(res.GetGrantedTTL()) * time.Second
	}
	source := &busyEtcd{whenCopied: func() {
		if ttl := granted(); ttl < 24*time.Hour {
			t.Errorf("while nobody can renew it, the lease lasts %v", ttl)
		}
	}}
	server, listener := grpc.NewServer(), got(net.Listen("tcp", "127.0.0.1:0"))(t)
	pb.RegisterKVServer(server, source)
	pb.RegisterLeaseServer(server, source)
	go func() { _ = server.Serve(listener) }()
	defer server.Stop()

	done := got(u.node.Client().ImportEtcd(u.ctx, api.EtcdGroup, client.EtcdSource{Endpoint: listener.Addr().String()}))(t)
	u.equal("the lease's time", granted(), busyTTL*time.Second)
	w := u.openWatch()
	w.create(watchUnder("k", busyLast+1))
	u.put("k", "") // so that a watcher that goes on hears something too
	u.equal("a watcher that resumes", w.next().CompactRevision, done.Revision)
}
