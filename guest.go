package kith

import (
	"context"
	"fmt"
	"path/filepath"

	"github.com/libp2p/go-libp2p/core/peer"

	"example.com/kith/api"
	"example.com/kith/discovery"
	"example.com/kith/internal/access"
	"example.com/kith/internal/ledger"
	"example.com/kith/internal/store"
	"example.com/kith/overlay/admission/trust"
	"example.com/kith/overlay/guest"
	"example.com/kith/replication"
	"example.com/kith/server"
)

// guestParts are parts for a guest, which stores nothing and serves nobody but its own callers.
var guestParts = []func(*Node, context.Context) error{
	(*Node).checkGuestSettings,
	(*Node).withholdSecrets,
	(*Node).watchDescriptors,
	(*Node).lockGuestDir,
	(*Node).saveProfile,
	(*Node).openGuestNetwork,
	(*Node).startGuestServices,
	(*Node).startForwards,
	(*Node).startAPI,
	(*Node).startProxy,
	(*Node).joinAsGuest,
}

// checkGuestSettings refuses those that only a member could obey.
func (n *Node) checkGuestSettings(context.Context) error {
	c := n.cfg
	for _, setting := range []struct {
		key string
		set bool
	}{
		{"http", c.HTTP != ""}, {"dns", c.DNS != ""}, {"api", c.API != ""}, {"etcd", c.Etcd != ""}, {"tasks", len(c.Tasks) > 0},
		{"plugins", len(c.Plugins.Probes)+len(c.Plugins.Connectors)+len(c.Plugins.Handlers)+len(c.Plugins.Responders) > 0},
	} {
		if setting.set {
			return api.Errorf(api.ErrInvalid, "this peer is a guest, and only a member can have the setting %q; leave it out", setting.key)
		}
	}
	return nil
}

func (n *Node) lockGuestDir(ctx context.Context) error {
	if err := prepareDataDir(ctx, n.cfg.DataDir); err != nil {
		return err
	}
	unlock, err := store.LockFile(filepath.Join(n.cfg.DataDir, "lock"))
	if err != nil {
		return fmt.Errorf("cannot use %s: %w", n.cfg.DataDir, err)
	}
	n.onClose(unlock)
	return nil
}

func (n *Node) openGuestNetwork(context.Context) error {
	cfg, err := n.overlayConfig()
	if err != nil {
		return err
	}
	if n.guest, err = guest.Open(guest.NetworkConfig{Config: cfg, Name: n.cfg.Name, Ended: n.markDone}); err != nil {
		return err
	}
	n.onClose(n.guest.Close)
	n.checkMembership = n.guest.CheckMembership
	return nil
}

func (n *Node) startGuestServices(context.Context) error {
	own, err := discovery.StartGuest(discovery.GuestConfig{ID: n.guest.ID(), Name: n.cfg.Name, Dir: n.cfg.DataDir, Members: n.guest, Logger: n.cfg.Logger})
	if err != nil {
		return err
	}
	n.onClose(own.Close)
	n.guest.ServeServices(own.Serve)
	n.useDialer(server.GuestDialer(n.guest.Members, own), own, discovery.Caller{Role: string(access.Guest), ID: n.guest.ID().String(), Name: n.cfg.Name})
	n.serve(server.Guest(n.guest, n.cfg.Name, n.leaveAsGuest, own, n.dialer))
	return n.reloadable(func(cfg Config) error { return own.Publish("configuration", cfg.resourceSpecs()) }, "resources")
}

func (n *Node) joinAsGuest(ctx context.Context) error {
	if err := n.guest.Join(ctx); err != nil {
		return err
	}
	n.cfg.Logger.Info("peer is running", "name", n.cfg.Name, "id", n.guest.ID(), "role", "guest", "data_dir", n.cfg.DataDir)
	return nil
}

func (n *Node) leaveAsGuest(ctx context.Context, force bool) (recorded bool, err error) {
	n.leaving.Store(true)
	if recorded, err = n.guest.Leave(ctx, force); err != nil {
		n.leaving.Store(false)
		return false, err
	}
	n.cfg.Logger.Info("left the network")
	n.markDone()
	return recorded, nil
}

// hostGuests is a member's part. Guests are admitted once there is an API, by admitGuests.
func (n *Node) hostGuests(context.Context) error {
	n.guests = guest.NewHost(guest.HostConfig{
		Network: n.network, Ledger: n.replication, Dir: n.cfg.DataDir, Name: n.cfg.Name, Logger: n.cfg.Logger,
		Services: func(caller *access.Caller, open guest.Opener) guest.Holder { return n.directory.ForGuest(caller, open) },
	})
	n.onClose(n.guests.Close)
	n.serve(server.Roles(n.network, n.monitor, n.guests))
	return nil
}

// reseedGuests takes the guests' grants away where the main group starts anew without its
// quorum, since a backup or a survivor may have some that were withdrawn.
func reseedGuests(seeds *replication.Seeds) error {
	return seeds.EditStaleLedger(ledger.GuestsPrefix, trust.WithoutGrants)
}

// guestNames is for those that dial services, which all start after hostGuests.
func (n *Node) guestNames(ctx context.Context) (map[peer.ID]string, error) {
	guests, err := n.guests.Guests(ctx)
	names := make(map[peer.ID]string, len(guests))
	for _, g := range guests {
		names[peer.ID(g.Id)] = g.Name
	}
	return names, err
}

func (n *Node) admitGuests(context.Context) error {
	n.guests.Serve(n.api.HandlerFor)
	return nil
}
