package placement

import (
	"slices"
	"strings"
	"testing"
)

func TestBatchesTakeTurns(t *testing.T) {
	var b Backlog[string]
	for _, task := range strings.Fields("a1 a2 a3 a4 b1 c1 c2 a1") {
		b.Add(task, task[:1], false)
	}
	b.Remove("a3")
	var order []string
	for b.Len() > 0 {
		next := slices.Collect(b.All())[0]
		b.Served(next)
		b.Remove(next)
		if order = append(order, next); len(order) == 3 {
			b.Add("a1", "a", true)
		}
	}
	if got := strings.Join(order, " "); got != "a1 b1 c1 a1 c2 a2 a4" {
		t.Errorf("the order is %s", got)
	}
}
