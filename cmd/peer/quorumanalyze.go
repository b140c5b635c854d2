package main

import (
	"fmt"
	"strings"

	"github.com/spf13/cobra"

	"example.com/kith/api"
	"example.com/kith/consensus/quorum"
	"example.com/kith/consensus/quorum/analysis"
	"example.com/kith/consensus/quorum/spec"
)

// assumedAvailability stands in where neither a flag nor the file gives one.
const assumedAvailability = "0.99"

type analysisDoc struct {
	Nodes             int       `json:"nodes"`
	Peers             []string  `json:"peers,omitempty"`
	NodeAvailability  []float64 `json:"node_availability"`
	ReadGroups        [][]int   `json:"read_groups"`
	WriteGroups       [][]int   `json:"write_groups"`
	ReadGroupCount    uint64    `json:"read_group_count"`
	WriteGroupCount   uint64    `json:"write_group_count"`
	ReadAvailability  float64   `json:"read_availability"`
	WriteAvailability float64   `json:"write_availability"`
	ReadTolerates     int       `json:"read_failures_tolerated"`
	WriteTolerates    int       `json:"write_failures_tolerated"`
	ReadLoad          float64   `json:"read_load"`
	WriteLoad         float64   `json:"write_load"`
	LoadIsBound       bool      `json:"load_is_upper_bound,omitempty"`
	Sites             []siteDoc `json:"sites,omitempty"`
	SitesMargin       float64   `json:"sites_estimated_within,omitempty"`
}

type siteDoc struct {
	Site  string  `json:"site"`
	Read  float64 `json:"read_availability"`
	Write float64 `json:"write_availability"`
}

func analyzeCommand(a *app) *cobra.Command {
	var availability []string
	cmd := &cobra.Command{
		Use:        "analyze FILE|FORM",
		SuggestFor: []string{"analyse"},
		Short:      "Show a quorum system's groups, availability and load",
		Long: `Show a quorum system's minimal groups, how often it can read and write, how many
failures it survives and the load on its busiest node. If the file has links, also
show the availability from each site. No peer needs to run.

FILE is YAML or JSON. FORM is majority:5, read-one-write-all:3, zones:3x3, grid:3x3,
tree:2x3, hierarchy:3x3x3 or weighted:2,1,1,1.`,
		Example: `  peer quorum analyze zones:3x3 --node-availability 0.95
  peer quorum analyze weighted:2,1,1,1 --node-availability 0.99,0.9,0.9,0.9
  peer quorum analyze votes.yaml --node-availability 0.9 --json`,
		RunE: func(_ *cobra.Command, args []string) error {
			if _, err := spec.Chances(availability, 0); err != nil {
				return inFlag("node-availability", err)
			}
			doc, report, err := analyze(args[0], availability)
			if err != nil {
				return inQuorumFile(args[0], err)
			}
			return a.console.print(doc, analysisText(doc, report))
		},
	}
	cmd.Flags().StringSliceVar(&availability, "node-availability", nil,
		"the chance `P` that a node is up, or a list with one for each (default: the file's, or "+assumedAvailability+")")
	return cmd
}

func analyze(arg string, availability []string) (doc analysisDoc, r analysis.Report, err error) {
	file, err := readQuorumFile(arg)
	if err != nil {
		return doc, r, err
	}
	if len(availability) == 0 {
		availability = file.Availability
		if len(availability) == 0 {
			availability = []string{assumedAvailability}
		}
	}
	s, err := file.Spec()
	if err != nil {
		return doc, r, err
	}
	if _, auto := spec.ReadShare(s.Form); auto {
		return doc, r, api.Errorf(api.ErrInvalid, "auto has no fixed votes; `peer quorum advise` shows those that it would choose")
	}
	if s.Size() == 0 && len(availability) == 1 && s.Form != spec.Zones {
		return doc, r, api.Errorf(api.ErrInvalid, "say how many nodes there are, as in %s:5", s.Form)
	}
	up, err := spec.Chances(availability, s.Size())
	if err != nil {
		return doc, r, err
	}
	system, err := s.Build(make([]string, len(up)))
	if err != nil {
		return doc, r, err
	}
	if r, err = analysis.Analyze(system, up); err != nil {
		return doc, r, err
	}
	doc = analysisDoc{
		Nodes: len(up), Peers: s.Peers, NodeAvailability: up,
		ReadGroups: nodeNumbers(r.Read.Groups), WriteGroups: nodeNumbers(r.Write.Groups),
		ReadGroupCount: r.Read.Count, WriteGroupCount: r.Write.Count,
		ReadAvailability: r.Read.Availability, WriteAvailability: r.Write.Availability,
		ReadTolerates: r.Read.Tolerates, WriteTolerates: r.Write.Tolerates,
		ReadLoad: r.Read.Load, WriteLoad: r.Write.Load, LoadIsBound: r.Read.LoadIsBound || r.Write.LoadIsBound,
	}
	if len(file.Links)+len(file.Sites) > 0 {
		err = doc.addSites(file, system)
	}
	return doc, r, err
}

