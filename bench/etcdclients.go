package main

import (
	"context"
	"errors"
	"fmt"
	"net"
	"strconv"
	"time"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"google.golang.org/grpc"
	"google.golang.org/grpc/backoff"

	"example.com/kith/internal/peerproc"
)

// etcdClients has a connection to each member of either system that speaks etcd's API.
type etcdClients struct {
	// endpoints are those on TCP.
	endpoints []string
	conns     []*grpc.ClientConn
	kv        []pb.KVClient
}

// etcdSpeaker is a cluster whose layout has etcdAPI set.
type etcdSpeaker interface {
	cluster
	clients() *etcdClients
	// restart kills all members, and starts them again.
	restart() error
}

func (e *etcdClients) clients() *etcdClients { return e }

func (e *etcdClients) add(conn *grpc.ClientConn) {
	e.conns, e.kv = append(e.conns, conn), append(e.kv, pb.NewKVClient(conn))
}

// addOnTCP picks a port on the loopback interface of the next member's host, and connects there.
func (e *etcdClients) addOnTCP(where layout) (endpoint string, err error) {
	port, err := peerproc.FreePort()
	if err != nil {
		return "", err
	}
	endpoint = fmt.Sprint("127.0.0.1:", port)
	connect := new(net.Dialer).DialContext
	if where.hosts != nil {
		connect = where.hosts[len(e.conns)].DialContext
	}
	// It tries again so often that the time of a restart is the member's alone.
	const retry = 20 * time.Millisecond
	conn, err := dialTarget("passthrough:"+endpoint,
		grpc.WithContextDialer(func(ctx context.Context, address string) (net.Conn, error) { return connect(ctx, "tcp", address) }),
		grpc.WithConnectParams(grpc.ConnectParams{Backoff: backoff.Config{BaseDelay: retry, MaxDelay: retry, Multiplier: 1}, MinConnectTimeout: time.Minute}))
	if err != nil {
		return "", err
	}
	e.add(conn)
	e.endpoints = append(e.endpoints, endpoint)
	return endpoint, nil
}

func (e *etcdClients) close() {
	for _, conn := range e.conns {
		_ = conn.Close()
	}
}

func (e *etcdClients) awaitWrites(ctx context.Context) error {
	return peerproc.Await(ctx, func() (err error) {
		for member := range e.kv {
			err = errors.Join(err, e.put(ctx, member, "ready", nil))
		}
		return err
	})
}

// victim is etcd's leader, or Kith's sequencer.
func (e *etcdClients) victim(ctx context.Context) (leader int, err error) {
	err = peerproc.Await(ctx, func() error {
		for member, conn := range e.conns {
			status, err := pb.NewMaintenanceClient(conn).Status(ctx, &pb.StatusRequest{})
			if err == nil && status.Leader == status.Header.MemberId {
				leader = member
				return nil
			}
		}
		return errors.New("there is no leader")
	})
	return leader, err
}

func (e *etcdClients) put(ctx context.Context, member int, key string, value []byte) error {
	_, err := e.kv[member].Put(ctx, &pb.PutRequest{Key: []byte(key), Value: value})
	return err
}

func (e *etcdClients) get(ctx context.Context, member int, key string) ([]byte, error) {
	res, err := e.kv[member].Range(ctx, &pb.RangeRequest{Key: []byte(key)})
	if err != nil {
		return nil, err
	}
	if len(res.Kvs) == 0 {
		return nil, fmt.Errorf("there is no key %q", key)
	}
	return res.Kvs[0].Value, nil
}

// increment is the quickest compare-and-swap loop: a lost swap brings the new value.
func (e *etcdClients) increment(ctx context.Context, member int, key string) error {
	read := &pb.RangeRequest{Key: []byte(key)}
	current, err := e.kv[member].Range(ctx, read)
	for err == nil {
		var count int
		var revision int64
		if len(current.Kvs) > 0 {
			count, _ = strconv.Atoi(string(current.Kvs[0].Value))
			revision = current.Kvs[0].ModRevision
		}
		var res *pb.TxnResponse
		res, err = e.kv[member].Txn(ctx, &pb.TxnRequest{
			Compare: []*pb.Compare{{Key: read.Key, Target: pb.Compare_MOD, TargetUnion: &pb.Compare_ModRevision{ModRevision: revision}}},
			Success: []*pb.RequestOp{{Request: &pb.RequestOp_RequestPut{RequestPut: &pb.PutRequest{Key: read.Key, Value: []byte(strconv.Itoa(count + 1))}}}},
			Failure: []*pb.RequestOp{{Request: &pb.RequestOp_RequestRange{RequestRange: read}}},
		})
		if err != nil || res.Succeeded {
			break
		}
		current = res.Responses[0].GetResponseRange()
	}
	return err
}
