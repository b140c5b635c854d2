package main

import (
	"encoding/json"
	"errors"
	"fmt"
	"math"
	"os"
	"path/filepath"
	"reflect"
	"slices"
	"strings"
	"testing"
)

func fileWith(t *testing.T, text string) string {
	path := filepath.Join(t.TempDir(), "quorum.yaml")
	if err := os.WriteFile(path, []byte(text), 0o600); err != nil {
		t.Fatal(err)
	}
	return path
}

func quorumJSON[T any](t *testing.T, args ...string) (doc T) {
	t.Helper()
	code, stdout, stderr := runLine(t, slices.Concat([]string{"quorum", "--json"}, args)...)
	if err := json.Unmarshal([]byte(stdout), &doc); code != 0 || err != nil {
		t.Fatalf("%v: exit %d, %v, %s", args, code, err, stderr)
	}
	return doc
}

func readCases[T any](t *testing.T, path string, count int) (cases []T) {
	raw, err := os.ReadFile(path)
	if err := errors.Join(err, json.Unmarshal(raw, &cases)); err != nil || len(cases) != count {
		t.Fatal(len(cases), err)
	}
	return cases
}

type votingCase struct {
	ID       string
	Input    json.RawMessage
	Expected struct {
		Groups [][]int
		Reads  [][]int `json:"read_groups"`
		Writes [][]int `json:"write_groups"`
		Meet   *bool   `json:"pairwise_intersecting"`
		Count  int     `json:"group_count"`
		Size   int     `json:"group_size"`
	}
}

func TestVotingCasesOfThePapers(t *testing.T) {
	dimensionsInPaper := map[string]int{"mdv-t2": 4, "mdv-t3": 5, "four-coordinators": 1}
	for _, c := range readCases[votingCase](t, "../../consensus/quorum/testdata/papers.json", 18) {
		path, want := fileWith(t, string(c.Input)), c.Expected
		if want.Meet != nil && !*want.Meet {
			if code, _, stderr := runLine(t, "quorum", "analyze", path); code != 2 || !strings.Contains(stderr, "could both write") {
				t.Errorf("%s: exit %d, %s", c.ID, code, stderr)
			}
			continue
		}
		got := quorumJSON[analysisDoc](t, "analyze", path, "--node-availability", "0.9")
		if want.Size > 0 {
			if groups := got.WriteGroups; len(groups) != want.Count || len(groups[0]) != want.Size || len(groups[want.Count-1]) != want.Size {
				t.Errorf("%s: %d groups", c.ID, len(groups))
			}
			continue
		}
		listed := map[string]any{"read_groups": want.Reads, "write_groups": want.Writes}
		if want.Groups != nil {
			listed, want.Reads, want.Writes = map[string]any{"groups": want.Groups}, want.Groups, want.Groups
		}
		text, _ := json.Marshal(listed)
		list := fileWith(t, string(text))
		_, found, _ := runLine(t, "quorum", "find", list)
		for _, got := range []analysisDoc{got, quorumJSON[analysisDoc](t, "analyze", list), quorumJSON[analysisDoc](t, "analyze", fileWith(t, found))} {
			if !reflect.DeepEqual(got.ReadGroups, want.Reads) || !reflect.DeepEqual(got.WriteGroups, want.Writes) {
				t.Errorf("%s: reads %v, writes %v", c.ID, got.ReadGroups, got.WriteGroups)
			}
		}
		if most, dims := dimensionsInPaper[c.ID], len(quorumJSON[votesDoc](t, "find", list).Read); most > 0 && dims > most {
			t.Errorf("%s: %d dimensions", c.ID, dims)
		}
	}
}

func TestPETCasesOfThePaper(t *testing.T) {
	for _, c := range readCases[struct {
		ID, Kind        string
		Input, Expected map[string]any
	}](t, "testdata/pet.json", 48) {
		if c.Kind == "pet_quorum_size" {
			for i, n := range c.Input["N"].([]any) {
				if got := quorumJSON[petDoc](t, "pet", fmt.Sprint("--replicas=", n)); float64(got.ReplicasNeeded) != c.Expected["replicas_needed"].([]any)[i] {
					t.Errorf("%v replicas: %+v", n, got)
				}
			}
			continue
		}
		args := []string{"pet", fmt.Sprint("--disjoint=", c.Kind == "pet_success_disjoint_threads")}
		for key, flag := range map[string]string{"N": "replicas", "l": "sites", "m": "threads", "p": "node-availability", "target": "target"} {
			if value, given := c.Input[key]; given {
				args = append(args, fmt.Sprintf("--%s=%v", flag, value))
			}
		}
		got := quorumJSON[petDoc](t, args...)
		if m, asked := c.Expected["m"]; math.Abs(got.Success-c.Expected["success"].(float64)) > 1e-9 || asked && m != float64(got.Threads) {
			t.Errorf("%s: %+v", c.ID, got)
		}
	}
}

