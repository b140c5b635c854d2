package main

import (
	"context"
	"encoding/json"
	"fmt"
	"os"
	"slices"
	"syscall"
	"time"

	"example.com/kith/internal/netlab"
	"example.com/kith/internal/peerproc"
)

// wideArea runs wideAreaInside in new user and network namespaces, which need no root.
func (b *bench) wideArea(ctx context.Context) error {
	cmd := peerproc.Command(ctx, "/proc/self/exe", slices.Concat(os.Args[1:], []string{"-peer", b.binary, "-etcd", b.etcd, "-dir", b.dir})...)
	cmd.Env, cmd.Stderr = append(cmd.Env, roleVariable+"="+wideAreaRole), os.Stderr
	cmd.Cancel, cmd.WaitDelay = func() error { return cmd.Process.Signal(syscall.SIGTERM) }, 5*time.Second
	cmd.SysProcAttr.Cloneflags = syscall.CLONE_NEWUSER | syscall.CLONE_NEWNET
	cmd.SysProcAttr.UidMappings = []syscall.SysProcIDMap{{HostID: os.Getuid(), Size: 1}}
	cmd.SysProcAttr.GidMappings = []syscall.SysProcIDMap{{HostID: os.Getgid(), Size: 1}}
	out, err := cmd.Output()
	if err != nil {
		return err
	}
	var measured results
	err = json.Unmarshal(out, &measured)
	b.results = append(b.results, measured...)
	return err
}

// wideAreaInside measures the chosen rows, each run on a new network and cluster.
func (b *bench) wideAreaInside(ctx context.Context) error {
	for _, name := range b.rows {
		i := slices.IndexFunc(rows, func(r row) bool { return r.name == name })
		if i < 0 {
			return fmt.Errorf("there is no row %q; -help lists them", name)
		}
		for range b.runs {
			for _, system := range append(rows[i].systems, baselineName) {
				if !slices.Contains(b.systems, system) {
					continue
				}
				if err := b.runRow(ctx, rows[i], system); err != nil {
					return fmt.Errorf("%s: %s: %w", name, system, err)
				}
			}
		}
	}
	return json.NewEncoder(os.Stdout).Encode(b.results)
}

func (b *bench) runRow(ctx context.Context, r row, system string) error {
	var network netlab.Network
	defer network.Close()
	where, err := r.shape.build(&network)
	if err != nil {
		return err
	}
	return b.withCluster(ctx, system, where, func(ctx context.Context, c cluster) error {
		ctx, cancel := context.WithTimeout(ctx, 10*b.duration+3*time.Minute)
		defer cancel()
		return r.run(&lab{cluster: c, hosts: where.hosts, shape: r.shape, duration: b.duration, results: &b.results}, ctx)
	})
}

// lab is one system on a wide-area network. Clients reach their member over a Unix
// socket, so they are at its site.
type lab struct {
	cluster
	hosts    []*netlab.Host
	shape    shape
	duration time.Duration
	results  *results
}

// kith is for the rows that run no other system.
func (l *lab) kith() *kithCluster { return l.cluster.(*kithCluster) }

// record adds a figure, whose target may be nil.
func (l *lab) record(work, unit string, value float64, t *target) {
	l.results.addWithTarget(l.name(), l.shape.name+": "+work, unit, value, t)
}

// inRoundTrips counts milliseconds in round trips between the first two sites.
func (l *lab) inRoundTrips(millis float64) float64 { return millis / float64(l.shape.millis[0][1]) }

// drive warms a load up, and runs it.
func (l *lab) drive(ctx context.Context, clients int, do request) (load, error) {
	if _, err := drive(ctx, clients, 2*warmUp, do); err != nil {
		return load{}, err
	}
	return drive(ctx, clients, l.duration, do)
}