func (doc *analysisDoc) addSites(file *spec.File, system *quorum.Voting) error {
	network, others, err := file.Network(doc.Peers, doc.NodeAvailability)
	if err != nil {
		return err
	}
	views, margin, err := analysis.Views(system, network)
	doc.SitesMargin = margin
	for i, view := range views {
		name := nodeName(i, doc.Peers)
		if i >= doc.Nodes {
			name = others[i-doc.Nodes]
		}
		doc.Sites = append(doc.Sites, siteDoc{name, view.Read, view.Write})
	}
	return err
}

func analysisText(doc analysisDoc, r analysis.Report) string {
	row := func(title string, cell func(analysis.Quorums) string) []string {
		return []string{title, cell(r.Read), cell(r.Write)}
	}
	text := fmt.Sprintf("Nodes: %d, up %s of the time.\n\n", doc.Nodes, availabilityText(doc.NodeAvailability)) + table(
		[]string{"", "READ", "WRITE"},
		row("Availability", func(q analysis.Quorums) string { return chanceText(q.Availability) }),
		row("Failures always survived", func(q analysis.Quorums) string { return fmt.Sprint(q.Tolerates) }),
		row("Failures survived at best", func(q analysis.Quorums) string { return fmt.Sprint(doc.Nodes - q.Smallest) }),
		row("Load on the busiest node", func(q analysis.Quorums) string {
			if q.LoadIsBound {
				return fmt.Sprintf("at most %.1f%%", 100*q.Load)
			}
			return fmt.Sprintf("%.1f%%", 100*q.Load)
		}),
		row("Smallest group", func(q analysis.Quorums) string { return fmt.Sprint(q.Smallest) }),
		row("Minimal groups", func(q analysis.Quorums) string { return fmt.Sprint(q.Count) }),
	) + "\nRead groups:  " + groupsText(r.Read, doc.Peers) + "\nWrite groups: " + groupsText(r.Write, doc.Peers) + "\n"
	if doc.Sites == nil {
		return text
	}
	rows := [][]string{{"FROM SITE", "READ", "WRITE"}}
	for _, site := range doc.Sites {
		rows = append(rows, []string{site.Site, chanceText(site.Read), chanceText(site.Write)})
	}
	text += "\n" + table(rows...)
	if doc.SitesMargin > 0 {
		text += fmt.Sprintf("These are estimates from sampling, within %.2g at 95%% confidence.\n", doc.SitesMargin)
	}
	return text
}

func availabilityText(up []float64) string {
	low, high := 1.0, 0.0
	for _, p := range up {
		low, high = min(low, p), max(high, p)
	}
	if low == high {
		return fmt.Sprintf("%.10g%%", 100*low)
	}
	return fmt.Sprintf("%.10g%% to %.10g%%", 100*low, 100*high)
}

func groupsText(q analysis.Quorums, names []string) string {
	const most = 30
	if q.Groups == nil {
		return "too many to list"
	}
	var shown []string
	for _, group := range q.Groups[:min(most, len(q.Groups))] {
		shown = append(shown, plain(group.Format(names)))
	}
	if len(q.Groups) > most {
		shown = append(shown, fmt.Sprintf("and %d more, which --json lists", len(q.Groups)-most))
	}
	return strings.Join(shown, " ")
}
