package server

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	kithv1 "example.com/kith/api/kith/v1"
	"example.com/kith/internal/descriptors"
	"example.com/kith/replication/groups"
)

// The severities of findings.
const (
	problem = "problem"
	note    = "note"
)

// findings say what is wrong with a peer or its groups, and what to do about it.
type findings []*kithv1.Finding

func (f *findings) add(severity, advice, format string, args ...any) {
	*f = append(*f, &kithv1.Finding{Severity: severity, Text: fmt.Sprintf(format, args...), Advice: advice})
}

// judgeDisk judges the peer's own disk. setAside are the stores that were found damaged.
func judgeDisk(shortage error, setAside []string) []*kithv1.Finding {
	var f findings
	if shortage != nil {
		cause, advice, _ := strings.Cut(shortage.Error(), "; ")
		f.add(problem, "To mend that, "+advice+".", "At this peer's store, %s.", cause)
	}
	for _, dir := range setAside {
		f.add(problem, "Check the disk. Once `peer group list` shows that every group is well, delete that directory; `peer salvage` reads what is left in it.",
			"A damaged store was set aside as %s.", dir)
	}
	return f
}

// judgeDescriptors judges the process's supply of file descriptors.
func judgeDescriptors(s descriptors.Status) []*kithv1.Finding {
	const advice = "If the demand is normal, the limit is too low: " + descriptors.Advice + "."
	var f findings
	if len(s.Refusing) > 0 {
		f.add(problem, "What is under way goes on, and the refusals end when some of it does. "+advice,
			"This peer is short of descriptors: it has %d open, its limit is %d, and it refuses more %s.", s.Open, s.Limit, joinUses(s.Refusing))
	}
	if len(s.Refused) > 0 {
		f.add(note, advice, "In the last minute this peer refused %s for lack of descriptors: its limit is %d.", joinUses(s.Refused), s.Limit)
	}
	return f
}

func joinUses(uses []descriptors.Use) string {
	names := make([]string, len(uses))
	for i, use := range uses {
		names[i] = string(use)
	}
	return strings.Join(names, ", ")
}

// judgeGroups judges the groups, and their replicas whose peers are alive and yet do not vote.
func judgeGroups(survey []groups.Health) []*kithv1.Finding {
	const advice = "See `peer group show` for the replicas that are missing, and bring them back. If they are lost for good, see `peer group recover`."
	var f findings
	type nonVoter struct{ who, reason, advice string }
	var order []nonVoter
	in := map[nonVoter][]string{}
	for _, g := range survey {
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
			h := nonVoter{cmp.Or(m.GetName(), m.GetId()), m.GetReason(), m.GetAdvice()}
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

// judgeSplits reports the groups of which two incarnations run.
func judgeSplits(split []*kithv1.Group) []*kithv1.Finding {
	var f findings
	for _, group := range split {
		var sides []string
		for _, side := range group.GetSides() {
			sides = append(sides, strings.Join(side.GetPeers(), ", "))
		}
		f.add(problem, fmt.Sprintf("On an admin, keep one side with `peer group choose %s --keep PEER`. The other saves its objects in superseded/.", group.GetName()),
			"The group %q is split: one incarnation runs on %s, and each has writes that the other lacks.", group.GetName(), strings.Join(sides, " and another on "))
	}
	return f
}
