package doctor

import (
	"strings"

	kithv1 "example.com/kith/api/kith/v1"
	"example.com/kith/internal/descriptors"
)

// Descriptors judges the process's supply of file descriptors.
func Descriptors(s descriptors.Status) []*kithv1.Finding {
	const advice = "If the demand is normal, the limit is too low: " + descriptors.Advice + "."
	var f findings
	if len(s.Refusing) > 0 {
		f.add(problem, "What is under way goes on, and the refusals end when some of it does. "+advice,
			"This peer is short of descriptors: it has %d open, its limit is %d, and it refuses more %s.", s.Open, s.Limit, list(s.Refusing))
	}
	if len(s.Refused) > 0 {
		f.add(note, advice, "In the last minute this peer refused %s for lack of descriptors: its limit is %d.", list(s.Refused), s.Limit)
	}
	return f
}

func list(uses []descriptors.Use) string {
	names := make([]string, len(uses))
	for i, use := range uses {
		names[i] = string(use)
	}
	return strings.Join(names, ", ")
}
