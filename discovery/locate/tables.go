package locate

import (
	"cmp"
	"slices"
)

// tableStats reads the others' tables, once and only if asked. Gossip carries
// them, so the paper's SpaceReq and TableReq need no messages.
type tableStats struct {
	m      *Machine
	tables []Table
	// members counts the others in each group, and sizes the groups of each table.
	members, sizes []int
	// registrars are this peer's present ones.
	registrars map[ID]bool
	// small is set if the groups in use do not fit into all the tables.
	small bool
}

func (c *tableStats) load() {
	if c.members != nil {
		return
	}
	c.tables, c.registrars = c.m.View.Tables(), map[ID]bool{}
	c.members, c.sizes = make([]int, c.m.Groups), make([]int, len(c.tables))
	inUse := 0
	for group, s := range c.m.slots {
		for i, t := range c.tables {
			if t.has(group) {
				c.members[group]++
				c.sizes[i]++
			}
		}
		if s.own != nil {
			c.registrars[s.own.registrar] = true
		}
		if c.members[group] > 0 || s.member || s.own != nil {
			inUse++
		}
	}
	c.small = inUse > (len(c.tables)+1)*c.m.Table
}

// registrarFor is the paper's CreateSpace. It returns a member of the group, or
// else a peer with room, or else one that can make room because another shares
// one of its groups. It returns nobody in a network too small to keep within M.
func (c *tableStats) registrarFor(group int, except []ID) (registrar ID, makeRoom bool) {
	c.load()
	if c.small {
		return "", false
	}
	for phase, fits := range []func(int) bool{
		func(i int) bool { return c.tables[i].has(group) },
		func(i int) bool { return c.sizes[i] < c.m.Table },
		func(i int) bool { return c.sizes[i] == c.m.Table && c.sharesAGroup(c.tables[i]) },
	} {
		var all, familiar []int
		for i, t := range c.tables {
			if fits(i) && !slices.Contains(except, t.ID) {
				all = append(all, i)
				if c.registrars[t.ID] {
					familiar = append(familiar, i)
				}
			}
		}
		if len(familiar) > 0 && phase == 0 { // fewer connections and refreshes
			all = familiar
		}
		if len(all) > 0 {
			i := pick(c.m.Rand, all)
			if phase > 0 {
				c.sizes[i]++
			}
			return c.tables[i].ID, phase == 2
		}
	}
	return "", false
}

func (c *tableStats) sharesAGroup(t Table) bool {
	for group, others := range c.members {
		if t.has(group) && (others > 1 || c.m.slots[group].member) {
			return true
		}
	}
	return false
}

// toShed chooses count of the groups. Large ones are likelier, which evens out
// the cost of lookups, and chance keeps all their members from leaving at once.
func (c *tableStats) toShed(groups []int, count int) []int {
	if count <= 0 {
		return nil
	}
	c.load()
	weight := make(map[int]float64, len(groups))
	for _, group := range groups {
		weight[group] = (float64(c.members[group]) + 1e-9) * c.m.Rand.Float64()
	}
	slices.SortFunc(groups, func(a, b int) int { return cmp.Compare(weight[b], weight[a]) })
	return groups[:count]
}
