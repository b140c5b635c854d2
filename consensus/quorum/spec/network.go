package spec

import (
	"fmt"
	"maps"
	"slices"

	"example.com/kith/consensus/quorum"
	"example.com/kith/consensus/quorum/analysis"
)

type link struct {
	Between     []string `yaml:"between"`
	Reliability string   `yaml:"reliability"`
}

// Network returns the file's sites and links, around nodes with the given names,
// if any, and availabilities. others names the sites that follow the nodes.
func (f *File) Network(peers []string, availability []float64) (n analysis.Network, others []string, err error) {
	others, n.Availability = slices.Sorted(maps.Keys(f.Sites)), slices.Clone(availability)
	if sites := len(availability) + len(others); sites > quorum.MaxMembers {
		return n, nil, invalid("there are %d nodes and sites; the limit is %d", sites, quorum.MaxMembers)
	}
	for _, name := range others {
		if _, err := memberOf(name, peers, len(availability)); err == nil {
			return n, nil, invalid("site %q is a node; list under sites only those that hold no replica", name)
		}
		up, err := Chance(f.Sites[name])
		if err != nil {
			return n, nil, fmt.Errorf("the availability of site %q: %w", name, err)
		}
		n.Availability = append(n.Availability, up)
	}
	siteOf := func(name string) (int, error) {
		if i := slices.Index(others, name); i >= 0 {
			return len(availability) + i, nil
		}
		return memberOf(name, peers, len(availability))
	}
	for i, l := range f.Links {
		link, err := l.resolve(siteOf)
		if err != nil {
			return n, nil, fmt.Errorf("link %d: %w", i+1, err)
		}
		n.Links = append(n.Links, link)
	}
	return n, others, nil
}

func (l link) resolve(siteOf func(string) (int, error)) (r analysis.Link, err error) {
	if len(l.Between) != 2 {
		return r, invalid("between must name two nodes or sites")
	}
	if r.A, err = siteOf(l.Between[0]); err != nil {
		return r, err
	}
	if r.B, err = siteOf(l.Between[1]); err != nil {
		return r, err
	}
	if r.A == r.B {
		return r, invalid("it joins %q to itself", l.Between[0])
	}
	if r.Reliability, err = Chance(l.Reliability); err != nil {
		return r, fmt.Errorf("reliability: %w", err)
	}
	return r, nil
}
