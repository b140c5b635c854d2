package main

import (
	"context"
	"errors"
	"fmt"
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
	layout
	members []*exec.Cmd
	conns   []*grpc.ClientConn
	kv      []pb.KVClient
}

func (*etcdCluster) name() string { return etcdName }

func (e *etcdCluster) start(ctx context.Context, dir string) error {
	urls, err := e.peerURLs()
	if err != nil {
		return err
	}
	var all []string
	for i, url := range urls {
		all = append(all, fmt.Sprintf("m%d=%s", i, url))
	}
	for i, url := range urls {
		if err := e.launch(dir, i, url, strings.Join(all, ",")); err != nil {
			return err
		}
	}
	if e.hosts != nil {
		if err := e.leadFrom(ctx, 0); err != nil {
			return err
		}
	}
	return peerproc.Await(ctx, func() (err error) {
		for member := range e.processes {
			err = errors.Join(err, e.put(ctx, member, "ready", nil))
		}
		return err
	})
}

func (e *etcdCluster) peerURLs() (urls []string, err error) {
	for member := range e.processes {
		port, err := peerproc.FreePort()
		if err != nil {
			return nil, err
		}
		urls = append(urls, fmt.Sprintf("http://%s:%d", e.ip(member), port))
	}
	return urls, nil
}

// leadFrom moves the leadership to a member.
func (e *etcdCluster) leadFrom(ctx context.Context, member int) error {
	return peerproc.Await(ctx, func() error {
		leader, err := e.victim(ctx)
		if err != nil || leader == member {
			return err
		}
		status, err := pb.NewMaintenanceClient(e.conns[member]).Status(ctx, &pb.StatusRequest{})
		if err != nil {
			return err
		}
		_, err = pb.NewMaintenanceClient(e.conns[leader]).MoveLeader(ctx, &pb.MoveLeaderRequest{TargetID: status.Header.MemberId})
		return errors.Join(fmt.Errorf("member %d leads", leader), err)
	})
}

func (e *etcdCluster) launch(dir string, member int, url, all string) error {
	name := fmt.Sprint("m", member)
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
	if err := e.at(member, cmd.Start); err != nil {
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
