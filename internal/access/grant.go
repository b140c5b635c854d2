// Package access says what guests and bearers of tokens may do: their grants, and
// the caller that a request's context carries. Members need no grants.
package access

import (
	"cmp"
	"slices"
	"strings"
	"unicode"

	"example.com/kith/api"
)

// Kind is what a grant lets its holder do.
type Kind string

// The kinds of grant. Write includes Read. Service reaches a service and Offer publishes
// one, and neither includes the other.
const (
	Read    Kind = "read"
	Write   Kind = "write"
	Lock    Kind = "lock"
	Topic   Kind = "topic"
	Service Kind = "service"
	Offer   Kind = "offer"
	Task    Kind = "task"
	Query   Kind = "query"
	Backup  Kind = "backup" // its name is that of a group
)

// MaxGrants bounds the grants of one guest or token.
const MaxGrants = 64

func (k Kind) inGroup() bool { return k == Read || k == Write || k == Lock || k == Topic }

// group returns the group that a request or grant of this kind means.
func (k Kind) group(named string) string {
	if !k.inGroup() {
		return ""
	}
	return cmp.Or(named, api.MainGroup)
}

// Grant is the right to one name, or to all that begin with it.
type Grant struct {
	Kind   Kind
	Group  string // empty for the kinds whose names lie in no group
	Name   string
	Prefix bool
}

// Parse reads KIND[@GROUP]:NAME, where a * at the end makes NAME a prefix.
func Parse(text string) (Grant, error) {
	g, err := parse(text)
	if err != nil {
		return Grant{}, api.Errorf(api.ErrInvalid, "%.80q is not a grant: %w", text, err)
	}
	return g, nil
}

func parse(text string) (g Grant, err error) {
	head, name, found := strings.Cut(text, ":")
	if !found {
		return g, api.Errorf(api.ErrInvalid, "write KIND:NAME, such as read:app/*")
	}
	kind, group, named := strings.Cut(head, "@")
	g.Kind = Kind(kind)
	g.Group = g.Kind.group(group)
	g.Name, g.Prefix = strings.CutSuffix(name, "*")
	switch {
	case !g.Kind.inGroup() && !slices.Contains([]Kind{Service, Offer, Task, Query, Backup}, g.Kind):
		err = api.Errorf(api.ErrInvalid, "its kind must be read, write, service, offer, task, lock, topic, query or backup")
	case named && !g.Kind.inGroup():
		err = api.Errorf(api.ErrInvalid, "only read, write, lock and topic take a group")
	case strings.Contains(group, "*"):
		err = api.Errorf(api.ErrInvalid, "the group after @ must be named in full")
	case strings.Contains(g.Name, "*"):
		err = api.Errorf(api.ErrInvalid, "a * may stand only at the end")
	case strings.ContainsFunc(text, unicode.IsControl):
		err = api.Errorf(api.ErrInvalid, "it holds a control character")
	case named:
		err = api.CheckName("group", group)
	}
	if err == nil && (g.Name != "" || !g.Prefix) {
		err = api.CheckName("granted", g.Name)
	}
	return g, err
}

// String returns the text that Parse reads.
func (g Grant) String() string {
	text := string(g.Kind)
	if g.Group != "" && g.Group != api.MainGroup {
		text += "@" + g.Group
	}
	text += ":" + g.Name
	if g.Prefix {
		text += "*"
	}
	return text
}

func (g Grant) appliesTo(kind Kind, group string) bool {
	return (g.Kind == kind || g.Kind == Write && kind == Read) && g.Group == kind.group(group)
}

// Covers reports whether the name is the grant's, or one that it is a prefix of.
func (g Grant) Covers(name string) bool {
	return name == g.Name || g.Prefix && strings.HasPrefix(name, g.Name)
}

// Grants are all that one caller may do. In their methods an empty group means
// main, and the kinds without groups ignore it.
type Grants []Grant

// ParseAll reads at most MaxGrants grants, and drops repeats.
func ParseAll(texts []string) (Grants, error) {
	if len(texts) > MaxGrants {
		return nil, api.Errorf(api.ErrInvalid, "there are %d grants; the limit is %d", len(texts), MaxGrants)
	}
	var grants Grants
	for _, text := range texts {
		g, err := Parse(text)
		if err != nil {
			return nil, err
		}
		if !slices.Contains(grants, g) {
			grants = append(grants, g)
		}
	}
	return grants, nil
}

// Strings returns the texts that ParseAll reads.
func (gs Grants) Strings() []string {
	texts := make([]string, len(gs))
	for i, g := range gs {
		texts[i] = g.String()
	}
	return texts
}

// Allows reports whether a grant covers the name.
func (gs Grants) Allows(kind Kind, group, name string) bool {
	return slices.ContainsFunc(gs, func(g Grant) bool { return g.appliesTo(kind, group) && g.Covers(name) })
}

// Check is Allows with an api.ErrDenied, which tells nothing but what was asked for.
func (gs Grants) Check(kind Kind, group, name string) error {
	if gs.Allows(kind, group, name) {
		return nil
	}
	return errNeeds(Grant{Kind: kind, Group: kind.group(group), Name: name})
}

func errNeeds(g Grant) error {
	return api.Errorf(api.ErrDenied, "permission denied: this needs the grant %.200q", g)
}

// CheckSome is Check for any name at all.
func (gs Grants) CheckSome(kind Kind, group string) error {
	if slices.ContainsFunc(gs, func(g Grant) bool { return g.appliesTo(kind, group) }) {
		return nil
	}
	return api.Errorf(api.ErrDenied, "permission denied: this needs a grant such as %.200q", Grant{Kind: kind, Group: kind.group(group), Name: "NAME"})
}

// CheckAll is Check for every name that the wanted grants cover.
func (gs Grants) CheckAll(wanted Grants) error {
	for _, want := range wanted {
		includes := func(g Grant) bool {
			return g.appliesTo(want.Kind, want.Group) && g.Covers(want.Name) && (g.Prefix || !want.Prefix)
		}
		if !slices.ContainsFunc(gs, includes) {
			return errNeeds(want)
		}
	}
	return nil
}

// Under returns the granted part of the names that begin with prefix, as grants
// that do not overlap, in the order of their names.
func (gs Grants) Under(kind Kind, group, prefix string) Grants {
	var parts Grants
	for _, g := range gs {
		if !g.appliesTo(kind, group) {
			continue
		}
		g.Kind = kind
		if g.Prefix && g.Covers(prefix) {
			g.Name = prefix
			return Grants{g}
		}
		if strings.HasPrefix(g.Name, prefix) {
			parts = append(parts, g)
		}
	}
	slices.SortFunc(parts, func(a, b Grant) int {
		if a.Name != b.Name || a.Prefix == b.Prefix {
			return strings.Compare(a.Name, b.Name)
		}
		if a.Prefix {
			return -1
		}
		return 1
	})
	var disjoint Grants
	for _, g := range parts {
		if len(disjoint) == 0 || !disjoint[len(disjoint)-1].Covers(g.Name) {
			disjoint = append(disjoint, g)
		}
	}
	return disjoint
}
