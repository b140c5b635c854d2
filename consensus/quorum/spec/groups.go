package spec

import (
	"fmt"
	"slices"
	"strconv"

	"example.com/kith/consensus/quorum"
	"example.com/kith/consensus/quorum/finder"
)

// ListsGroups reports whether the file lists its groups one by one.
func (f *File) ListsGroups() bool {
	return f.Groups != nil || f.ReadGroups != nil || f.WriteGroups != nil
}

// Find is like Spec for a file that lists its groups, but looks for votes with
// few dimensions. hurried says that fewer may exist, as the search was cut short.
func (f *File) Find() (s Spec, hurried bool, err error) {
	s, err = f.listed(func(members int, groups []quorum.Set) (quorum.Level, error) {
		level, cut, err := finder.Find(members, groups)
		hurried = hurried || cut
		return level, err
	})
	return s, hurried, err
}

// listed returns the system of the listed groups. votesFor makes a level in
// which each of some groups reaches a Read quorum.
func (f *File) listed(votesFor func(int, []quorum.Set) (quorum.Level, error)) (s Spec, err error) {
	if f.Groups != nil && (f.ReadGroups != nil || f.WriteGroups != nil) {
		return s, invalid("groups stands for both read_groups and write_groups; give it or them")
	}
	lists := slices.Concat(f.ReadGroups, f.WriteGroups, f.Groups)
	if len(lists) > quorum.MaxDims {
		return s, invalid("%d groups are listed; the limit is %d", len(lists), quorum.MaxDims)
	}
	peers, members, groups, err := f.sets(lists)
	if err != nil {
		return s, fmt.Errorf("groups: %w", err)
	}
	var sides [2]quorum.Level
	for i, side := range [][]quorum.Set{groups[:len(f.ReadGroups)], groups[len(f.ReadGroups):]} {
		if len(side) == 0 {
			continue
		}
		if sides[i], err = votesFor(members, side); err != nil {
			return s, err
		}
	}
	if reads, writes := sides[0], sides[1]; writes.Votes != nil {
		return Spec{Custom, quorum.FromWrites(writes, reads), peers}, nil
	}
	return Spec{Custom, quorum.FromReads(sides[0]), peers}, nil
}

// sets turns lists of nodes into sets. If the file has no peers and the lists
// hold names, those become the peers, in order of appearance.
func (f *File) sets(lists [][]string) (peers []string, members int, sets []quorum.Set, err error) {
	if len(lists) == 0 {
		return nil, 0, nil, invalid("none is listed")
	}
	peers = f.Peers
	if peers == nil {
		if peers, err = namesIn(slices.Concat(lists...)); err != nil {
			return nil, 0, nil, err
		}
	}
	members = len(peers)
	for i, list := range lists {
		var set quorum.Set
		for _, node := range list {
			member, err := memberOf(node, peers, quorum.MaxMembers)
			if err != nil {
				return nil, 0, nil, err
			}
			set, members = set.With(member), max(members, member+1)
		}
		if set == 0 {
			return nil, 0, nil, invalid("number %d is empty", i+1)
		}
		sets = append(sets, set)
	}
	return peers, members, sets, nil
}

// namesIn returns the different nodes if they are names, and nil if numbers.
func namesIn(nodes []string) (names []string, err error) {
	var number string
	for _, node := range nodes {
		if _, err := strconv.ParseFloat(node, 64); err == nil {
			number = node
		} else if len(names) <= quorum.MaxMembers && !slices.Contains(names, node) {
			names = append(names, node)
		}
	}
	if number != "" && names != nil {
		return nil, invalid("node %s is a number, but %q is a name; use one kind, or list the names under peers", number, names[0])
	}
	return names, checkPeers(names)
}

// memberOf finds a node by name or by number. Numbers go up to the last of the
// peers, or to highest if there are none.
func memberOf(node string, peers []string, highest int) (int, error) {
	if i := slices.Index(peers, node); i >= 0 {
		return i, nil
	}
	if len(peers) > 0 {
		highest = len(peers)
	}
	var n whole
	if n.UnmarshalText([]byte(node)) != nil || n < 1 || int(n) > highest {
		return 0, invalid("there is no node %.80q; use a name from peers, or a number from 1 to %d", node, highest)
	}
	return int(n) - 1, nil
}
