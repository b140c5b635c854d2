package wave

import "slices"

// ID names a node. IDs are ordered, and the empty one is nobody's.
type ID string

// Set holds IDs in ascending order. It is never modified, so messages share it.
type Set []ID

// NewSet sorts ids in place, and drops repeats.
func NewSet(ids ...ID) Set {
	slices.Sort(ids)
	return slices.Compact(ids)
}

// Has reports whether id is in s.
func (s Set) Has(id ID) bool {
	_, found := slices.BinarySearch(s, id)
	return found
}

// Plus returns the union of s and t.
func (s Set) Plus(t Set) Set {
	extra := t.Minus(s)
	if len(extra) == 0 {
		return s
	}
	union := make(Set, 0, len(s)+len(extra))
	for _, id := range extra {
		before, _ := slices.BinarySearch(s, id)
		union, s = append(append(union, s[:before]...), id), s[before:]
	}
	return append(union, s...)
}

// Minus returns the members of s that are not in t.
func (s Set) Minus(t Set) (rest Set) {
	if len(t) == 0 {
		return s
	}
	for _, id := range s {
		for len(t) > 0 && t[0] < id {
			t = t[1:]
		}
		if len(t) > 0 && t[0] == id {
			t = t[1:]
		} else {
			rest = append(rest, id)
		}
	}
	return rest
}
