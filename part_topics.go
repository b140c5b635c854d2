package kith

import (
	"context"
	"slices"
	"time"

	"example.com/kith/internal/settings"
	"example.com/kith/replication/topics"
	"example.com/kith/replication/topics/multicast"
	"example.com/kith/server"
)

// TopicsConfig tunes ordered topics. Every field is optional.
type TopicsConfig struct {
	// Tree is how the peer joins multicast trees: nearest (the default) or pruned.
	Tree string `yaml:"tree"`
	// Retention is how long a message is kept for subscribers that resume. It
	// should be the same on every peer. The default is 24 hours.
	Retention time.Duration `yaml:"retention"`
}

func (c Config) checkTopics() error {
	switch t := c.Topics; {
	case t.Tree != "" && !slices.Contains(multicast.Heuristics(), multicast.Heuristic(t.Tree)):
		return settings.Bad("topics.tree", "%q is not a heuristic; choose from %v", t.Tree, multicast.Heuristics())
	case t.Retention != 0 && t.Retention < time.Second:
		return settings.Bad("topics.retention", "%v is too short; give 1s or more", t.Retention)
	}
	return nil
}

func (n *Node) startTopics(context.Context) error {
	service := topics.Start(topics.Config{
		Network: n.network, Monitor: n.monitor, Groups: n.replication, Logger: n.cfg.Logger,
		Tree: multicast.Heuristic(n.cfg.Topics.Tree), Retention: n.cfg.Topics.Retention,
	})
	n.onClose(service.Close)
	n.serve(server.Topics(service))
	return nil
}
