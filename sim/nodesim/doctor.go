package nodesim

import (
	"context"
	"slices"
	"time"

	"example.com/kith/api"
	"example.com/kith/api/client"
	"example.com/kith/internal/durable/durabletest"
)

var _ = addAct("turn off after asking doctor", 2, turnOff)

func putProbe(group string) request {
	return func(ctx context.Context, c *client.Client) error {
		_, err := c.Put(ctx, "probe", nil, client.InGroup(group))
		return err
	}
}

// turnOff asks doctor which groups need a peer while another may be impaired, turns
// it off, and requires that just those groups stop taking writes.
func turnOff(w *world) {
	w.calm()
	all := shuffled(w.rand, w.all())
	m, impaired, user := all[0], all[1], all[2]
	defer w.impair(impaired)()
	time.Sleep(6 * time.Second) // for the others to notice
	before := map[string]client.Group{}
	for _, name := range groups {
		_ = user.call(2*time.Second, "probe "+name, func(ctx context.Context, c *client.Client) error {
			group, err := c.Group(ctx, name)
			if err == nil && putProbe(name)(ctx, c) == nil {
				before[name] = group
			}
			return err
		})
	}
	var diagnosis client.Diagnosis
	w.must("run doctor", m.call(time.Minute, "doctor", func(ctx context.Context, c *client.Client) (err error) {
		diagnosis, err = c.Diagnose(ctx, user.id)
		return err
	}))
	w.note("%s is needed by %v, and loses power", m, diagnosis.NeededBy)
	m.cutPower(durabletest.LoseAll)
	defer m.restart()
	for name, group := range before {
		switch {
		case !slices.Contains(diagnosis.NeededBy, name):
			w.must("write to "+name+", which doctor said does not need "+m.name,
				eventually(func() error { return user.call(5*time.Second, "probe "+name, putProbe(name)) }))
		case name != api.MainGroup && group.ReplaceAfter < time.Minute:
			// The impaired replica may have been replaced since doctor spoke.
		case user.call(3*time.Second, "probe "+name, putProbe(name)) == nil:
			w.failf("%s takes writes without %s, although doctor said that it needs it: %+v", name, m, group)
		}
	}
}

// impair keeps a machine's replicas from voting, in one of several ways or not at all.
func (w *world) impair(m *machine) (undo func()) {
	switch w.rand.IntN(4) {
	case 0:
		return func() {}
	case 1:
		w.note("%s stopped", m)
		m.stop()
		return m.restart
	}
	w.note("the disk of %s is full", m)
	m.free.Store(noSpace)
	return m.freeSpace
}
