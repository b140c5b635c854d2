// Package spec reads the two ways in which people name a quorum system: a short
// form such as grid:3x3, and a file.
package spec

import (
	"errors"
	"slices"
	"strings"

	"golang.org/x/text/unicode/norm"

	"example.com/kith/api"
	"example.com/kith/consensus/quorum"
)

// The short forms that fit a group of any size.
const (
	Majority        = "majority"
	ReadOneWriteAll = "read-one-write-all"
	Zones           = "zones"
	// Auto begins the form of a group that follows the advisor. It starts out as
	// a majority.
	Auto = "auto"
)

// Custom is the Form of a system that a file spells out.
const Custom = "custom"

// Spec names a quorum system.
type Spec struct {
	// Form is a short form without peers' names, or Custom.
	Form string
	// Plan is empty for the forms that fit any size.
	Plan quorum.Plan
	// Peers names the members in order, or is empty.
	Peers []string
}

// Size returns the number of members, or 0 if any number will do.
func (s Spec) Size() int { return max(s.Plan.Members(), len(s.Peers)) }

// Build returns the system. zones has an entry for each member, which only the
// form Zones looks at.
func (s Spec) Build(zones []string) (*quorum.Voting, error) {
	plan := s.Plan
	_, auto := ReadShare(s.Form)
	switch {
	case plan.Members() > 0:
		if plan.Members() != len(zones) {
			return nil, invalid("the quorum system is for %d nodes, but there are %d", plan.Members(), len(zones))
		}
	case len(zones) < 1 || len(zones) > quorum.MaxMembers:
		return nil, invalid("there are %d nodes; there must be from 1 to %d", len(zones), quorum.MaxMembers)
	case s.Form == Majority, auto:
		plan = quorum.Equal(len(zones))
	case s.Form == ReadOneWriteAll:
		plan = quorum.ReadOneWriteAll(len(zones))
	case s.Form == Zones && !slices.Contains(zones, ""):
		plan = quorum.Zones(numbered(zones))
	case s.Form == Zones:
		return nil, invalid("zones needs to know each node's zone; give their sizes, as in zones:3x3 or zones:3,3,1")
	}
	v, err := quorum.New(plan)
	if disjoint, ok := errors.AsType[*quorum.DisjointError](err); ok {
		disjoint.Names = s.Peers
	}
	return v, err
}

// numbered replaces each name by a number, in order of first appearance.
func numbered(names []string) (numbers []int) {
	var seen []string
	for _, name := range names {
		if !slices.Contains(seen, name) {
			seen = append(seen, name)
		}
		numbers = append(numbers, slices.Index(seen, name))
	}
	return numbers
}

func checkPeers(peers []string) error {
	if len(peers) > quorum.MaxMembers {
		return invalid("%d peers are named; the limit is %d", len(peers), quorum.MaxMembers)
	}
	for i, peer := range peers {
		if strings.TrimSpace(peer) == "" {
			return invalid("the name of peer %d is empty", i+1)
		}
		if slices.Index(peers, peer) < i {
			return invalid("peer %q is named twice", peer)
		}
		if j := slices.IndexFunc(peers[:i], func(other string) bool { return asShown(other) == asShown(peer) }); j >= 0 {
			return invalid("the names %+.80q and %+.80q look alike, but differ in spaces or in how accents are stored; spell them one way", peers[j], peer)
		}
	}
	return nil
}

// asShown drops the differences between names that a reader cannot see.
func asShown(name string) string { return norm.NFC.String(strings.TrimSpace(name)) }

func invalid(format string, args ...any) error { return api.Errorf(api.ErrInvalid, format, args...) }
