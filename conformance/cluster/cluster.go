// Package cluster runs the programs peer and etcd, from the PATH, as clusters on
// loopback that serve the etcd API.
package cluster

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"time"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	clientv3 "go.etcd.io/etcd/client/v3"
	"go.uber.org/zap"

	"example.com/kith/internal/peerproc"
)

// Config describes a cluster.
type Config struct {
	// Dir gets the members' data and logs.
	Dir string
	// Members is their number. Of Kith's, those after the third have no replica.
	Members int
	// ProgressInterval is the time between progress notices, unless it is 0.
	ProgressInterval time.Duration
}

// Cluster is a set of running members.
type Cluster struct {
	// Endpoints has each member's HOST:PORT.
	Endpoints []string

	dir   string
	kills []func()
}

// SubjectIsEtcd reports whether KITH_SUBJECT asks to test etcd itself, which shows
// that the tests demand nothing that etcd does not do.
func SubjectIsEtcd() bool { return os.Getenv("KITH_SUBJECT") == "etcd" }

// StartSubject starts the system under test.
func StartSubject(ctx context.Context, config Config) (*Cluster, error) {
	if SubjectIsEtcd() {
		return StartEtcd(ctx, config)
	}
	return start(ctx, config, (*Cluster).launchKith)
}

// StartEtcd starts etcd.
func StartEtcd(ctx context.Context, config Config) (*Cluster, error) {
	return start(ctx, config, (*Cluster).launchEtcd)
}

func start(ctx context.Context, config Config, launch func(*Cluster, context.Context, Config) error) (*Cluster, error) {
	ctx, cancel := context.WithTimeout(ctx, 3*time.Minute)
	defer cancel()
	endpoints, err := freeAddresses(config.Members)
	if err != nil {
		return nil, err
	}
	c := &Cluster{Endpoints: endpoints, dir: config.Dir}
	if err = launch(c, ctx, config); err == nil {
		err = c.awaitReads(ctx)
	}
	if err != nil {
		c.Stop()
		return nil, fmt.Errorf("%w\n%s", err, c.Logs())
	}
	return c, nil
}

func freeAddresses(count int) (addresses []string, err error) {
	for range count {
		port, err := peerproc.FreePort()
		if err != nil {
			return nil, err
		}
		addresses = append(addresses, fmt.Sprint("127.0.0.1:", port))
	}
	return addresses, nil
}

// awaitReads writes nothing, so that every cluster starts at the same revision.
func (c *Cluster) awaitReads(ctx context.Context) error {
	for member := range c.Endpoints {
		err := peerproc.Await(ctx, func() error {
			// A new client for each try, since one that was refused backs off for a second.
			client, err := c.Dial(member)
			if err != nil {
				return err
			}
			_, err = pb.NewKVClient(client.ActiveConnection()).Range(ctx, &pb.RangeRequest{Key: []byte("any")})
			return errors.Join(err, client.Close())
		})
		if err != nil {
			return err
		}
	}
	return nil
}

// Dial returns a client of one member.
func (c *Cluster) Dial(member int) (*clientv3.Client, error) {
	return clientv3.New(clientv3.Config{Endpoints: c.Endpoints[member : member+1], Logger: zap.NewNop()})
}

// Stop kills the members.
func (c *Cluster) Stop() {
	for _, kill := range c.kills {
		kill()
	}
}

// Logs returns the end of what each member has printed.
func (c *Cluster) Logs() string {
	const tail = 4 << 10
	var all strings.Builder
	paths, _ := filepath.Glob(filepath.Join(c.dir, "*.log")) // the pattern is valid
	for _, path := range paths {
		text, _ := os.ReadFile(path) // a log that is gone shows as empty
		fmt.Fprintf(&all, "%s:\n%s\n", filepath.Base(path), text[max(0, len(text)-tail):])
	}
	return all.String()
}
