package pet

import (
	"encoding/json"
	"math"
	"os"
	"slices"
	"testing"
)

func TestSuccessMatchesThePapersTables(t *testing.T) {
	raw, err := os.ReadFile("testdata/success.json")
	if err != nil {
		t.Fatal(err)
	}
	var cases []struct {
		Replicas, Sites, Threads int
		Availability, Success    float64
	}
	if err := json.Unmarshal(raw, &cases); err != nil || len(cases) != 45 {
		t.Fatal(len(cases), err)
	}
	for _, c := range cases {
		if got := Success(c.Replicas, c.Sites, c.Threads, c.Availability); math.Abs(got-c.Success) > 1e-9 {
			t.Errorf("%+v: got %v", c, got)
		}
	}
}

func TestLessReliablePeersNeedMoreThreads(t *testing.T) {
	// From the first table: at 0.9, three threads are 0.009 short of the best, two 0.027.
	for availability, want := range map[float64]int{1: 1, 0.99: 1, 0.9: 3, 0.5: 4} {
		if got := Threads(3, 1, availability, 0.01, 4); got != want {
			t.Errorf("availability %v: %d threads, want %d", availability, got, want)
		}
	}
}

func TestRouteFollowsTheFourRules(t *testing.T) {
	homes := []string{"a", "b", "x"}
	up := func(node string) bool { return node != "dead" }
	for _, c := range []struct {
		rank int
		want []string
	}{
		{0, []string{"a", "d", "d", "a"}},
		{1, []string{"b", "e", "g", "b"}},
		{2, []string{"c", "f", "c", "c"}},
	} {
		route := NewRoute(homes, c.rank)
		got := []string{
			route.Choose("first", []string{"a", "b", "c"}, up),
			route.Choose("second", []string{"dead", "d", "e", "f"}, up),
			route.Choose("third", []string{"g", "d", "c"}, up),
			route.Choose("first", []string{"z"}, up),
		}
		if !slices.Equal(got, c.want) {
			t.Errorf("thread %d chose %v, want %v", c.rank, got, c.want)
		}
	}
}
