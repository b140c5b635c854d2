package replication

import (
	"bytes"
	"context"
	"errors"
	"path/filepath"
	"slices"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"

	"example.com/kith/api"
	"example.com/kith/internal/run"
	"example.com/kith/internal/store"
	"example.com/kith/monitor"
	"example.com/kith/overlay"
	"example.com/kith/replication/fragments"
	"example.com/kith/replication/fragments/fragmentpb"
	"example.com/kith/replication/objects"
)

// keeping is the fragments.Cluster of a real peer.
type keeping struct {
	s   *Service
	rpc *overlay.Service
}

// holderLostAfter is how long a holder may be dead before others stand in. It
// is longer than a restart, which would otherwise copy everything that it holds.
const holderLostAfter = 30 * time.Second

// FragmentDir is where in a data directory the fragments of large objects lie.
const FragmentDir = "fragments"

// keepFragments opens the fragments, which lie beside the store.
func (s *Service) keepFragments() (err error) {
	k := &keeping{s: s}
	dir := filepath.Join(filepath.Dir(s.Store.Dir()), FragmentDir)
	if s.fragments, err = fragments.Open(dir, string(s.self), k, s.Logger); err != nil {
		return err
	}
	registered := make(chan struct{})
	k.rpc = s.Network.Service("fragments", fragments.MaxMessage, func(ctx context.Context, _ peer.ID, req []byte) ([]byte, error) {
		<-registered
		return s.fragments.Handle(ctx, req)
	})
	close(registered)
	s.start(s.fragments.Run)
	return nil
}

func (k *keeping) Call(ctx context.Context, to string, req []byte) ([]byte, error) {
	return k.rpc.Call(ctx, peer.ID(to), req)
}

func (k *keeping) Health(id string) fragments.Health {
	switch m, known := k.s.Monitor.Member(peer.ID(id)); {
	case k.s.alive(peer.ID(id)):
		return fragments.Up
	case !known, m.State == monitor.Left, m.State == monitor.Dead && time.Since(m.Since) > holderLostAfter:
		return fragments.Lost
	}
	return fragments.Down
}

func (k *keeping) Layout(ctx context.Context, group string) (fragments.Layout, error) {
	route, _, err := k.s.confirm(ctx, group)
	for errors.Is(err, api.ErrUnavailable) && run.Sleep(ctx, retryEvery) {
		route, _, err = k.s.confirm(ctx, group)
	}
	if errors.Is(err, api.ErrNotFound) {
		// A restored main group may merely not know of it.
		if registration, _ := k.s.registration(ctx, group); !registration.GetDeleted() {
			err = k.s.errNoQuorum(group)
		}
	}
	return layoutOf(route.config), err
}

func peerNames(ids []peer.ID) (names []string) {
	for _, id := range ids {
		names = append(names, string(id))
	}
	return names
}

// Standings reads an upload's record before its object. The record goes when the
// manifest comes, and never returns, so the two reads need not be one snapshot.
func (k *keeping) Standings(ctx context.Context, group string, uploads []*fragmentpb.Upload) ([]fragments.Standing, error) {
	standings, errs := make([]fragments.Standing, len(uploads)), make([]error, len(uploads))
	read := k.s.client.Reader(ctx)
	router{k.s}.Parallel(len(uploads), func(i int) {
		entry, err := read(group, uploadKey(uploads[i]))
		if err == nil && entry.Version == 0 {
			standings[i] = fragments.Unnamed
			if entry, err = read(group, objects.UserPrefix+uploads[i].Name); bytes.Equal(entry.GetManifest().GetUpload(), uploads[i].Id) {
				standings[i] = fragments.Named
			}
		}
		errs[i] = err
	})
	return standings, errors.Join(errs...)
}

func fragmentsAnnouncement(group string) string { return "fragments/" + group }

func (k *keeping) Announce(group string, holds bool) {
	if holds {
		k.s.Directory.Announce(fragmentsAnnouncement(group))
	} else {
		k.s.Directory.Withdraw(fragmentsAnnouncement(group))
	}
}

func (k *keeping) Holders(ctx context.Context, group string) []string {
	found, _ := k.s.Directory.Holders(ctx, fragmentsAnnouncement(group)) // then there are none to be found
	return peerNames(found)
}

func (k *keeping) HasRoom() bool { return k.s.Store.Space() == store.Roomy && !k.s.leaving.Load() }

// awaitFragments waits until those that held a group before a change, or hold it
// now, have put its fragments where they belong.
func (s *Service) awaitFragments(ctx context.Context, group string, before []peer.ID) error {
	holders := slices.Compact(slices.Sorted(slices.Values(slices.Concat(before, membersOf(s.routes.config(group))))))
	if s.fragments.SettleAt(ctx, group, peerNames(holders)) != nil {
		return errors.New("the replicas are in place, but large objects are still being copied to them; " +
			"keep the former replicas running, and repeat the command with a longer --timeout to wait for that")
	}
	return nil
}

// handOverFragments is the last step of HandOver.
func (s *Service) handOverFragments(ctx context.Context) error {
	if err := s.fragments.Settle(ctx, ""); err != nil {
		s.leaving.Store(false)
		return api.Errorf(api.ErrUnavailable, "this peer has not left, because %v; raise --timeout", err)
	}
	return nil
}
