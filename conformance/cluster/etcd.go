package cluster

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"strings"

	"example.com/kith/internal/peerproc"
)

func (c *Cluster) launchEtcd(_ context.Context, config Config) error {
	peers, err := freeAddresses(config.Members)
	if err != nil {
		return err
	}
	var all []string
	for member, address := range peers {
		all = append(all, fmt.Sprintf("m%d=http://%s", member, address))
	}
	for member, endpoint := range c.Endpoints {
		name, clientURL, peerURL := fmt.Sprint("m", member), "http://"+endpoint, "http://"+peers[member]
		args := []string{
			"--name", name, "--data-dir", filepath.Join(config.Dir, name), "--unsafe-no-fsync", "--log-level", "error",
			"--listen-client-urls", clientURL, "--advertise-client-urls", clientURL,
			"--listen-peer-urls", peerURL, "--initial-advertise-peer-urls", peerURL, "--initial-cluster", strings.Join(all, ","),
		}
		if config.ProgressInterval > 0 {
			args = append(args, "--watch-progress-notify-interval", config.ProgressInterval.String())
		}
		if err := c.spawnEtcd(filepath.Join(config.Dir, name+".log"), args); err != nil {
			return err
		}
	}
	return nil
}

func (c *Cluster) spawnEtcd(logPath string, args []string) error {
	log, err := os.Create(logPath)
	if err != nil {
		return err
	}
	defer log.Close()
	cmd := peerproc.Command(context.Background(), "etcd", args...)
	cmd.Stderr = log
	if err := cmd.Start(); err != nil {
		return err
	}
	c.kills = append(c.kills, func() {
		_ = cmd.Process.Kill() // it may have ended already
		_ = cmd.Wait()         // reports the signal
	})
	return nil
}
