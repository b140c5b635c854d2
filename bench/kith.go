package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"time"

	"google.golang.org/grpc"

	"example.com/kith/api"
	"example.com/kith/api/client"
	kithv1 "example.com/kith/api/kith/v1"
	"example.com/kith/internal/peerproc"
	"example.com/kith/internal/socket"
)

func buildPeer(ctx context.Context, binary string) error {
	cmd := exec.CommandContext(ctx, "go", "build", "-C", "..", "-tags=grpcnotrace", "-o", binary, "./cmd/peer")
	cmd.Env, cmd.Stderr = append(os.Environ(), "CGO_ENABLED=0"), os.Stderr // as a release is built
	return cmd.Run()
}

type kithCluster struct {
	layout
	system, binary string
	// flags, if set, has more for each member's `peer run`.
	flags map[int][]string
	peers []*peerproc.Peer
	conns []*grpc.ClientConn
}

func (k *kithCluster) name() string { return k.system }

func (k *kithCluster) start(ctx context.Context, dir string) error {
	for i := range k.processes {
		name := fmt.Sprint("p", i)
		p, err := peerproc.New(k.binary, name, filepath.Join(dir, name))
		if err != nil {
			return err
		}
		p.IP = k.ip(i)
		k.peers = append(k.peers, p)
		if err := k.join(ctx, i); err != nil {
			return err
		}
		conn, err := dial(socket.Path(p.Dir))
		if err != nil {
			return err
		}
		k.conns = append(k.conns, conn)
		if i == k.replicas-1 { // before any other peer could be given a replica
			if err := k.growMain(ctx); err != nil {
				return err
			}
		}
	}
	return k.awaitGroup(ctx, api.MainGroup)
}

func (k *kithCluster) growMain(ctx context.Context) error {
	if k.replicas != clusterSize {
		if _, err := k.peers[0].Client.SetGroup(ctx, api.MainGroup, client.GroupSettings{Replicas: &k.replicas}); err != nil {
			return err
		}
	}
	return k.awaitGroup(ctx, api.MainGroup)
}

func (k *kithCluster) join(ctx context.Context, member int) error {
	p := k.peers[member]
	if member == 0 {
		if out, err := peerproc.Command(ctx, k.binary, "init", "--data-dir", p.Dir).CombinedOutput(); err != nil {
			return fmt.Errorf("peer init: %w: %s", err, out)
		}
		return k.run(ctx, member)
	}
	token, err := k.peers[0].Client.Invite(ctx, client.Invitation{})
	if err != nil {
		return err
	}
	return k.run(ctx, member, "--token", token)
}

// run starts a member's process, and waits until it answers.
func (k *kithCluster) run(ctx context.Context, member int, flags ...string) error {
	if err := k.launch(member, flags...); err != nil {
		return err
	}
	return k.peers[member].AwaitReady(ctx)
}

func (k *kithCluster) launch(member int, flags ...string) error {
	return k.at(member, func() error { return k.peers[member].Launch(append(flags, k.flags[member]...)...) })
}

func (k *kithCluster) awaitGroup(ctx context.Context, name string) error {
	return peerproc.Await(ctx, func() error {
		for _, p := range k.peers {
			if group, err := p.Client.Group(ctx, name); err != nil || !group.Available || len(group.Members) < k.replicas {
				return errors.Join(fmt.Errorf("the group %s is not whole at %s", name, p.Name), err)
			}
		}
		return nil
	})
}

func (k *kithCluster) stop() {
	for _, conn := range k.conns {
		_ = conn.Close()
	}
	for _, p := range k.peers {
		p.Kill()
	}
}

func (k *kithCluster) pid(member int) int { return k.peers[member].PID() }

// victim is the founder, though all replicas are alike.
func (*kithCluster) victim(context.Context) (int, error) { return 0, nil }

func (k *kithCluster) invoke(ctx context.Context, member int, method string, req, res any) error {
	return k.conns[member].Invoke(ctx, "/kith.v1."+method, req, res)
}

func (k *kithCluster) put(ctx context.Context, member int, key string, value []byte) error {
	return k.invoke(ctx, member, "ObjectService/Put", &kithv1.PutRequest{Name: key, Value: value}, &kithv1.PutResponse{})
}

func (k *kithCluster) get(ctx context.Context, member int, key string) ([]byte, error) {
	res := &kithv1.GetResponse{}
	err := k.invoke(ctx, member, "ObjectService/Get", &kithv1.GetRequest{Name: key}, res)
	return res.Value, err
}

func (k *kithCluster) increment(ctx context.Context, member int, key string) error {
	return k.add(ctx, member, key, 0)
}

func (k *kithCluster) add(ctx context.Context, member int, key string, threads uint32) error {
	req := &kithv1.CallRequest{Name: key, Op: "counter.add", Args: []byte("1"), Threads: threads}
	return k.invoke(ctx, member, "ObjectService/Call", req, &kithv1.CallResponse{})
}

// batch makes one request for each key, in one call.
func (k *kithCluster) batch(ctx context.Context, member int, keys []string, item func(key string) *kithv1.BatchItem) error {
	req, res := &kithv1.BatchRequest{}, &kithv1.BatchResponse{}
	for _, key := range keys {
		req.Items = append(req.Items, item(key))
	}
	if err := k.invoke(ctx, member, "BatchService/Batch", req, res); err != nil {
		return err
	}
	for _, result := range res.Results {
		if result.Code != 0 {
			return errors.New(result.Error)
		}
	}
	return nil
}

func putItem(key string) *kithv1.BatchItem {
	return &kithv1.BatchItem{Request: &kithv1.BatchItem_Put{Put: &kithv1.PutRequest{Name: key, Value: value}}}
}

func getItem(key string) *kithv1.BatchItem {
	return &kithv1.BatchItem{Request: &kithv1.BatchItem_Get{Get: &kithv1.GetRequest{Name: key}}}
}

func (k *kithCluster) canProfile() bool { return k.peers[0].Running() }

// profile saves the first peer's CPU profile of the coming seconds.
func (k *kithCluster) profile(ctx context.Context, d time.Duration, path string) error {
	transport := &http.Transport{DialContext: func(ctx context.Context, _, _ string) (net.Conn, error) { return socket.Dial(ctx, k.peers[0].Dir) }}
	defer transport.CloseIdleConnections()
	req, err := http.NewRequestWithContext(ctx, http.MethodGet, fmt.Sprintf("http://peer/debug/pprof/profile?seconds=%.0f", d.Seconds()), nil)
	if err != nil {
		return err
	}
	res, err := transport.RoundTrip(req)
	if err != nil {
		return err
	}
	defer res.Body.Close()
	raw, err := io.ReadAll(res.Body)
	if err != nil {
		return err
	}
	return os.WriteFile(path, raw, 0o600)
}
