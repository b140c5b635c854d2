package quorum_test

import (
	"encoding/json"
	"errors"
	"math/rand/v2"
	"os"
	"slices"
	"testing"

	"example.com/kith/api"
	"example.com/kith/consensus/quorum"
	"example.com/kith/consensus/quorum/internal/naive"
)

func sets(groups [][]int) (sets []quorum.Set) {
	for _, group := range groups {
		var s quorum.Set
		for _, node := range group {
			s = s.With(node - 1)
		}
		sets = append(sets, s)
	}
	slices.Sort(sets)
	return sets
}

// The command's tests run every case of the papers. These are the rules that it
// would refuse to show: those whose groups need not meet.
func TestSingleRulesOfThePapers(t *testing.T) {
	var cases []struct {
		ID, Kind string
		Input    struct {
			Votes         [][]int
			Quorum, Write []int
			Dims          int
			WriteDims     int `json:"write_dims"`
		}
		Expected struct {
			Groups      [][]int
			Meet        bool    `json:"pairwise_intersecting"`
			WriteGroups [][]int `json:"write_rule_alone_groups"`
			WritesMeet  bool    `json:"write_rule_alone_is_safe"`
		}
	}
	raw, err := os.ReadFile("testdata/papers.json")
	if err := errors.Join(err, json.Unmarshal(raw, &cases)); err != nil || len(cases) != 18 {
		t.Fatal(len(cases), err)
	}
	for _, c := range cases {
		in, want := c.Input, c.Expected
		if c.Kind == "nested_vote_rule" {
			continue
		}
		if c.Kind == "read_write" {
			in.Quorum, in.Dims, want.Groups, want.Meet = in.Write, in.WriteDims, want.WriteGroups, want.WritesMeet
		}
		plan := quorum.Plan{Levels: []quorum.Level{{Votes: in.Votes, Read: in.Quorum, Write: in.Quorum}}, ReadDims: in.Dims, WriteDims: in.Dims}
		if got := naive.Minimal(len(in.Votes), quorum.Unchecked(plan).IsWrite); !slices.Equal(got, sets(want.Groups)) {
			t.Errorf("%s: the groups are %b", c.ID, got)
		}
		if _, err := quorum.New(plan); (err == nil) != want.Meet {
			t.Errorf("%s: %v", c.ID, err)
		}
	}
}

func TestRandomPlansAgreeWithEnumeration(t *testing.T) {
	r := rand.New(rand.NewPCG(1, 2))
	accepted, refused := 0, 0
	for range 4000 {
		n := 1 + r.IntN(8)
		plan := naive.RandomPlan(r, n)
		want, got, all := naive.System(plan), quorum.Unchecked(plan), quorum.All(n)
		safe := want.IsWrite(all)
		for s := range all + 1 {
			if got.IsRead(s) != want.IsRead(s) || got.IsWrite(s) != want.IsWrite(s) {
				t.Fatalf("%v: wrong about %b", plan, s)
			}
			safe = safe && (!want.IsWrite(s) || !want.IsRead(all&^s))
		}
		_, err := quorum.New(plan)
		if (err == nil) != safe || err != nil && !errors.Is(err, api.ErrInvalid) {
			t.Fatalf("%v: safe is %v, but %v", plan, safe, err)
		}
		if e, ok := errors.AsType[*quorum.DisjointError](err); ok {
			refused++
			if e.Write&e.Other != 0 || !want.IsWrite(e.Write) || !want.IsRead(e.Other) || e.BothWrite != want.IsWrite(e.Other) {
				t.Fatalf("%v: %v shows nothing", plan, e)
			}
		} else if err == nil {
			accepted++
		}
	}
	if min(accepted, refused) < 300 {
		t.Errorf("only %d accepted and %d refused", accepted, refused)
	}
}

func TestLargeDiagramsAgreeWithTheVotes(t *testing.T) {
	r := rand.New(rand.NewPCG(3, 4))
	for range 60 {
		plan := naive.RandomPlan(r, 17+r.IntN(4))
		d, err := quorum.Unchecked(plan).Diagrams()
		if err != nil {
			t.Fatal(err)
		}
		read, write, want := d.Read.Graph(), d.Write.Graph(), naive.System(plan)
		for range 300 {
			s := r.Uint64() & (r.Uint64() | uint64(r.IntN(2))*r.Uint64()) & uint64(quorum.All(plan.Members()))
			for _, s := range []quorum.Set{quorum.Set(s), quorum.All(plan.Members()) &^ quorum.Set(s)} {
				if read.Holds(uint64(s)) != want.IsRead(s) || write.Holds(uint64(s)) != want.IsWrite(s) {
					t.Fatalf("%v: wrong about %b", plan, s)
				}
			}
		}
	}
}

