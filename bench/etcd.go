package main

import (
	"context"
	"errors"
	"fmt"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"google.golang.org/grpc"

	"example.com/kith/internal/peerproc"
)

// etcdCluster runs etcd with no setting but its addresses.
type etcdCluster struct {
	members []*exec.Cmd
	conns   []*grpc.ClientConn
	kv      []pb.KVClient
}

func (*etcdCluster) name() string { return etcdName }

func (e *etcdCluster) start(ctx context.Context, dir string) error {
	urls, err := freeURLs(ctx)
	if err != nil {
		return err
	}
	var all []string
	for i, url := range urls {
		all = append(all, fmt.Sprintf("m%d=%s", i, url))
	}
	for i, url := range urls {
		if err := e.launch(dir, fmt.Sprint("m", i), url, strings.Join(all, ",")); err != nil {
			return err
		}
	}
	return peerproc.Await(ctx, func() (err error) {
		for member := range clusterSize {
			err = errors.Join(err, e.put(ctx, member, "ready", nil))
		}
		return err
	})
}

func freeURLs(ctx context.Context) (urls []string, err error) {
	for range clusterSize {
		listener, err := new(net.ListenConfig).Listen(ctx, "tcp", "127.0.0.1:0")
		if err != nil {
			return nil, err
		}
		defer listener.Close() // all are held until the end, so that they differ
		urls = append(urls, "http://"+listener.Addr().String())
	}
	return urls, nil
}

func (e *etcdCluster) launch(dir, name, url, all string) error {
	log, err := os.Create(filepath.Join(dir, name+".log"))
	if err != nil {
		return err
	}
	defer log.Close()
	socket := filepath.Join(dir, name+".sock")
	cmd := peerproc.Command(context.Background(), "/proc/self/exe", "--name", name, "--data-dir", filepath.Join(dir, name),
		"--listen-client-urls", "unix://"+socket, "--advertise-client-urls", "unix://"+socket,
		"--listen-peer-urls", url, "--initial-advertise-peer-urls", url, "--initial-cluster", all)
	cmd.Env, cmd.Stderr = append(cmd.Env, roleVariable+"="+etcdRole), log
	if err := cmd.Start(); err != nil {
		return err
	}
	e.members = append(e.members, cmd)
	conn, err := dial(socket)
	if err != nil {
		return err
	}
	e.conns, e.kv = append(e.conns, conn), append(e.kv, pb.NewKVClient(conn))
	return nil
}

func (e *etcdCluster) stop() {
	for _, conn := range e.conns {
		_ = conn.Close()
	}
	for _, cmd := range e.members {
		_ = cmd.Process.Kill() // one may have been killed already
		_ = cmd.Wait()
	}
}

func (e *etcdCluster) pid(member int) int { return e.members[member].Process.Pid }

// victim is the leader.
func (e *etcdCluster) victim(ctx context.Context) (leader int, err error) {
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

func (e *etcdCluster) put(ctx context.Context, member int, key string, value []byte) error {
	_, err := e.kv[member].Put(ctx, &pb.PutRequest{Key: []byte(key), Value: value})
	return err
}

func (e *etcdCluster) get(ctx context.Context, member int, key string) ([]byte, error) {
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
func (e *etcdCluster) increment(ctx context.Context, member int, key string) error {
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
