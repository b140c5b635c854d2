package main

import (
	"encoding/json"
	"fmt"
	"io"
	"math"
	"os"
	"slices"
	"strconv"
	"text/tabwriter"
)

const (
	perSecond    = "per second"
	medianMillis = "median ms"
	p99Millis    = "p99 ms"
	cpuMicros    = "µs of the members' CPU"
	waitMillis   = "longest wait, ms"
	roundTrips   = "round trips"
	idleMiB      = "MiB resident, idle"
	peakMiB      = "MiB resident, peak"
)

// target bounds Kith's median: as a multiple of etcd's, unless it is absolute.
type target struct {
	Bound    float64 `json:"bound"`
	AtLeast  bool    `json:"at_least"`
	Absolute bool    `json:"absolute"`
}

func timesEtcd(most float64) *target { return &target{Bound: most} }
func atMost(most float64) *target    { return &target{Bound: most, Absolute: true} }
func atLeast(least float64) *target  { return &target{Bound: least, AtLeast: true, Absolute: true} }

// targets are those of the works on loopback. The wide-area rows bring their own.
var targets = map[[2]string]*target{
	{putAlone, perSecond}:          {Bound: 1, AtLeast: true},
	{putMany, perSecond}:           {Bound: 2, AtLeast: true},
	{putMany, p99Millis}:           {Bound: 1},
	{getMany, perSecond}:           {Bound: 1.5, AtLeast: true},
	{clientPuts, perSecond}:        {Bound: 1.4, AtLeast: true},
	{clientPutsWithIDs, perSecond}: {Bound: 1.2, AtLeast: true},
	{clientGets, perSecond}:        {Bound: 1.4, AtLeast: true},
	{counting, perSecond}:          {Bound: 20, AtLeast: true},
	{killed, waitMillis}:           {Bound: 0.1},
	{frozen, waitMillis}:           {Bound: 0.2},
	{footprint, idleMiB}:           {Bound: 50, Absolute: true},
	{footprint, peakMiB}:           {Bound: 250, Absolute: true},
	{kubeCreate, waitMillis}:       {Bound: 0.1},
	{etcdPuts, perSecond}:          {Bound: 1, AtLeast: true},
	{etcdRanges, perSecond}:        {Bound: 1, AtLeast: true},
	{watchDelay, medianMillis}:     {Bound: 1.5},
	{manyKeys, filledMiB}:          {Bound: 2},
	{manyKeys, restartedMiB}:       {Bound: 2},
	{manyKeys, restartMillis}:      {Bound: 2},
	{commandLine, medianMillis}:    {Bound: 30, Absolute: true},
}

// figure is one quantity, with each system's value in each run.
type figure struct {
	Work string               `json:"work"`
	Unit string               `json:"unit"`
	Runs map[string][]float64 `json:"runs"`
	// Target is nil if there is none.
	Target *target `json:"target,omitempty"`
}

type results []*figure

func (r *results) add(system, work, unit string, value float64) {
	r.addWithTarget(system, work, unit, value, targets[[2]string{work, unit}])
}

func (r *results) addWithTarget(system, work, unit string, value float64, t *target) {
	fmt.Fprintf(os.Stderr, "%s: %s: %s %s\n", system, work, rounded(value), unit)
	i := slices.IndexFunc(*r, func(f *figure) bool { return f.Work == work && f.Unit == unit })
	if i < 0 {
		i, *r = len(*r), append(*r, &figure{work, unit, map[string][]float64{}, t})
	}
	(*r)[i].Runs[system] = append((*r)[i].Runs[system], value)
}

// summary is a figure with its medians, and its verdict if it has a target.
type summary struct {
	*figure
	Medians map[string]float64 `json:"medians"`
	Ratio   float64            `json:"ratio,omitempty"`
	Met     *bool              `json:"met,omitempty"`
}

func (f *figure) summary() summary {
	s := summary{figure: f, Medians: map[string]float64{}}
	for system, runs := range f.Runs {
		sorted := slices.Sorted(slices.Values(runs))
		s.Medians[system] = (sorted[len(sorted)/2] + sorted[(len(sorted)-1)/2]) / 2
	}
	if s.Medians[etcdName] > 0 {
		s.Ratio = s.Medians[kithName] / s.Medians[etcdName]
	}
	t := f.Target
	if t == nil {
		return s
	}
	measured, known := s.Ratio, s.Ratio > 0
	if t.Absolute {
		measured, known = s.Medians[kithName]
	}
	if known {
		s.Met = new(t.AtLeast && measured >= t.Bound || !t.AtLeast && measured <= t.Bound)
	}
	return s
}

func (r results) printJSON(w io.Writer) error {
	summaries := make([]summary, len(r))
	for i, f := range r {
		summaries[i] = f.summary()
	}
	return json.NewEncoder(w).Encode(summaries)
}

func (r results) printTable(w io.Writer) error {
	table := tabwriter.NewWriter(w, 0, 0, 2, ' ', 0)
	fmt.Fprintln(table, "WORK\tUNIT\tKITH (RANGE)\tETCD (RANGE)\tRATIO\tTARGET\tBARE (RANGE)\tBASELINE (RANGE)")
	for _, f := range r {
		s, ratio := f.summary(), ""
		if s.Ratio > 0 {
			ratio = rounded(s.Ratio)
		}
		fmt.Fprintf(table, "%s\t%s\t%s\t%s\t%s\t%s\t%s\t%s\n", f.Work, f.Unit, s.spread(kithName), s.spread(etcdName), ratio, s.verdict(), s.spread(bareName), s.spread(baselineName))
	}
	return table.Flush()
}

func (s summary) spread(system string) string {
	runs := s.Runs[system]
	if len(runs) == 0 {
		return ""
	}
	return fmt.Sprintf("%s (%s-%s)", rounded(s.Medians[system]), rounded(slices.Min(runs)), rounded(slices.Max(runs)))
}

func (s summary) verdict() string {
	if s.Met == nil {
		return ""
	}
	side, times, outcome := "at most", "x", "MISSED"
	if s.Target.AtLeast {
		side = "at least"
	}
	if s.Target.Absolute {
		times = ""
	}
	if *s.Met {
		outcome = "met"
	}
	return fmt.Sprintf("%s %v%s: %s", side, s.Target.Bound, times, outcome)
}

// rounded keeps three digits, or the whole part.
func rounded(v float64) string {
	if v <= 0 {
		return "0"
	}
	return strconv.FormatFloat(v, 'f', max(0, 2-int(math.Floor(math.Log10(v)))), 64)
}
