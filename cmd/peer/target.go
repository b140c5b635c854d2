package main

import (
	"net"
	"os"
	"strings"

	"example.com/kith/api"
	"example.com/kith/api/client"
	"example.com/kith/overlay/admission/trust"
)

// client returns a client of the member that PEER_API names, or else of the peer in
// the data directory.
func (c *caller) client() (*client.Client, error) {
	address, token := strings.TrimSpace(os.Getenv("PEER_API")), os.Getenv("PEER_API_TOKEN")
	if address != "" && token != "" {
		if trust.LooksLikeToken(token) {
			return nil, api.Errorf(api.ErrDenied, "PEER_API_TOKEN holds an invitation, which is for `peer run --token`; set it to a token from `peer token create`")
		}
		return client.NewRemote(address, token)
	}
	// The variable is also the setting of `peer run`, so a peer's container has it without a token.
	if address != "" && !isWildcard(address) && !c.flags.running.Flags().Changed("data-dir") {
		return nil, api.Errorf(api.ErrDenied, "PEER_API is set, but PEER_API_TOKEN is not; set it to a token from `peer token create`, or name a local peer with --data-dir")
	}
	cfg, err := c.flags.config()
	if err != nil {
		return nil, err
	}
	return client.New(cfg.DataDir), nil
}

// isWildcard reports whether HOST:PORT can only be meant for listening.
func isWildcard(address string) bool {
	host, _, err := net.SplitHostPort(address)
	return err == nil && (host == "" || net.ParseIP(host).IsUnspecified())
}
