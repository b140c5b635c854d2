package store

import (
	"fmt"
	"slices"
	"testing"
)

func TestAScanSeesTheNewerLayerOverTheOlderOverBadger(t *testing.T) {
	older, newer := layer{}, layer{}
	older.apply([]Op{put("a0", "before"), put("a2", "older"), put("a3", "older"), put("a4", "older"), {Key: []byte("a5"), Delete: true}, put("b", "beyond")})
	newer.apply([]Op{put("a3", "newer"), {Key: []byte("a4"), Delete: true}, put("a5", "newer"), put("a7", "newer")})
	badger := func(visit func(key, value []byte) bool) error {
		_ = slices.ContainsFunc([]string{"a1", "a3", "a4", "a6"}, func(key string) bool { return !visit([]byte(key), []byte("badger")) })
		return nil
	}
	got := collect(t, func(prefix, from []byte, visit func(k, v []byte) bool) error {
		changes := changesWithin(prefix, from, older, newer)
		return changes.over(badger, visit)
	}, "a", "a1")
	if want := []string{"a1=badger", "a2=older", "a3=newer", "a5=newer", "a6=badger", "a7=newer"}; !slices.Equal(got, want) {
		t.Errorf("got %v, want %v", got, want)
	}
}

func TestAPageOfAScanCopiesOnlyTheChangesThatItReaches(t *testing.T) {
	s := open(t, t.TempDir())
	var ops []Op
	for i := range 10_000 {
		ops = append(ops, put(fmt.Sprint("k", i), "v"))
	}
	must(t, s.WriteAll([][]Op{ops}))
	allocations := testing.AllocsPerRun(5, func() {
		visited := 0
		must(t, s.Scan([]byte("k"), nil, func(_, _ []byte) bool { visited++; return visited < 10 }))
	})
	if allocations > 1000 {
		t.Errorf("ten keys of %d took %v allocations", len(ops), allocations)
	}
}
