package nodesim

import (
	"context"
	"errors"
	"slices"
	"time"

	"example.com/kith/api"
	"example.com/kith/api/client"
)

// These acts are safe under any faults, and excuse nothing.
var (
	_ = addAct("join", 1, join)
	_ = addAct("leave", 1, leave)
	_ = addAct("revoke", 1, revoke)
	_ = addAct("change a group", 3, changeGroup)
)

// The network stays between these sizes.
const (
	fewestMachines = 3
	mostMachines   = 5
)

// operatorTimeout is how long an operator waits for a command.
const operatorTimeout = 15 * time.Second

func join(w *world) {
	if len(w.all()) >= mostMachines {
		return
	}
	m := w.newMachine()
	w.note("%s joins", m)
	try := func() error {
		admin := w.anyPeer(w.rand)
		if admin == nil {
			return errNoPeer
		}
		return m.join(admin.node.Client())
	}
	if err := try(); err != nil {
		w.note("it could not (%v), so all faults end", err)
		w.faults.end()
		w.must("join", eventually(try))
	}
}

// takeSurplus returns a machine without which enough are left, or nil.
func (w *world) takeSurplus() *machine {
	if len(w.all()) <= fewestMachines {
		return nil
	}
	w.spare()
	for _, m := range w.take(1) {
		return m
	}
	return nil
}

func leave(w *world) {
	m := w.takeSurplus()
	if m == nil {
		return
	}
	w.note("%s leaves", m)
	m.retiring.Store(true)
	try := func() error {
		select {
		case <-m.process.Load().node.Done(): // an earlier try did
			return nil
		default:
		}
		err := m.call(operatorTimeout, "leave", func(ctx context.Context, c *client.Client) error { return c.Leave(ctx) })
		if errors.Is(err, api.ErrCondition) {
			return notYet("%v", err) // it sees no other admin
		}
		return err
	}
	if err := try(); err != nil {
		w.note("it could not (%v), so all faults end", err)
		w.faults.end()
		w.must("leave", eventually(try))
	}
	m.stop()
	m.gone.Store(true)
}

func revoke(w *world) {
	m := w.takeSurplus()
	if m == nil {
		return
	}
	w.note("%s is revoked", m)
	m.retiring.Store(true)
	try := func() error {
		admin := pick(w.rand, without(w.all(), m)...)
		return admin.call(operatorTimeout, "revoke "+m.name, func(ctx context.Context, c *client.Client) error {
			_, err := c.Revoke(ctx, m.id, false)
			return err
		})
	}
	err := try()
	if err != nil && !errors.Is(err, api.ErrCondition) {
		w.note("it could not be (%v), so all faults end", err)
		w.faults.end()
		time.Sleep(5 * time.Second) // until every admin has heard of it
		err = eventually(try)
	}
	if errors.Is(err, api.ErrCondition) {
		w.note("that is refused: %v", err)
		m.retiring.Store(false)
		m.release()
		return
	}
	w.must("revoke", err)
	time.Sleep(between(w.rand, 0, 3*time.Second))
	m.destroy()
}

func without(machines []*machine, unwanted ...*machine) []*machine {
	return slices.DeleteFunc(slices.Clone(machines), func(m *machine) bool { return slices.Contains(unwanted, m) })
}

// changeGroup may fail, or give up waiting while the replicas go on moving.
func changeGroup(w *world) {
	all, group := shuffled(w.rand, w.all()), pick(w.rand, groups...)
	chosen := all[:2+w.rand.IntN(len(all)-1)]
	var settings client.GroupSettings
	if w.rand.IntN(2) == 0 {
		w.note("%s is to have %d replicas", group, len(chosen))
		settings.Replicas = new(len(chosen))
	} else {
		w.note("%s is to move to %s", group, names(chosen))
		for _, m := range chosen {
			settings.Members = append(settings.Members, m.id)
		}
	}
	err := w.anyPeer(w.rand).call(anyTimeout(w.rand), "change "+group, func(ctx context.Context, c *client.Client) error {
		_, err := c.SetGroup(ctx, group, settings)
		return err
	})
	w.note("the change returns %v", err)
}
