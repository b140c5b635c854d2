package causalcheck

import "testing"

func TestVerdicts(t *testing.T) {
	w := func(key, value string, version uint64) Op { return Op{true, key, value, version} }
	r := func(key, value string, version uint64) Op { return Op{false, key, value, version} }
	for name, c := range map[string]struct {
		sessions     [][]Op
		causal, slow bool
	}{
		"each misses the other's write": {[][]Op{{w("x", "a", 1), r("y", "", 0)}, {w("y", "b", 1), r("x", "", 0)}}, true, true},
		"an answer before its question": {[][]Op{{r("y", "b", 2), r("x", "", 0)}, {r("x", "a", 1), w("y", "b", 2)}, {w("x", "a", 1)}}, false, true},
		"a key goes back":               {[][]Op{{w("x", "a", 1), w("x", "b", 2)}, {r("x", "b", 2), r("x", "a", 1)}}, false, false},
		"a lost write of its own":       {[][]Op{{w("x", "a", 1), r("x", "", 0)}}, false, false},
		"a version below its cause":     {[][]Op{{w("x", "a", 2)}, {r("x", "a", 2), w("y", "b", 1)}}, false, false},
		"a value from nowhere":          {[][]Op{{r("x", "a", 1)}}, false, false},
	} {
		if causal, slow := Causal(c.sessions), Slow(c.sessions); (causal == nil) != c.causal || (slow == nil) != c.slow {
			t.Errorf("%s: causal: %v; slow: %v", name, causal, slow)
		}
	}
}
