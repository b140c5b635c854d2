package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"

	"example.com/kith/internal/peerproc"
)

func buildEtcd(ctx context.Context, binary string) error {
	cmd := exec.CommandContext(ctx, "go", "build", "-o", binary, "go.etcd.io/etcd/server/v3")
	cmd.Env, cmd.Stderr = append(os.Environ(), "CGO_ENABLED=0"), os.Stderr // as a release is built
	return cmd.Run()
}

// etcdCluster runs etcd with no setting but its addresses.
type etcdCluster struct {
	layout
	etcdClients
	binary, dir string
	flags       [][]string
	members     []*exec.Cmd
}

func (*etcdCluster) name() string { return etcdName }

func (e *etcdCluster) start(ctx context.Context, dir string) error {
	e.dir = dir
	urls, err := e.peerURLs()
	if err != nil {
		return err
	}
	var all []string
	for i, url := range urls {
		all = append(all, fmt.Sprintf("m%d=%s", i, url))
	}
	for i, url := range urls {
		name := fmt.Sprint("m", i)
		clientURL, err := e.connect(name)
		if err != nil {
			return err
		}
		e.flags = append(e.flags, []string{
			"--name", name, "--data-dir", filepath.Join(dir, name), "--listen-client-urls", clientURL, "--advertise-client-urls", clientURL,
			"--listen-peer-urls", url, "--initial-advertise-peer-urls", url, "--initial-cluster", strings.Join(all, ","),
		})
	}
	if err := e.restart(); err != nil {
		return err
	}
	if e.hosts != nil {
		if err := e.leadFrom(ctx, 0); err != nil {
			return err
		}
	}
	return e.awaitWrites(ctx)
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

// connect adds a client of the next member, on the kind of socket that Kith's has.
func (e *etcdCluster) connect(name string) (url string, err error) {
	if e.etcdAPI {
		endpoint, err := e.addOnTCP(e.layout)
		return "http://" + endpoint, err
	}
	socket := filepath.Join(e.dir, name+".sock")
	conn, err := dial(socket)
	if err != nil {
		return "", err
	}
	e.add(conn)
	return "unix://" + socket, nil
}

func (e *etcdCluster) restart() error {
	e.kill()
	for member := range e.processes {
		if err := e.launch(member); err != nil {
			return err
		}
	}
	return nil
}

func (e *etcdCluster) launch(member int) error {
	log, err := os.Create(filepath.Join(e.dir, fmt.Sprintf("m%d.log", member)))
	if err != nil {
		return err
	}
	defer log.Close()
	cmd := peerproc.Command(context.Background(), e.binary, e.flags[member]...)
	cmd.Stderr = log
	if err := e.at(member, cmd.Start); err != nil {
		return err
	}
	e.members = append(e.members, cmd)
	return nil
}

func (e *etcdCluster) kill() {
	for _, cmd := range e.members {
		_ = cmd.Process.Kill() // one may have been killed already
		_ = cmd.Wait()
	}
	e.members = nil
}

func (e *etcdCluster) stop() {
	e.close()
	e.kill()
}

func (e *etcdCluster) pid(member int) int { return e.members[member].Process.Pid }
