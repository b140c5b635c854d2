package cluster

import (
	"context"
	"fmt"
	"path/filepath"
	"strings"

	"example.com/kith/internal/peerproc"
)

// launchKith follows the recipe in docs/reference/etcd.md.
func (c *Cluster) launchKith(ctx context.Context, config Config) error {
	var names []string
	if _, err := c.Peer(ctx, "init"); err != nil {
		return err
	}
	for member, endpoint := range c.Endpoints {
		name := fmt.Sprint("m", member)
		names = append(names, name)
		flags := []string{"--etcd", endpoint}
		if config.ProgressInterval > 0 {
			flags = append(flags, "--etcd-progress-interval", config.ProgressInterval.String())
		}
		if member > 0 {
			token, err := c.Peer(ctx, "invite")
			if err != nil {
				return err
			}
			flags = append(flags, "--token", token)
		}
		p, err := peerproc.New("peer", name, filepath.Join(config.Dir, name))
		if err != nil {
			return err
		}
		c.kills = append(c.kills, p.Kill)
		if err := p.Start(ctx, flags...); err != nil {
			return err
		}
	}
	replicas := strings.Join(names[:min(3, len(names))], ",")
	return peerproc.Await(ctx, func() error { // until the founder knows all by name
		_, err := c.Peer(ctx, "group", "create", "etcd", "--consistency", "ordered", "--members", replicas)
		return err
	})
}

// Peer runs a command at the first of Kith's members, and returns what it printed.
func (c *Cluster) Peer(ctx context.Context, args ...string) (string, error) {
	var stderr strings.Builder
	cmd := peerproc.Command(ctx, "peer", append(args, "--data-dir", filepath.Join(c.dir, "m0"), "--timeout", "2m")...)
	cmd.Stderr = &stderr
	out, err := cmd.Output()
	if err != nil {
		return "", fmt.Errorf("peer %s: %w: %s", args[0], err, &stderr)
	}
	return strings.TrimSpace(string(out)), nil
}
