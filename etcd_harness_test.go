package kith

import (
	"context"
	"fmt"
	"strings"
	"testing"
	"time"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/etcd/api/v3/mvccpb"
	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/grpc/status"

	"example.com/kith/api"
	"example.com/kith/api/client"
	"example.com/kith/internal/platform"
	"example.com/kith/replication/ordered"
)

// etcdUser is a client of one node's etcd API.
type etcdUser struct {
	*testing.T
	pb.KVClient
	pb.LeaseClient
	ctx  context.Context
	node *Node
	conn *grpc.ClientConn
	// options are those with which conn was dialled.
	options []grpc.DialOption
}

func got[T any](value T, err error) func(testing.TB) T {
	return func(t testing.TB) T {
		t.Helper()
		if err != nil {
			t.Fatal(err)
		}
		return value
	}
}

// startEtcdNode founds a network, unless cfg has a token.
func startEtcdNode(t *testing.T, cfg Config, opts ...grpc.DialOption) etcdUser {
	return startEtcdNodeOn(t, platform.Platform{}, cfg, opts...)
}

func startEtcdNodeOn(t *testing.T, machine platform.Platform, cfg Config, opts ...grpc.DialOption) etcdUser {
	ctx, cancel := context.WithTimeout(t.Context(), 3*time.Minute)
	t.Cleanup(cancel)
	cfg.Etcd, cfg.EtcdProgressInterval = "127.0.0.1:0", minEtcdProgress
	if cfg.Token == "" {
		got(Init(cfg.DataDir))(t)
	}
	node := got(Start(platform.With(ctx, machine), cfg))(t)
	t.Cleanup(func() { got(0, node.Close())(t) })
	return etcdUser{T: t, ctx: ctx, node: node}.dial(opts...)
}

func (u etcdUser) dial(opts ...grpc.DialOption) etcdUser {
	defaults := []grpc.DialOption{grpc.WithTransportCredentials(insecure.NewCredentials()), grpc.WithDefaultCallOptions(grpc.MaxCallRecvMsgSize(1 << 30))}
	u.conn = got(grpc.NewClient(u.node.etcd.Addr(), append(defaults, opts...)...))(u)
	u.options = opts
	u.Cleanup(func() { u.conn.Close() })
	u.KVClient, u.LeaseClient = pb.NewKVClient(u.conn), pb.NewLeaseClient(u.conn)
	return u
}

func (u etcdUser) createGroup() {
	got(u.node.Client().CreateGroup(u.ctx, api.EtcdGroup, client.GroupSettings{Consistency: api.Ordered, Replicas: new(1)}))(u)
}

func (u etcdUser) run(name string, test func(etcdUser)) {
	u.Run(name, func(t *testing.T) {
		var cancel context.CancelFunc
		u.ctx, cancel = context.WithCancel(u.ctx)
		defer cancel()
		u.T = t
		test(u)
	})
}

// put returns the revision.
func (u etcdUser) put(key, value string) int64 {
	u.Helper()
	return got(u.Put(u.ctx, &pb.PutRequest{Key: []byte(key), Value: []byte(value)}))(u).Header.Revision
}

func (u etcdUser) grant(ttl int64) int64 {
	u.Helper()
	return got(u.LeaseGrant(u.ctx, &pb.LeaseGrantRequest{TTL: ttl}))(u).ID
}

func (u etcdUser) equal(what string, have, want any) {
	u.Helper()
	if fmt.Sprint(have) != fmt.Sprint(want) {
		u.Errorf("%s: got %.300s, want %.300s", what, fmt.Sprint(have), fmt.Sprint(want))
	}
}

// fails returns a check that a call failed with just that code and text.
func (u etcdUser) fails(want error) func(any, error) {
	return func(_ any, err error) {
		u.Helper()
		u.equal("the error", status.Convert(err).Err(), want)
	}
}

func under(prefix string) *pb.RangeRequest {
	return &pb.RangeRequest{Key: []byte(prefix), RangeEnd: []byte(ordered.Prefix(prefix).End)}
}

func pairs(kvs ...*mvccpb.KeyValue) string {
	var texts []string
	for _, kv := range kvs {
		texts = append(texts, fmt.Sprintf("%s=%.8s", kv.GetKey(), kv.GetValue()))
	}
	return strings.Join(texts, " ")
}

func (u etcdUser) list(req *pb.RangeRequest) string {
	u.Helper()
	return pairs(got(u.Range(u.ctx, req))(u).Kvs...)
}

func opPut(key, value string) *pb.RequestOp {
	return &pb.RequestOp{Request: &pb.RequestOp_RequestPut{RequestPut: &pb.PutRequest{Key: []byte(key), Value: []byte(value)}}}
}

func opRange(req *pb.RangeRequest) *pb.RequestOp {
	return &pb.RequestOp{Request: &pb.RequestOp_RequestRange{RequestRange: req}}
}

func opDelete(key, end string) *pb.RequestOp {
	return &pb.RequestOp{Request: &pb.RequestOp_RequestDeleteRange{RequestDeleteRange: &pb.DeleteRangeRequest{Key: []byte(key), RangeEnd: []byte(end), PrevKv: true}}}
}

func opTxn(txn *pb.TxnRequest) *pb.RequestOp {
	return &pb.RequestOp{Request: &pb.RequestOp_RequestTxn{RequestTxn: txn}}
}

func then(ops ...*pb.RequestOp) *pb.TxnRequest { return &pb.TxnRequest{Success: ops} }

// etcdWatch is a stream of watchers.
type etcdWatch struct {
	etcdUser
	stream pb.Watch_WatchClient
}

func (u etcdUser) openWatch() etcdWatch {
	return etcdWatch{u, got(pb.NewWatchClient(u.conn).Watch(u.ctx))(u)}
}

func watchUnder(prefix string, start int64) *pb.WatchCreateRequest {
	return &pb.WatchCreateRequest{Key: []byte(prefix), RangeEnd: under(prefix).RangeEnd, StartRevision: start}
}

func (w etcdWatch) ask(req *pb.WatchRequest) *pb.WatchResponse {
	w.Helper()
	got(0, w.stream.Send(req))(w)
	return w.next()
}

func (w etcdWatch) create(req *pb.WatchCreateRequest) *pb.WatchResponse {
	w.Helper()
	return w.ask(&pb.WatchRequest{RequestUnion: &pb.WatchRequest_CreateRequest{CreateRequest: req}})
}

func (w etcdWatch) progress() *pb.WatchResponse {
	w.Helper()
	return w.ask(&pb.WatchRequest{RequestUnion: &pb.WatchRequest_ProgressRequest{ProgressRequest: &pb.WatchProgressRequest{}}})
}

func (w etcdWatch) next() *pb.WatchResponse {
	w.Helper()
	return got(w.stream.Recv())(w)
}

// events describes the next few.
func (w etcdWatch) events(count int) string {
	w.Helper()
	var texts []string
	for len(texts) < count {
		for _, e := range w.next().Events {
			texts = append(texts, fmt.Sprint(e.Type, " ", pairs(e.Kv)))
			if e.PrevKv != nil {
				texts[len(texts)-1] += " was " + pairs(e.PrevKv)
			}
		}
	}
	return strings.Join(texts, ", ")
}
