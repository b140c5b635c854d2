package kith

import (
	"context"

	"example.com/kith/server"
	"example.com/kith/server/tokens"
)

func (n *Node) startTokens(context.Context) error {
	now := n.platform.Clock.Now
	n.tokens = tokens.NewVerifier(tokens.VerifierConfig{Read: n.replication.ReadLedger, Disk: n.store, Now: now, Logger: n.cfg.Logger})
	n.onClose(n.tokens.Close)
	n.serve(server.Tokens(&tokens.Registry{Ledger: n.replication.Ledger(), IsAdmin: func() bool { return n.network.IsAdmin(n.network.ID()) }, Now: now}))
	return nil
}

// listenForTokens comes before the join, so that a bad address or certificate
// spends no invitation.
func (n *Node) listenForTokens(context.Context) (err error) {
	if n.cfg.API == "" {
		return nil
	}
	if n.tcpAPI, err = tokens.Listen(n.cfg.API, n.api, n.tokens); err != nil {
		return err
	}
	n.onClose(n.tcpAPI.Close)
	return n.reloadable(func(cfg Config) error { return n.tcpAPI.UseCertificate(cfg.APICert, cfg.APIKey) }, "api_cert", "api_key")
}

// serveTokens comes after the join, since the tokens are in the network's ledger.
func (n *Node) serveTokens(context.Context) error {
	if n.tcpAPI != nil {
		n.tcpAPI.Serve()
		n.cfg.Logger.Info("serving the API", "address", n.tcpAPI.Addr(), "pinned_key", n.tcpAPI.Pin())
	}
	return nil
}
