package nodesim

import (
	"context"
	"slices"
	"strings"
	"time"

	"example.com/kith/api/client"
	"example.com/kith/internal/platform"
)

func names(machines []*machine) string {
	var list []string
	for _, m := range machines {
		list = append(list, m.name)
	}
	return strings.Join(list, "+")
}

// calm ends every fault, and waits until the network has mended itself.
func (w *world) calm() {
	w.note("all faults end")
	w.faults.end()
	for _, m := range w.all() {
		if m.clock.Offset != 0 && m.process.Load() != nil {
			m.stop()
			m.clock = platform.Clock{}
			m.restart()
		}
	}
	w.settle()
}

// spare comes before an act that costs groups a replica for a while. Two of those
// at once may rightly leave a group waiting for its operator.
func (w *world) spare() {
	if w.fragile {
		w.calm()
	}
	w.fragile = true
}

// settle waits until every peer sees every group whole.
func (w *world) settle() {
	w.must("reach a sound network without an operator", eventually(func() error {
		for _, m := range w.all() {
			if err := m.call(10*time.Second, "inspect", w.inspect); err != nil {
				return notYet("%s: %v", m, err)
			}
		}
		return nil
	}))
	w.fragile = false
	w.note("settled")
}

func (w *world) inspect(ctx context.Context, c *client.Client) error {
	members, err := c.Members(ctx)
	if err != nil {
		return err
	}
	all := w.all()
	for _, m := range all {
		if !slices.ContainsFunc(members, func(seen client.Member) bool { return seen.ID == m.id && seen.State == client.Alive }) {
			return notYet("%s is not seen alive", m)
		}
	}
	for _, name := range groups {
		group, err := c.Group(ctx, name)
		if err != nil {
			return err
		}
		voting := slices.DeleteFunc(w.holders(group), func(m *machine) bool { return !votes(group, m) })
		if !group.Available || len(group.Sides) > 0 || len(voting) != len(group.Members) || len(voting) != min(group.Replicas, len(all)) {
			return notYet("the group is %+v", group)
		}
	}
	return nil
}

// holders returns the machines that have a replica of a group, and have not gone.
func (w *world) holders(group client.Group) []*machine {
	return slices.DeleteFunc(w.all(), func(m *machine) bool {
		return !slices.ContainsFunc(group.Members, func(member client.GroupMember) bool { return member.ID == m.id })
	})
}

func votes(group client.Group, m *machine) bool {
	return slices.ContainsFunc(group.Members, func(member client.GroupMember) bool {
		return member.ID == m.id && member.State == string(client.Alive)
	})
}

// describe returns a group as some peer sees it.
func (w *world) describe(name string) (group client.Group) {
	w.insist("show "+name, func(ctx context.Context, c *client.Client) (err error) {
		if group, err = c.Group(ctx, name); err == nil && !group.Available {
			return notYet("it has no quorum")
		}
		return err
	})
	return group
}

// checkRest requires a network without clients to find nothing wrong with itself,
// and to stop writing.
func (w *world) checkRest() {
	w.settle()
	for _, m := range w.all() {
		w.must("get a clean report from doctor on "+m.name, eventually(func() error {
			return m.call(30*time.Second, "doctor", func(ctx context.Context, c *client.Client) error {
				diagnosis, err := c.Diagnose(ctx, "")
				for _, finding := range diagnosis.Findings {
					if finding.Severity == "problem" {
						return notYet("%s", finding.Text)
					}
				}
				return err
			})
		}))
	}
	const quiet = 5 * time.Second
	w.must("come to rest", eventually(func() error {
		for _, m := range w.all() {
			m.syncs.Store(0)
		}
		time.Sleep(quiet)
		for _, m := range w.all() {
			if syncs := m.syncs.Load(); syncs > 0 {
				return notYet("%s synced %d times in %v", m, syncs, quiet)
			}
		}
		return nil
	}))
}
