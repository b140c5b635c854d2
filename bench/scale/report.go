package main

import (
	"encoding/json"
	"fmt"
	"io"
	"os"
	"slices"
	"text/tabwriter"
)

// The figures. One that each member has is a median, and is followed by the greatest.
const (
	formSeconds       = "Joining one by one, s"
	formSuspicions    = "False suspicions while joining"
	idleCPU           = "Idle CPU, ms/s"
	idleTraffic       = "Idle traffic, B/s"
	memory            = "Anonymous memory, MiB"
	connections       = "TCP connections"
	goroutines        = "Goroutines"
	frozenSeconds     = "A frozen member is dead everywhere, s"
	joinCPU           = "One join, s of all members' CPU"
	starvedSuspicions = "False suspicions while starved"
	restartSeconds    = "All restart and see each other, s"
	restartSuspicions = "False suspicions while restarting"
	most              = ", most"
)

// Kith's figures are at most these, or these multiples of Serf's.
var (
	limits    = map[string]float64{joinCPU: 1, memory: 30, goroutines: 350, restartSeconds: 90}
	multiples = map[string]float64{idleCPU: 2.5, idleTraffic: 4, frozenSeconds: 0.5}
)

type figure struct {
	What   string             `json:"what"`
	Size   int                `json:"size"`
	Values map[string]float64 `json:"values"`
	Limit  float64            `json:"limit,omitempty"`
}

type report []*figure

func (r *report) add(system string, size int, what string, value float64) {
	fmt.Fprintf(os.Stderr, "%s at %d: %s: %.4g\n", system, size, what, value)
	i := slices.IndexFunc(*r, func(f *figure) bool { return f.What == what && f.Size == size })
	if i < 0 {
		i, *r = len(*r), append(*r, &figure{What: what, Size: size, Values: map[string]float64{}})
	}
	f := (*r)[i]
	f.Values[system] = value
	reference := f
	if what == idleCPU { // which is held to Serf's in the first network
		reference = (*r)[slices.IndexFunc(*r, func(f *figure) bool { return f.What == what })]
	}
	f.Limit = limits[what] + multiples[what]*reference.Values[serfName]
}

func (r report) printJSON(w io.Writer) error { return json.NewEncoder(w).Encode(r) }

func (r report) printTable(w io.Writer) error {
	table := tabwriter.NewWriter(w, 0, 0, 2, ' ', 0)
	fmt.Fprintln(table, "MEMBERS\tFIGURE\tKITH\tSERF\tTARGET")
	for _, f := range r {
		fmt.Fprintf(table, "%d\t%s\t%s\t%s\t%s\n", f.Size, f.What, f.text(kithName), f.text(serfName), f.verdict())
	}
	return table.Flush()
}

func (f *figure) text(system string) string {
	if value, ok := f.Values[system]; ok {
		return fmt.Sprintf("%.4g", value)
	}
	return ""
}

func (f *figure) verdict() string {
	switch value, measured := f.Values[kithName]; {
	case f.Limit == 0 || !measured:
		return ""
	case value > f.Limit:
		return fmt.Sprintf("at most %.4g: MISSED", f.Limit)
	}
	return fmt.Sprintf("at most %.4g: met", f.Limit)
}
