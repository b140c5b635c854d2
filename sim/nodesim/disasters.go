package nodesim

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"example.com/kith/api"
	"example.com/kith/api/client"
	"example.com/kith/internal/durable/durabletest"
)

// These acts reset groups. Each begins in a calm and brings its own faults, so
// that it is known what it may lose.
var (
	_ = addAct("back up", 2, func(w *world) { w.backUp(pick(w.rand, groups...)) })
	_ = addAct("restore", 1, restore)
	_ = addAct("delete a group", 1, deleteGroup)
	_ = addAct("recover from a loss", 1, recoverFromLoss)
	_ = addAct("recover by mistake", 1, recoverByMistake)
)

// backUp may fail under faults.
func (w *world) backUp(group string) {
	var file bytes.Buffer
	var summary client.BackupSummary
	began := time.Now()
	err := w.anyPeer(w.rand).call(operatorTimeout, "back up "+group, func(ctx context.Context, c *client.Client) (err error) {
		summary, err = c.Backup(ctx, group, &file)
		return err
	})
	w.note("a backup of %s returns %+v, %v", group, summary, err)
	if err == nil {
		w.backups[group] = file.Bytes()
		r := w.beginReset(group, saved)
		w.mu.Lock()
		defer w.mu.Unlock()
		r.span, r.lost = since(began), summary.Lost
	}
}

// lastBackup is the one that a restore of a group uses.
func (w *world) lastBackup(group string) *reset {
	for _, r := range slices.Backward(w.resets) {
		if r.group == group && r.kind == saved {
			return r
		}
	}
	return nil
}

// forgetMainBackup follows a reset of another group. Main holds the list of groups,
// so an older backup of it would reset that one again.
func (w *world) forgetMainBackup(after string) {
	if after != api.MainGroup {
		delete(w.backups, api.MainGroup)
	}
}

// sidelineOne may keep one replica of a group from hearing of what follows, if every
// group can spare its peer. It returns a machine that does hear.
func (w *world) sidelineOne(group string) (admin *machine, undo func()) {
	holders := w.holders(w.describe(group))
	m, how := pick(w.rand, holders...), w.rand.IntN(3)
	admin = pick(w.rand, without(w.all(), m)...)
	needed := slices.ContainsFunc(groups, func(name string) bool {
		holders := w.holders(w.describe(name))
		return len(holders) < 3 && slices.Contains(holders, m)
	})
	switch {
	case how == 0 || needed:
		return admin, func() {}
	case how == 1:
		w.note("%s paused", m)
		return admin, m.pause()
	}
	w.note("%s without power", m)
	m.cutPower(durabletest.LoseAll)
	return admin, m.restart
}

// refuses requires that a command without --force leaves a group alone that holds something.
func (w *world) refuses(what, group string, do request) {
	w.insist("put a marker", func(ctx context.Context, c *client.Client) error {
		_, err := c.Put(ctx, "marker", nil, client.InGroup(group))
		return err
	})
	err := eventually(func() error { return w.anyPeer(w.rand).call(operatorTimeout, what, do) })
	if !errors.Is(err, api.ErrCondition) {
		w.must("have "+what+" refused", fmt.Errorf("it returned %v", err)) //nolint:errorlint // it may be nil
	}
}

func restore(w *world) {
	w.calm()
	group := pick(w.rand, groups...)
	if w.backups[group] == nil {
		w.backUp(group)
		time.Sleep(2 * time.Second)
	}
	if w.backups[group] == nil {
		return
	}
	restoreWith := func(force bool) request {
		return func(ctx context.Context, c *client.Client) error {
			_, err := c.Restore(ctx, bytes.NewReader(w.backups[group]), client.RestoreOptions{Force: force})
			return err
		}
	}
	w.refuses("an unforced restore", group, restoreWith(false))
	admin, undo := w.sidelineOne(group)
	w.note("%s restores %s", admin, group)
	backup, r := w.lastBackup(group), w.beginReset(group, restored)
	r.keptSince, r.lost = backup.began, backup.lost
	err := eventually(func() error { return admin.call(time.Minute, "restore "+group, restoreWith(true)) })
	time.Sleep(between(w.rand, 0, 3*time.Second))
	undo()
	w.must("restore", err)
	w.finish(r)
	w.forgetMainBackup(group)
}

func deleteGroup(w *world) {
	w.calm()
	group := pick(w.rand, groups[1:]...)
	w.refuses("an unforced delete", group, func(ctx context.Context, c *client.Client) error { return c.DeleteGroup(ctx, group, false) })
	admin, undo := w.sidelineOne(group)
	w.note("%s deletes %s", admin, group)
	r := w.beginReset(group, emptied)
	err := eventually(func() error {
		return admin.call(time.Minute, "delete "+group, func(ctx context.Context, c *client.Client) error { return c.DeleteGroup(ctx, group, true) })
	})
	undo()
	if !errors.Is(err, api.ErrNotFound) { // an earlier try did
		w.must("delete a group", err)
	}
	for _, m := range w.all() {
		if m.call(2*time.Second, "put in a deleted group", putProbe(group)) == nil {
			w.failf("%s took a write for %s after it was deleted", m, group)
		}
	}
	w.createGroup(group)
	w.finish(r)
	w.forgetMainBackup(group)
}

