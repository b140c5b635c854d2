package yamldoc

import (
	"errors"
	"strings"
	"testing"
)

func TestAFileOfManyTinyItemsIsRefused(t *testing.T) {
	const items = 4 << 20
	for what, text := range map[string]string{"YAML": strings.Repeat("- a\n", items), "JSON": "[" + strings.Repeat("0,", items) + "0]"} {
		before := objectsMade()
		if _, err := Parse([]byte(text)); !errors.Is(err, errManyElements) || objectsMade()-before > 2*maxObjects {
			t.Errorf("%s: got %v, after %d allocations", what, err, objectsMade()-before)
		}
	}
	if _, err := Parse([]byte("value: |\n" + strings.Repeat("  - a,\n", 2*maxObjects))); err != nil {
		t.Errorf("a value of many lines: %v", err)
	}
}
