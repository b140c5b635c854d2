package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"

	"example.com/kith/internal/peerproc"
)

// bareCluster is three bare servers, which take only puts and gets.
type bareCluster struct {
	kithCluster // for its calls
	servers     []*exec.Cmd
}

func (*bareCluster) name() string { return bareName }

func (c *bareCluster) start(ctx context.Context, dir string) error {
	for i := range clusterSize {
		cmd := peerproc.Command(context.Background(), "/proc/self/exe", dir, fmt.Sprint(i))
		cmd.Env, cmd.Stderr = append(cmd.Env, roleVariable+"="+bareRole), os.Stderr
		if err := cmd.Start(); err != nil {
			return err
		}
		c.servers = append(c.servers, cmd)
		conn, err := dial(bareFile(dir, i, "sock"))
		if err != nil {
			return err
		}
		c.conns = append(c.conns, conn)
	}
	return peerproc.Await(ctx, func() (err error) {
		for member := range clusterSize {
			err = errors.Join(err, c.put(ctx, member, key(0), value))
		}
		return err
	})
}

func bareFile(dir string, member int, kind string) string {
	return filepath.Join(dir, fmt.Sprintf("b%d.%s", member, kind))
}

func (c *bareCluster) stop() {
	c.kithCluster.stop()
	for _, cmd := range c.servers {
		_ = errors.Join(cmd.Process.Kill(), cmd.Wait())
	}
}

func (c *bareCluster) pid(member int) int { return c.servers[member].Process.Pid }
