package doctor

import (
	"cmp"
	"slices"
	"strings"

	kithv1 "example.com/kith/api/kith/v1"
)

// Groups judges the groups, and their replicas whose peers are alive and yet do not vote.
func Groups(groups []*kithv1.Group) []*kithv1.Finding {
	const advice = "See `peer group show` for the replicas that are missing, and bring them back. If they are lost for good, see `peer group recover`."
	var f findings
	type hindered struct{ who, reason, advice string }
	var order []hindered
	in := map[hindered][]string{}
	for _, g := range groups {
		switch {
		case !g.GetAvailable():
			f.add(problem, advice, "The group %s has no quorum.", g.GetName())
		case g.GetReadOnly():
			f.add(problem, advice, "The group %s has too few replicas for writes.", g.GetName())
		}
		for _, m := range g.GetMembers() {
			if m.GetReason() == "" {
				continue
			}
			h := hindered{cmp.Or(m.GetName(), m.GetId()), m.GetReason(), m.GetAdvice()}
			if !slices.Contains(order, h) {
				order = append(order, h)
			}
			in[h] = append(in[h], g.GetName())
		}
	}
	for _, h := range order {
		f.add(problem, h.advice, "%s does not vote in %s: %s.", h.who, strings.Join(in[h], ", "), h.reason)
	}
	return f
}