func TestShapes(t *testing.T) {
	for name, c := range map[string]struct {
		plan          quorum.Plan
		reads, writes [][]int
	}{
		"majority":  {quorum.Equal(2), [][]int{{1}, {2}}, [][]int{{1, 2}}},
		"read one":  {quorum.ReadOneWriteAll(3), [][]int{{1}, {2}, {3}}, [][]int{{1, 2, 3}}},
		"grid":      {quorum.Grid(2, 2), [][]int{{1, 2}, {1, 4}, {2, 3}, {3, 4}}, [][]int{{1, 2, 3}, {1, 3, 4}, {1, 2, 4}, {2, 3, 4}}},
		"zones":     {quorum.Zones([]int{0, 1, 2, 0, 0}), nil, [][]int{{2, 3}, {1, 2, 4}, {1, 2, 5}, {2, 4, 5}, {1, 3, 4}, {1, 3, 5}, {3, 4, 5}}},
		"hierarchy": {quorum.Hierarchy(1, 2, 1), [][]int{{1}, {2}}, [][]int{{1, 2}}},
		"wide tree": {quorum.Tree(3, 2), nil, [][]int{{1, 2}, {1, 3}, {1, 4}, {2, 3, 4}}},
		"tree": {quorum.Tree(2, 3), nil, [][]int{
			{1, 2, 4}, {1, 2, 5}, {1, 3, 6}, {1, 3, 7}, {1, 4, 5}, {1, 6, 7}, {2, 3, 4, 6}, {2, 3, 4, 7}, {2, 3, 5, 6},
			{2, 3, 5, 7}, {2, 4, 6, 7}, {2, 5, 6, 7}, {3, 4, 5, 6}, {3, 4, 5, 7}, {4, 5, 6, 7},
		}},
	} {
		v, err := quorum.New(c.plan)
		if err != nil {
			t.Fatalf("%s: %v", name, err)
		}
		if c.reads == nil {
			c.reads = c.writes
		}
		reads, writes := naive.Minimal(c.plan.Members(), v.IsRead), naive.Minimal(c.plan.Members(), v.IsWrite)
		if !slices.Equal(reads, sets(c.reads)) || !slices.Equal(writes, sets(c.writes)) {
			t.Errorf("%s: reads %b, writes %b", name, reads, writes)
		}
	}
}

func TestMalformedPlansAreRefused(t *testing.T) {
	level := quorum.Equal(3).Levels[0]
	for name, plan := range map[string]quorum.Plan{
		"empty":         {},
		"no dims":       {Levels: []quorum.Level{level}},
		"too many dims": {Levels: []quorum.Level{level}, ReadDims: 2, WriteDims: 1},
		"rows":          {Levels: []quorum.Level{level, level}, ReadDims: 1, WriteDims: 1},
		"ragged":        {Levels: []quorum.Level{{Votes: [][]int{{1}, {}}, Read: []int{1}, Write: []int{1}}}, ReadDims: 1, WriteDims: 1},
		"no quorum":     {Levels: []quorum.Level{{Votes: level.Votes}}, ReadDims: 1, WriteDims: 1},
		"negative":      quorum.Weighted([]int{3, -1}, 2, 2),
		"zero quorum":   quorum.Weighted([]int{1, 1}, 0, 2),
		"out of reach":  quorum.Weighted([]int{1, 1}, 1, 3),
		"too many":      quorum.Equal(65),
	} {
		if _, err := quorum.New(plan); !errors.Is(err, api.ErrInvalid) {
			t.Errorf("%s: %v", name, err)
		}
	}
}

func TestCheckingAllocatesNothing(t *testing.T) {
	v, err := quorum.New(quorum.Hierarchy(3, 3, 3))
	if err != nil {
		t.Fatal(err)
	}
	if n := testing.AllocsPerRun(10, func() { v.IsWrite(quorum.All(20)) }); n != 0 {
		t.Errorf("%v allocations", n)
	}
}

func BenchmarkIsWrite(b *testing.B) {
	for name, plan := range map[string]quorum.Plan{"majority": quorum.Equal(9), "grid": quorum.Grid(3, 3), "hierarchy": quorum.Hierarchy(3, 3, 3)} {
		v := quorum.Unchecked(plan)
		b.Run(name, func(b *testing.B) {
			b.ReportAllocs()
			for s := quorum.Set(0); b.Loop(); s += 0x9e3779b97f4a7c15 {
				v.IsWrite(s)
			}
		})
	}
}
