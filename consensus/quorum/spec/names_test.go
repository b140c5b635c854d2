package spec

import (
	"errors"
	"strings"
	"testing"

	"example.com/kith/api"
)

// Such names would count as two nodes, and the analysis be of another system.
func TestNamesThatLookAlikeAreRefused(t *testing.T) {
	for other, shown := range map[string]string{"zoe\u0308": `"zoe\u0308"`, "zo\u00eb\u00a0": `"zo\u00eb\u00a0"`} {
		file := File{Groups: [][]string{{"zo\u00eb", "bo"}, {"bo", other}}}
		if _, err := file.Spec(); !errors.Is(err, api.ErrInvalid) || !strings.Contains(err.Error(), shown+" look alike") {
			t.Errorf("%+q: got %v", other, err)
		}
	}
}
