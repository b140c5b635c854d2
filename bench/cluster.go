package main

import (
	"context"
	"fmt"
	"os"
	"strconv"
	"strings"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials/insecure"

	"example.com/kith/internal/netlab"
)

const (
	kithName, etcdName, bareName = "kith", "etcd", "bare"
	baselineName                 = "baseline"
	clusterSize                  = 3
)

// layout says where a cluster's processes run.
type layout struct {
	// hosts has one for each process. Without any, all are on loopback.
	hosts []*netlab.Host
	// The first processes, as many as there are replicas, hold the data.
	processes, replicas int
	// etcdAPI has Kith serve etcd's API from an ordered group, and both systems do so on TCP.
	etcdAPI bool
}

var onLoopback = layout{processes: clusterSize, replicas: clusterSize}

func (l layout) size() int { return l.processes }

func (l layout) ip(member int) string {
	if l.hosts == nil {
		return "127.0.0.1"
	}
	return l.hosts[member].IP.String()
}

// at runs start so that the process that it starts is at a member's host.
func (l layout) at(member int, start func() error) error {
	if l.hosts == nil {
		return start()
	}
	return l.hosts[member].Do(start)
}

// cluster is the processes of one system. Each call goes to the given member.
type cluster interface {
	name() string
	start(ctx context.Context, dir string) error
	stop()
	size() int
	pid(member int) int
	// victim is the member whose failure hurts most.
	victim(ctx context.Context) (member int, err error)

	put(ctx context.Context, member int, key string, value []byte) error
	get(ctx context.Context, member int, key string) ([]byte, error)
	// increment adds one to a decimal counter.
	increment(ctx context.Context, member int, key string) error
}

// dial is how the clients of both systems connect: one gRPC connection to each
// member, over a Unix socket.
func dial(socket string) (*grpc.ClientConn, error) { return dialTarget("unix://" + socket) }

func dialTarget(target string, options ...grpc.DialOption) (*grpc.ClientConn, error) {
	return grpc.NewClient(target, append(options, grpc.WithTransportCredentials(insecure.NewCredentials()), grpc.WithDefaultCallOptions(grpc.WaitForReady(true)))...)
}

// cpuTime is what the members have used so far, in user and kernel mode.
func cpuTime(c cluster) (total time.Duration) {
	const tick = 10 * time.Millisecond
	for member := range c.size() {
		stat, _ := os.ReadFile(fmt.Sprintf("/proc/%d/stat", c.pid(member))) // a killed member counts as 0
		_, afterName, _ := strings.Cut(string(stat), ") ")
		if fields := strings.Fields(afterName); len(fields) > 12 {
			user, _ := strconv.Atoi(fields[11])
			kernel, _ := strconv.Atoi(fields[12])
			total += time.Duration(user+kernel) * tick
		}
	}
	return total
}

// memory returns the largest figure, in MiB, that a member has under a key of /proc/PID/status.
func memory(c cluster, key string) (most float64) {
	for member := range c.size() {
		status, _ := os.ReadFile(fmt.Sprintf("/proc/%d/status", c.pid(member)))
		if _, rest, found := strings.Cut(string(status), key+":"); found {
			kib, _ := strconv.ParseFloat(strings.Fields(rest)[0], 64)
			most = max(most, kib/1024)
		}
	}
	return most
}
