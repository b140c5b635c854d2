package main

import (
	"fmt"

	"example.com/kith/api"
	"example.com/kith/api/client"
	"example.com/kith/consensus/quorum"
	"example.com/kith/consensus/quorum/spec"
)

// setQuorum puts the system of a --quorum flag into settings, and the peers that
// it names. It refuses an unsafe one without asking a peer.
func setQuorum(settings *client.GroupSettings, arg string) error {
	file, err := readQuorumFile(arg)
	if err != nil {
		return err
	}
	s, err := file.Spec()
	if err == nil && file.ListsGroups() {
		s, _, err = file.Find()
	}
	if err != nil {
		return err
	}
	if len(s.Peers) > 0 {
		if len(settings.Members)+len(settings.Add)+len(settings.Remove) > 0 {
			return api.Errorf(api.ErrInvalid, "the quorum system names its peers; leave out --members, --add and --remove")
		}
		settings.Members = s.Peers
	}
	if n := s.Plan.Members(); n > 0 {
		s.Peers = settings.Members
		if _, err := s.Build(make([]string, n)); err != nil {
			return err
		}
	}
	if s.Form == spec.Custom {
		settings.Voting = votingOf(s.Plan)
	} else {
		settings.Quorum = s.Form
	}
	return nil
}

func votingOf(plan quorum.Plan) *client.Voting {
	m := plan.Proto("")
	v := &client.Voting{ReadDims: m.ReadDims, WriteDims: m.WriteDims, Levels: make([][]client.Dimension, len(m.Levels))}
	for i, level := range m.Levels {
		for _, d := range level.Dimensions {
			v.Levels[i] = append(v.Levels[i], client.Dimension{Votes: d.Votes, Read: d.Read, Write: d.Write})
		}
	}
	return v
}

// onlyDimension returns the votes of a group under weighted voting, or else nil.
func onlyDimension(group client.Group) *client.Dimension {
	if v := group.Voting; v != nil && len(v.Levels) == 1 && len(v.Levels[0]) == 1 {
		return &v.Levels[0][0]
	}
	return nil
}

// addSeats gives the table of a group's members their seats, and their votes,
// where the quorum system has such.
func addSeats(rows [][]string, group client.Group) {
	if group.Voting == nil {
		return
	}
	weighted := onlyDimension(group)
	rows[0] = append(rows[0], "SEAT")
	if weighted != nil {
		rows[0] = append(rows[0], "VOTES")
	}
	for i, m := range group.Members {
		rows[i+1] = append(rows[i+1], fmt.Sprint(m.Seat))
		if weighted != nil && m.Seat >= 1 && m.Seat <= len(weighted.Votes) {
			rows[i+1] = append(rows[i+1], fmt.Sprint(weighted.Votes[m.Seat-1]))
		}
	}
}

func quorumSummary(group client.Group) string {
	if weighted := onlyDimension(group); weighted != nil {
		return fmt.Sprintf("Quorum: %s. Votes to read: %d; to write: %d.\n", plain(group.Quorum), weighted.Read, weighted.Write)
	}
	return fmt.Sprintf("Quorum: %s.\n", plain(group.Quorum))
}
