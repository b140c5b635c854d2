package spec

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"

	"example.com/kith/consensus/quorum"
)

// File is a quorum file as decoded. It has one of the forms below, and may
// describe the network too. Wherever it names a node, it may use its number,
// counting from 1, or its name in Peers.
type File struct {
	Peers []string `yaml:"peers"`

	System string `yaml:"system"`

	Zones map[string][]string `yaml:"zones"`

	Votes     [][]whole `yaml:"votes"`
	Quorum    []whole   `yaml:"quorum"`
	Read      []whole   `yaml:"read"`
	Write     []whole   `yaml:"write"`
	Levels    []level   `yaml:"levels"`
	Dims      *whole    `yaml:"dims"`
	ReadDims  *whole    `yaml:"read_dims"`
	WriteDims *whole    `yaml:"write_dims"`

	Groups      [][]string `yaml:"groups"`
	ReadGroups  [][]string `yaml:"read_groups"`
	WriteGroups [][]string `yaml:"write_groups"`

	Availability []string          `yaml:"availability"`
	Sites        map[string]string `yaml:"sites"`
	Links        []link            `yaml:"links"`
}

type level struct {
	Votes  [][]whole `yaml:"votes"`
	Quorum []whole   `yaml:"quorum"`
	Read   []whole   `yaml:"read"`
	Write  []whole   `yaml:"write"`
}

// Validate checks that the file has exactly one form.
func (f *File) Validate() error {
	var forms []string
	for form, used := range map[string]bool{
		"system": f.System != "", "zones": f.Zones != nil, "votes": f.Votes != nil, "levels": f.Levels != nil, "groups": f.ListsGroups(),
	} {
		if used {
			forms = append(forms, form)
		}
	}
	slices.Sort(forms)
	switch {
	case len(forms) == 0:
		return invalid("there is no quorum system; give one of system, votes, levels, zones or groups")
	case len(forms) > 1:
		return invalid("%s each describe a quorum system; keep one", strings.Join(forms, " and "))
	case f.Votes == nil && len(f.Quorum)+len(f.Read)+len(f.Write) > 0:
		return invalid("quorum, read and write go with votes, not with %s", forms[0])
	case f.Votes == nil && f.Levels == nil && cmp.Or(f.Dims, f.ReadDims, f.WriteDims) != nil:
		return invalid("dims, read_dims and write_dims go with votes or levels, not with %s", forms[0])
	}
	return checkPeers(f.Peers)
}

// Spec returns the system that the file describes.
func (f *File) Spec() (s Spec, err error) {
	if err := f.Validate(); err != nil {
		return s, err
	}
	s = Spec{Form: Custom, Peers: f.Peers}
	switch {
	case f.System != "":
		s, err = Parse(f.System)
		if s.Peers == nil {
			s.Peers = f.Peers
		} else if f.Peers != nil {
			err = invalid("both system and peers name the peers; keep one")
		}
	case f.Zones != nil:
		s, err = f.zones()
	case f.ListsGroups():
		s, err = f.listed(func(members int, groups []quorum.Set) (quorum.Level, error) {
			return quorum.AnyOf(members, groups), nil
		})
	case f.Levels != nil:
		s.Plan, err = f.plan(f.Levels)
	default:
		s.Plan, err = f.plan([]level{{f.Votes, f.Quorum, f.Read, f.Write}})
	}
	if n := s.Plan.Members(); err == nil && n > 0 && len(s.Peers) > 0 && n != len(s.Peers) {
		err = invalid("the quorum system is for %d nodes, but peers names %d", n, len(s.Peers))
	}
	return s, err
}

func (f *File) zones() (Spec, error) {
	var lists [][]string
	for _, name := range slices.Sorted(maps.Keys(f.Zones)) {
		lists = append(lists, f.Zones[name])
	}
	peers, members, zones, err := f.sets(lists)
	if err != nil {
		return Spec{}, fmt.Errorf("zones: %w", err)
	}
	zone := make([]int, members)
	for member := range zone {
		has := func(s quorum.Set) bool { return s.Has(member) }
		zone[member] = slices.IndexFunc(zones, has)
		if zone[member] < 0 || slices.ContainsFunc(zones[zone[member]+1:], has) {
			return Spec{}, invalid("node %s must be in exactly one zone", strings.Trim(quorum.Set(0).With(member).Format(peers), "{}"))
		}
	}
	return Spec{Custom, quorum.Zones(zone), peers}, nil
}

func (f *File) plan(levels []level) (p quorum.Plan, err error) {
	dims := 1
	for i, level := range levels {
		l, err := level.complete()
		if err != nil && len(levels) > 1 {
			return p, fmt.Errorf("level %d: %w", i+1, err)
		} else if err != nil {
			return p, err
		}
		p.Levels, dims = append(p.Levels, l), len(l.Totals())
	}
	read, write := cmp.Or(f.ReadDims, f.Dims), cmp.Or(f.WriteDims, f.Dims)
	switch {
	case len(levels) == 0:
		return p, invalid("levels is empty")
	case f.Dims != nil && cmp.Or(f.ReadDims, f.WriteDims) != nil:
		return p, invalid("dims stands for both read_dims and write_dims; give it or them")
	case read != nil && write != nil:
		p.ReadDims, p.WriteDims = int(*read), int(*write)
	case read != nil:
		p.ReadDims, p.WriteDims = int(*read), dims-int(*read)+1
	case write != nil:
		p.ReadDims, p.WriteDims = dims-int(*write)+1, int(*write)
	case dims > 1:
		return p, invalid("the votes have %d dimensions; say in how many a quorum is needed, with dims, or read_dims and write_dims", dims)
	default:
		p.ReadDims, p.WriteDims = 1, 1
	}
	return p, nil
}

// complete fills in a missing quorum with the least that overlaps the other,
// and two missing ones with majorities.
func (l level) complete() (quorum.Level, error) {
	var c quorum.Level
	for _, row := range l.Votes {
		c.Votes = append(c.Votes, ints(row))
	}
	totals := c.Totals()
	if len(totals) == 0 {
		return c, invalid("there are no votes")
	}
	if l.Quorum != nil {
		if l.Read != nil || l.Write != nil {
			return c, invalid("quorum stands for both read and write; give it or them")
		}
		l.Read, l.Write = l.Quorum, l.Quorum
	}
	c.Read, c.Write = ints(l.Read), ints(l.Write)
	overlapping := func(other []int) (quorums []int) {
		for dim, q := range other[:min(len(other), len(totals))] {
			quorums = append(quorums, totals[dim]-q+1)
		}
		return quorums
	}
	if l.Read == nil && l.Write == nil {
		for _, total := range totals {
			c.Write = append(c.Write, total/2+1)
		}
	}
	if l.Read == nil {
		c.Read = overlapping(c.Write)
	} else if l.Write == nil {
		c.Write = overlapping(c.Read)
	}
	return c, nil
}
