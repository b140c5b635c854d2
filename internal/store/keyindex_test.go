package store

import (
	"math"
	"slices"
	"testing"
)

func TestTheRangesOfTheKeyIndexHoldEveryKeyOnce(t *testing.T) {
	dir := t.TempDir()
	for table := range 5 { // each closing leaves one
		s := open(t, dir)
		var ops []Op
		for i := range 30 {
			ops = append(ops, Op{Key: numbered(20*table + i), Value: []byte("v")})
		}
		must(t, s.Write(ops...))
		must(t, s.Close())
	}
	db := open(t, dir).db
	keysOf := func(parts ...keyRange) (keys []string) {
		for _, part := range parts {
			must(t, db.walk(math.MaxUint64, part, nil, func(key []byte, _ entry, _ bool) error {
				keys = append(keys, string(key))
				return nil
			}))
		}
		return keys
	}
	all := keysOf(keyRange{})
	if len(all) < 110 || len(db.divide(2)) != 2 {
		t.Fatalf("the store has %d keys in %d tables", len(all), len(db.Tables()))
	}
	for n := 1; n < 8; n++ {
		if got := keysOf(db.divide(n)...); !slices.Equal(got, all) {
			t.Errorf("%d ranges hold %q, want %q", n, got, all)
		}
	}
}
