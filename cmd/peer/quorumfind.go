package main

import (
	"encoding/json"
	"errors"
	"fmt"
	"strings"

	"github.com/spf13/cobra"

	"example.com/kith/api"
	"example.com/kith/consensus/quorum"
)

// votesDoc is itself a quorum file.
type votesDoc struct {
	Peers     []string `json:"peers,omitempty"`
	Votes     [][]int  `json:"votes"`
	Read      []int    `json:"read"`
	Write     []int    `json:"write"`
	ReadDims  int      `json:"read_dims"`
	WriteDims int      `json:"write_dims"`
}

func findVotesCommand(a *app) *cobra.Command {
	return &cobra.Command{
		Use:   "find FILE",
		Short: "Find votes for a list of groups",
		Long: `Find votes, in few dimensions, whose quorums are exactly the groups that FILE lists
under groups, or under read_groups and write_groups. The output is a quorum file.`,
		Example: `  echo 'groups: [[1,2], [2,3], [2,4], [1,3,4]]' > groups.yaml
  peer quorum find groups.yaml > votes.yaml`,
		RunE: func(_ *cobra.Command, args []string) error {
			doc, err := findVotes(a.console, args[0])
			if err != nil {
				return inQuorumFile(args[0], err)
			}
			return a.console.print(doc, votesYAML(doc))
		},
	}
}

func findVotes(con *console, arg string) (doc votesDoc, err error) {
	file, err := readQuorumFile(arg)
	if err != nil {
		return doc, err
	}
	if !file.ListsGroups() {
		return doc, api.Errorf(api.ErrInvalid, "no groups are listed; give a file such as `groups: [[1,2], [1,3], [2,3]]`")
	}
	s, hurried, err := file.Find()
	if err != nil {
		return doc, err
	}
	if _, err := s.Build(make([]string, s.Size())); err != nil {
		if _, disjoint := errors.AsType[*quorum.DisjointError](err); disjoint && file.Groups != nil {
			err = fmt.Errorf("%w, or list them as read_groups", err)
		}
		return doc, err
	}
	if hurried {
		fmt.Fprintln(con.stderr, "The search was cut short. These votes are exact, but fewer dimensions may do.")
	}
	level := s.Plan.Levels[0]
	return votesDoc{s.Peers, level.Votes, level.Read, level.Write, s.Plan.ReadDims, s.Plan.WriteDims}, nil
}

func votesYAML(doc votesDoc) string {
	flow := func(list any) []byte {
		text, _ := json.Marshal(list) // numbers and strings cannot fail
		return text
	}
	var out strings.Builder
	if doc.Peers != nil {
		fmt.Fprintf(&out, "peers: %s\n", plain(string(flow(doc.Peers))))
	}
	fmt.Fprintf(&out, "votes: # a row for each node; dimensions: %d\n", len(doc.Read))
	for _, row := range doc.Votes {
		fmt.Fprintf(&out, "  - %s\n", flow(row))
	}
	fmt.Fprintf(&out, "read: %s\nwrite: %s\nread_dims: %d\nwrite_dims: %d\n", flow(doc.Read), flow(doc.Write), doc.ReadDims, doc.WriteDims)
	return out.String()
}