func TestWaysToWriteOneSystem(t *testing.T) {
	for form, files := range map[string][]string{
		"weighted:2,1,1,1": {
			"votes: [2, 1, 1, 1]",
			"\ufeffvotes:\r\n  - [2]\r\n  - [1]\r\n  - [1]\r\n  - [1.0]\r\nread: 3\r\n",
			`{"votes": [[2],[1],[1],[1]], "quorum": ["3"]}`,
			"system: 'Weighted: a=2, b=1, c=1, d=1:write=3'",
			"groups: [[a,b], [a,c], [a,d], [b,c,d], [a,b,c]]",
			"system: tree:3×2",
		},
		"zones:3,1,1":          {"zones: {eu: [a, b, c], sa: [d], us: e}", "peers: [a,b,c,d,e]\nzones: {x: [5], y: [d], z: [1,2,c]}"},
		"grid:2x2":             {"read_groups: [[1,2], [1,4], [2,3], [3,4]]", "votes: [[1,0],[0,1],[1,0],[0,1]]\nread: [1,1]\nread_dims: 2"},
		"read-one-write-all:2": {"system: rowa\npeers: [a, b]", "system: majority\navailability: [99%, 0.99]"},
	} {
		want := quorumJSON[analysisDoc](t, "analyze", form)
		for _, text := range files {
			got := quorumJSON[analysisDoc](t, "analyze", fileWith(t, text))
			if !reflect.DeepEqual(got.ReadGroups, want.ReadGroups) || !reflect.DeepEqual(got.WriteGroups, want.WriteGroups) ||
				math.Abs(got.WriteAvailability-want.WriteAvailability) > 1e-12 {
				t.Errorf("%q is not %s: %+v", text, form, got)
			}
		}
	}
}

func TestAvailabilityFromEachSite(t *testing.T) {
	got := quorumJSON[analysisDoc](t, "analyze", fileWith(t, `
system: weighted:a=1,b=0
availability: 0.9
sites: {office: 50%}
links:
  - {between: [a, b], reliability: 0.8}
  - {between: [office, 2], reliability: 1}
`)).Sites
	for i, want := range []siteDoc{{"a", 0.9, 0.9}, {"b", 0.648, 0.648}, {"office", 0.324, 0.324}} {
		if got[i].Site != want.Site || math.Abs(got[i].Write-want.Write) > 1e-12 {
			t.Errorf("got %+v, want %+v", got[i], want)
		}
	}
}

func TestAdviceCanBeAnalyzed(t *testing.T) {
	const up = "--node-availability=0.99,0.6,0.9,0.9,0.7"
	advice := quorumJSON[adviceDoc](t, "advise", up, "--read-share", "90%")
	got := quorumJSON[analysisDoc](t, "analyze", advice.Quorum, up)
	if overall := 0.9*got.ReadAvailability + 0.1*got.WriteAvailability; math.Abs(overall-advice.Best.Availability) > 1e-12 || overall <= advice.Majority.Availability {
		t.Errorf("%+v, but %+v", advice, got)
	}
}

func TestBadQuorumInputExitsWith2(t *testing.T) {
	refused := func(want string, args ...string) {
		t.Helper()
		if code, stdout, stderr := runLine(t, append([]string{"quorum"}, args...)...); code != 2 || stdout != "" || !strings.Contains(stderr, want) {
			t.Errorf("%.100q: exit %d, %q, %q; want %q", args, code, stdout, stderr, want)
		}
	}
	for text, want := range map[string]string{
		"":                                    "no quorum system",
		"votes: [1, null]":                    "item 2 is empty",
		"vote: [1]":                           `did you mean "votes"`,
		"votes: [1, 1.5]":                     "line 1",
		"votes: [[1,1],[1]]\ndims: 1":         "row 2",
		"votes: [[1,1],[1,1]]":                "read_dims",
		"votes: [1,1]\nread_dims: 0":          "read_dims is 0",
		"votes: [1,1,1,1]\nquorum: 2":         "{1,2} and {3,4}",
		"votes: [1,1,1]\nread: 1\nwrite: 2":   "a read by {3} would miss a write by {1,2}",
		"votes: [1,1]\npeers: [a]":            "peers names 1",
		"votes: [1]\ngroups: [[1]]":           "keep one",
		"groups: [[a,b],[c]]":                 "{a,b} and {c}",
		"groups: [[0,1]]":                     `no node "0"`,
		"groups: [[1],[]]":                    "number 2 is empty",
		"groups: []":                          "none is listed",
		"zones: {x: [a], y: [a]}":             "exactly one zone",
		"votes: 1\nlinks: [{between: [1,2]}]": "link 1",
		"votes: [&a [" + strings.Repeat("1,", 9000) + "1]" + strings.Repeat(",*a", 9000) + "]": "too many values",
	} {
		refused(want, "analyze", fileWith(t, text))
	}
	for line, want := range map[string]string{
		"analyze nowhere.yaml":                              "no file",
		"analyze grid:3":                                    "ROWSxCOLUMNS",
		"analyze grid:9x9":                                  "limit of 64",
		"analyze tree:64x64":                                "limit of 64",
		"analyze majority":                                  "majority:5",
		"analyze zones":                                     "zones:3x3",
		"analyze weighted:a=1,1":                            "every vote",
		"analyze grid:2x2 --node-availability 99":           "not a probability",
		"analyze grid:2x2 --node-availability NaN":          "not a probability",
		"analyze grid:2x2 --node-availability .9,.9":        "2 availabilities for 4",
		"find grid:2x2":                                     "no groups",
		"advise":                                            "--node-availability",
		"advise --node-availability .9 --nodes 1000":        "from 1 to 64",
		"advise --node-availability .9,.9,.9 --tolerate 2":  "from 0 to 1",
		"advise --node-availability .9,.9 --read-share 1.1": "--read-share",
		"pet --replicas 0":                                  "--replicas is 0",
		"pet --replicas 60 --sites 60":                      "too many cases",
		"pet --target 1":                                    "reach only",
	} {
		refused(want, strings.Fields(line)...)
	}
}

func TestAdviceSaysWhenAMajorityIsAsGood(t *testing.T) {
	for up, want := range map[string]bool{"0.9,0.9,0.9": true, "0.99,0.6,0.6": false} {
		code, stdout, _ := runLine(t, "quorum", "advise", "--node-availability", up)
		if code != 0 || strings.Contains(stdout, "no better than --quorum majority") != want {
			t.Errorf("%s: exit %d, %s", up, code, stdout)
		}
	}
}
