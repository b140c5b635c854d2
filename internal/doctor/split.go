package doctor

import (
	"fmt"
	"strings"

	kithv1 "example.com/kith/api/kith/v1"
)

// Splits reports the groups of which two incarnations run.
func Splits(groups []*kithv1.Group) []*kithv1.Finding {
	var f findings
	for _, group := range groups {
		var sides []string
		for _, side := range group.GetSides() {
			sides = append(sides, strings.Join(side.GetPeers(), ", "))
		}
		f.add(problem, fmt.Sprintf("On an admin, keep one side with `peer group choose %s --keep PEER`. The other saves its objects in superseded/.", group.GetName()),
			"The group %q is split: one incarnation runs on %s, and each has writes that the other lacks.", group.GetName(), strings.Join(sides, " and another on "))
	}
	return f
}
