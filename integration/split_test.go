package integration

import (
	"context"
	"fmt"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"example.com/kith/api/client"
)

// recoverCutOff has a replica miss what meanwhile does, start while the other two
// are frozen, and recover the main group.
func recoverCutOff(t *testing.T, meanwhile func(admin *node)) (n *network, a, b, c *node) {
	n = startNetwork(t, 3)
	n.awaitReplicas(3)
	a, b, c = n.peers[0], n.peers[1], n.peers[2]
	c.cli("put", "k", "shared", "--timeout=50s").ok()
	c.stop()
	meanwhile(a)
	a.freeze()
	b.freeze()
	c.start()
	c.cli("group", "recover", "--force").ok()
	return n, a, b, c
}

func (p *node) comesToHold(name, value string) {
	p.t.Helper()
	eventually(p.t, func(context.Context) error {
		if r := p.cli("get", name); r.stdout != value {
			return fmt.Errorf("want %q from %v", value, r)
		}
		return nil
	})
}

func (p *node) awaitSuperseded() (file string) {
	p.t.Helper()
	eventually(p.t, func(context.Context) error {
		kept, _ := filepath.Glob(filepath.Join(p.Dir, "superseded", "main-*.kith"))
		if len(kept) == 0 {
			return fmt.Errorf("%s has saved nothing", p.Name)
		}
		file = kept[len(kept)-1]
		return nil
	})
	return file
}

func (p *node) awaitSides(count int) (group client.Group) {
	p.t.Helper()
	eventually(p.t, func(ctx context.Context) (err error) {
		if group, err = p.Client.Group(ctx, "main"); err == nil && (len(group.Sides) != count || !group.Available) {
			return fmt.Errorf("%s shows %+v", p.Name, group)
		}
		return err
	})
	return group
}

func TestAWorkingQuorumOutlastsARecoveryThatLacksItsWrite(t *testing.T) {
	t.Parallel()
	n, a, b, c := recoverCutOff(t, func(a *node) { a.cli("put", "k", "acknowledged", "--timeout=50s").ok() })
	watch := watchObjects(c, "k")
	watch.await("k", "shared")
	recovered := c.version("k")
	a.thaw()
	b.thaw()

	watch.await("k", "acknowledged")
	for _, p := range n.peers {
		p.holds("k", "acknowledged")
		p.awaitSides(0)
	}
	c.cli("put", "k", "later", "--timeout=50s").ok()
	if now := a.version("k"); now <= recovered {
		t.Errorf("versions went from %d back to %d", recovered, now)
	}
	a.cli("group", "choose", "main", "--keep=p2").fails(4, "no split")

	// The peer that gave way gets a replica again, and it counts.
	eventually(t, func(ctx context.Context) error {
		group, err := a.Client.Group(ctx, "main")
		if shown := fmt.Sprint(group.Members); err == nil && strings.Count(shown, "alive") != 3 {
			return fmt.Errorf("the members are %s", shown)
		}
		return err
	})
	b.Kill()
	c.holds("k", "later")
}

func TestAQuorumThatHasNothingMoreGivesWayToARecovery(t *testing.T) {
	t.Parallel()
	_, a, b, c := recoverCutOff(t, func(*node) {})
	c.cli("put", "k", "anew").ok()
	a.thaw()
	b.thaw()
	a.comesToHold("k", "anew")
	b.comesToHold("k", "anew")
	a.awaitSides(0)
}

func TestAnAdminChoosesBetweenSidesThatBothHaveWrites(t *testing.T) {
	t.Parallel()
	for _, keep := range []string{"old", "new"} {
		t.Run(keep, func(t *testing.T) {
			t.Parallel()
			large := largeValue(5)[:5<<20]
			n, a, b, c := recoverCutOff(t, func(a *node) {
				a.cli("put", "k", "old", "--timeout=50s").ok()
				a.pipe(large, "put", "large", "-", "--timeout=50s").ok()
			})
			c.cli("put", "k", "new").ok()
			a.thaw()
			b.thaw()
			for _, p := range n.peers {
				if sides := p.awaitSides(2).Sides; fmt.Sprint(sides[0].Peers, sides[1].Peers) != "[p1 p2] [p3]" || sides[1].UsedHere != (p == c) {
					t.Errorf("%s shows %+v", p.Name, sides)
				}
				p.complainsOf("peer group choose main")
				eventually(t, func(context.Context) error {
					if !strings.Contains(p.Log(), "a group is split") {
						return fmt.Errorf("%s has logged no split", p.Name)
					}
					return nil
				})
			}
			if shown := c.cli("group", "show").ok(); !strings.Contains(shown, "SPLIT") {
				t.Errorf("show prints %s", shown)
			}
			b.stop()
			b.start()
			b.holds("k", "old")
			c.holds("k", "new")
			c.cli("group", "choose", "main", "--keep=p3").fails(1, "only an admin")

			winner, loser, other := b, c, "new"
			if keep == "new" {
				winner, loser, other = c, b, "old"
			}
			a.cli("group", "choose", "main", "--keep", winner.Name, "--timeout=50s").ok()
			for _, p := range n.peers {
				p.holds("k", keep)
				p.awaitSides(0)
			}
			trail := decode[[]client.AuditRecord](winner.cli("audit", "--json", "--timeout=50s"))
			if !slices.ContainsFunc(trail, func(r client.AuditRecord) bool {
				return r.By.Name == a.Name && r.Action == "group choose" && r.Detail == "keep "+winner.Name
			}) {
				t.Errorf("the choice is not in the trail: %+v", trail)
			}
			eventually(t, func(context.Context) error {
				if err := a.cli("restore", loser.awaitSuperseded(), "--group=other", "--force").err(); err != nil {
					return err
				}
				if r := a.cli("get", "k", "--group=other"); r.stdout != other {
					return fmt.Errorf("want %q from %v", other, r)
				}
				return nil
			})
			a.hasLarge(large, "large", map[string]string{"old": "--group=main", "new": "--group=other"}[keep])
		})
	}
}

func TestAQuorumThatReturnsUndoesARecoveryThatHasHadNoWrites(t *testing.T) {
	t.Parallel()
	n, a, b, c := recoverCutOff(t, func(a *node) { a.cli("put", "k", "acknowledged", "--timeout=50s").ok() })
	a.Kill()
	b.Kill()
	a.launch()
	b.launch()
	n.awaitReady()
	c.comesToHold("k", "acknowledged")
}

func TestAnotherGroupThanMainOutlastsARecoveryToo(t *testing.T) {
	t.Parallel()
	n := startNetwork(t, 3)
	admin, a, b := n.peers[0], n.peers[1], n.peers[2]
	eventually(t, n.whole)
	admin.group("set", "main", "--members=p1")
	admin.group("create", "g", "--members=p1,p2,p3")
	admin.cli("publish", "news", "first", "--group=g").ok()
	admin.stop()
	a.cli("put", "k", "acknowledged", "--group=g", "--timeout=50s").ok()
	a.freeze()
	b.freeze()
	admin.start()
	admin.cli("group", "recover", "g", "--force").ok()
	a.thaw()
	b.thaw()
	eventually(t, func(context.Context) error { return admin.cli("get", "k", "--group=g").err() })
	admin.cli("group", "delete", "g", "--force", "--timeout=50s").ok()
	eventually(t, func(context.Context) error {
		if r := a.cli("group", "show", "g"); r.code != 3 {
			return fmt.Errorf("the group is still there: %v", r)
		}
		return nil
	})
}