// recoverFromLoss destroys machines, and recovers the groups that they take a quorum from.
func recoverFromLoss(w *world) {
	w.calm()
	holders := map[string][]*machine{}
	for _, group := range groups {
		holders[group] = w.holders(w.describe(group))
	}
	target := shuffled(w.rand, holders[pick(w.rand, groups...)])
	victims, survivor := target[:(len(target)+1)/2], target[len(target)-1]
	for _, group := range groups {
		if len(without(holders[group], victims...)) == 0 {
			return
		}
	}
	// The survivor has missed some writes, and has only begun to catch up.
	heal := w.links.cutOff(survivor)
	w.note("%s cut off", survivor)
	time.Sleep(between(w.rand, 0, 3*time.Second))
	heal()
	time.Sleep(between(w.rand, 0, 300*time.Millisecond))
	w.note("%s destroyed", names(victims))
	var resets []*reset
	for _, group := range groups {
		switch all, left := len(holders[group]), len(without(holders[group], victims...)); {
		case 2*left == all: // every write quorum has a survivor
			resets = append(resets, w.beginReset(group, lossless))
		case 2*left < all:
			resets = append(resets, w.beginReset(group, lossy))
		}
	}
	for _, m := range victims {
		m.destroy()
	}
	time.Sleep(5 * time.Second)
	for _, r := range resets {
		on := pick(w.rand, without(holders[r.group], victims...)...)
		w.awaitMissed(on, victims)
		w.recover(r, on)
	}
	for _, m := range victims {
		w.insist("revoke "+m.name, func(ctx context.Context, c *client.Client) error {
			_, err := c.Revoke(ctx, m.id, true)
			return err
		})
	}
	for len(w.all()) < fewestMachines {
		join(w)
	}
	w.finish(resets...)
}

// awaitMissed waits until a peer has noticed that machines are gone. It takes longer after false suspicions.
func (w *world) awaitMissed(by *machine, gone []*machine) {
	w.must("have "+by.name+" miss "+names(gone), eventually(func() error {
		return by.call(operatorTimeout, "list the members", func(ctx context.Context, c *client.Client) error {
			members, err := c.Members(ctx)
			for _, seen := range members {
				if seen.State == client.Alive && slices.ContainsFunc(gone, func(m *machine) bool { return m.id == seen.ID }) {
					return notYet("%s is seen alive", seen.Name)
				}
			}
			return err
		})
	}))
}

func (w *world) recover(r *reset, on *machine) {
	w.note("%s recovers %s", on, r.group)
	var summary client.BackupSummary
	partial := false
	err := eventually(func() error {
		return on.call(time.Minute, "recover "+r.group, func(ctx context.Context, c *client.Client) (err error) {
			if summary, err = c.RecoverGroup(ctx, r.group, true); errors.Is(err, api.ErrCondition) {
				w.note("that is refused, and forced: %v", err)
				partial = true
				summary, err = c.RecoverGroupPartial(ctx, r.group)
			}
			return err
		})
	})
	w.must("recover "+r.group, err)
	w.forgetMainBackup(r.group)
	w.mu.Lock()
	defer w.mu.Unlock()
	if r.lost, r.partial = summary.Lost, partial; partial {
		r.kind = lossy
	}
}

// recoverByMistake recovers main on a peer that is only cut off. No write may be
// lost unless a split is announced.
func recoverByMistake(w *world) {
	w.calm()
	holders := w.holders(w.describe(api.MainGroup))
	if len(holders) < 3 {
		return
	}
	m := pick(w.rand, holders...)
	m.unused.Store(w.rand.IntN(3) > 0)
	defer m.unused.Store(false)
	w.note("%s cut off; clients avoid it: %v", m, m.unused.Load())
	heal := w.links.cutOff(m)
	time.Sleep(6 * time.Second)
	w.awaitMissed(m, without(holders, m))
	r := w.beginReset(api.MainGroup, lossless)
	w.recover(r, m)
	time.Sleep(between(w.rand, 0, 3*time.Second))
	w.note("the cut ends")
	heal()
	w.must("end the split", eventually(func() error { return w.endSplit(r, holders) }))
	w.finish(r)
}

// endSplit chooses a side if main is split, and succeeds when the peers agree on its replicas.
func (w *world) endSplit(r *reset, holders []*machine) error {
	seen := map[string]bool{}
	for _, m := range w.all() {
		err := m.call(operatorTimeout, "look for a split", func(ctx context.Context, c *client.Client) error {
			group, err := c.Group(ctx, api.MainGroup)
			if seen[names(w.holders(group))] = true; err != nil || len(group.Sides) == 0 {
				return err
			}
			keep := pick(w.rand, holders...)
			w.note("%s reports the split %v, and keeps the side of %s", m, group.Sides, keep)
			w.mu.Lock()
			r.kind = lossy
			w.mu.Unlock()
			_, err = c.ChooseGroup(ctx, api.MainGroup, keep.id)
			return notYet("main was split, and the choice returned %v", err)
		})
		if err != nil {
			return err
		}
	}
	if len(seen) > 1 {
		return notYet("main is on each of %v", seen)
	}
	return nil
}
