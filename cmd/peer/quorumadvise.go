package main

import (
	"fmt"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"example.com/kith/api"
	"example.com/kith/consensus/quorum"
	"example.com/kith/consensus/quorum/advisor"
	"example.com/kith/consensus/quorum/spec"
)

type adviceDoc struct {
	Peers            []string  `json:"peers,omitempty"`
	NodeAvailability []float64 `json:"node_availability"`
	ReadShare        float64   `json:"read_share"`
	Tolerate         int       `json:"tolerate"`
	Best             choiceDoc `json:"best"`
	Majority         choiceDoc `json:"majority"`
	Optimal          bool      `json:"optimal"`
	Quorum           string    `json:"quorum"`
	Command          string    `json:"command,omitempty"`

	fragile bool // one failure can stop writes, and need not
}

type choiceDoc struct {
	Votes             []int   `json:"votes"`
	Read              int     `json:"read"`
	Write             int     `json:"write"`
	Availability      float64 `json:"availability"`
	ReadAvailability  float64 `json:"read_availability"`
	WriteAvailability float64 `json:"write_availability"`
}

type adviseFlags struct {
	availability     []string
	readShare, group string
	nodes, tolerate  int
}

func adviseCommand(a *app) *cobra.Command {
	var flags adviseFlags
	cmd := &cobra.Command{
		Use:   "advise",
		Short: "Find the votes under which the most operations succeed",
		Long: `Find the votes and quorums under which the most operations succeed, and show them
beside plain majority. With --group, the nodes are that group's replicas, with their
monitored reliabilities, and the command that applies the advice is printed.`,
		Example: `  peer quorum advise --node-availability 0.99,0.99,0.9,0.9,0.6 --read-share 0.9
  peer quorum advise --nodes 5 --node-availability 0.9 --read-share 0.99 --tolerate 1
  peer quorum advise --group main`,
		RunE: func(cmd *cobra.Command, _ []string) error {
			if cmd.Flags().Changed("group") {
				return a.adviseGroup(&flags, cmd.Flags().Changed("tolerate"))
			}
			goal, err := flags.goal()
			if err != nil {
				return err
			}
			doc := advise(goal)
			return a.console.print(doc, adviceText(doc))
		},
	}
	cmd.Flags().StringSliceVar(&flags.availability, "node-availability", nil, "the chance `P` that each node is up, as a list")
	cmd.Flags().IntVar(&flags.nodes, "nodes", 0, "there are `N` nodes, all with the one --node-availability")
	cmd.Flags().StringVar(&flags.readShare, "read-share", fmt.Sprint(spec.DefaultReadShare), "the `SHARE` of operations that are reads")
	cmd.Flags().IntVar(&flags.tolerate, "tolerate", 0, "writes must survive the failure of any `N` nodes (with --group: 1)")
	cmd.Flags().StringVar(&flags.group, "group", "", "advise on this running `GROUP`")
	return cmd
}

func (f *adviseFlags) goal() (goal advisor.Goal, err error) {
	if len(f.availability) == 0 || len(f.availability) == 1 && f.nodes == 0 {
		return goal, api.Errorf(api.ErrInvalid, "list each node's availability, as in --node-availability 0.99,0.9,0.9, or give one and --nodes, or name a --group")
	}
	if f.nodes < 0 || max(f.nodes, len(f.availability)) > quorum.MaxMembers {
		return goal, api.Errorf(api.ErrInvalid, "there must be from 1 to %d nodes", quorum.MaxMembers)
	}
	if goal.Availability, err = spec.Chances(f.availability, f.nodes); err != nil {
		return goal, inFlag("node-availability", err)
	}
	if goal.ReadShare, err = spec.Chance(f.readShare); err != nil {
		return goal, inFlag("read-share", err)
	}
	goal.Tolerate = f.tolerate
	return goal, checkCount("tolerate", f.tolerate, 0, goal.MostTolerated())
}

func advise(goal advisor.Goal) adviceDoc {
	describe := func(c advisor.Choice) choiceDoc {
		return choiceDoc{c.Votes, c.Read, c.Write, 1 - c.Failure, 1 - c.ReadFailure, 1 - c.WriteFailure}
	}
	best, proven := goal.Best()
	total := best.Read + best.Write - 1
	return adviceDoc{
		fragile:          total-slices.Max(best.Votes) < best.Write && goal.MostTolerated() > 0,
		NodeAvailability: goal.Availability, ReadShare: goal.ReadShare, Tolerate: goal.Tolerate,
		Best: describe(best), Majority: describe(goal.Majority()), Optimal: proven,
		Quorum: spec.Weighted(nil, best.Votes, best.Read, best.Write),
	}
}

// roundingError is the most by which two sums of the same chances differ.
const roundingError = 1e-15

func adviceText(doc adviceDoc) string {
	nodes := [][]string{{"NODE", "AVAILABILITY", "VOTES"}}
	for i, up := range doc.NodeAvailability {
		nodes = append(nodes, []string{nodeName(i, doc.Peers), fmt.Sprintf("%.6g", up), fmt.Sprint(doc.Best.Votes[i])})
	}
	row := func(title string, cell func(choiceDoc) string) []string {
		return []string{title, cell(doc.Best), cell(doc.Majority)}
	}
	var out strings.Builder
	out.WriteString(table(nodes...) + "\n" + table(
		[]string{"", "ADVISED", "MAJORITY"},
		row("Votes to read", func(c choiceDoc) string { return fmt.Sprint(c.Read) }),
		row("Votes to write", func(c choiceDoc) string { return fmt.Sprint(c.Write) }),
		row("Read availability", func(c choiceDoc) string { return chanceText(c.ReadAvailability) }),
		row("Write availability", func(c choiceDoc) string { return chanceText(c.WriteAvailability) }),
		row(fmt.Sprintf("Overall, at %.4g%% reads", 100*doc.ReadShare), func(c choiceDoc) string { return chanceText(c.Availability) }),
	) + "\n")
	if !doc.Optimal {
		out.WriteString("This is the best that a limited search found; a slightly better one may exist.\n")
	}
	if doc.Best.Availability <= doc.Majority.Availability+roundingError {
		out.WriteString("This is no better than --quorum majority, the default.\n")
	}
	if doc.fragile {
		out.WriteString("One failure can stop writes under this advice; --tolerate 1 rules that out.\n")
	}
	if doc.Command != "" {
		return out.String() + "To apply it:\n  " + plain(doc.Command) + "\n"
	}
	return out.String() + "To use it: --quorum " + doc.Quorum + "\n"
}
