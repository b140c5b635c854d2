package cluster

import (
	"context"
	"fmt"
	"path/filepath"
	"strings"

	"example.com/kith/internal/peerproc"
)

// launchKith follows the recipe in docs/etcd.md.
func (c *Cluster) launchKith(ctx context.Context, config Config) error {
	var names []string
	founder := filepath.Join(config.Dir, "m0")
	if _, err := runPeer(ctx, founder, "init"); err != nil {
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
			token, err := runPeer(ctx, founder, "invite")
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
		_, err := runPeer(ctx, founder, "group", "create", "etcd", "--consistency", "ordered", "--members", replicas, "--timeout", "2m")
		return err
	})
}

func runPeer(ctx context.Context, dir string, args ...string) (string, error) {
	var stderr strings.Builder
	cmd := peerproc.Command(ctx, "peer", append(args, "--data-dir", dir)...)
	cmd.Stderr = &stderr
	out, err := cmd.Output()
	if err != nil {
		return "", fmt.Errorf("peer %s: %w: %s", args[0], err, &stderr)
	}
	return strings.TrimSpace(string(out)), nil
}
