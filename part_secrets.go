package kith

import (
	"context"

	"example.com/kith/internal/child"
)

// withholdSecrets comes before any part that runs commands, so it does at a reload too.
func (n *Node) withholdSecrets(context.Context) error {
	withhold := func(cfg Config) error {
		child.Withhold(cfg.Token, cfg.HTTPPassword)
		for _, connector := range cfg.Plugins.Connectors {
			child.Withhold(connector.Secrets()...)
		}
		return nil
	}
	return n.reloadable(withhold, "plugins")
}
