package main

import (
	"context"
	"regexp"
	"slices"

	"example.com/kith/api"
	"example.com/kith/api/client"
	"example.com/kith/consensus/quorum/advisor"
	"example.com/kith/consensus/quorum/spec"
	"example.com/kith/internal/display"
)

// adviseGroup advises on a running group, by the monitored reliabilities.
func (a *app) adviseGroup(flags *adviseFlags, tolerateGiven bool) error {
	if len(flags.availability) > 0 || flags.nodes != 0 {
		return api.Errorf(api.ErrInvalid, "--group takes the nodes and their availability from the monitor; leave out --node-availability and --nodes")
	}
	if err := api.CheckName("group", flags.group); err != nil {
		return err
	}
	share, err := spec.Chance(flags.readShare)
	if err != nil {
		return inFlag("read-share", err)
	}
	return a.caller.call(func(ctx context.Context, peer *client.Client) error {
		group, err := peer.Group(ctx, flags.group)
		if err != nil {
			return err
		}
		members, err := peer.Members(ctx)
		if err != nil {
			return err
		}
		names, reliability := monitored(group, members)
		goal := advisor.Monitored(reliability, share)
		if tolerateGiven {
			goal.Tolerate = flags.tolerate
		}
		if err := checkCount("tolerate", goal.Tolerate, 0, goal.MostTolerated()); err != nil {
			return err
		}
		doc := advise(goal)
		doc.Peers, doc.Quorum = names, spec.Weighted(names, doc.Best.Votes, doc.Best.Read, doc.Best.Write)
		doc.Command = "peer group set " + display.ShellWord(group.Name) + " --quorum " + doc.Quorum
		return a.console.print(doc, adviceText(doc))
	})
}

var fitsShortForm = regexp.MustCompile(`^[\w.-]+$`)

// monitored returns a word that names each of a group's members, and its reliability.
func monitored(group client.Group, members []client.Member) (names []string, reliability []float64) {
	for _, replica := range group.Members {
		name, r := replica.ID, 0.0
		namesake := func(m client.Member) bool { return m.Name == replica.Name && m.ID != replica.ID }
		if fitsShortForm.MatchString(replica.Name) && !slices.ContainsFunc(members, namesake) {
			name = replica.Name
		}
		if i := slices.IndexFunc(members, func(m client.Member) bool { return m.ID == replica.ID }); i >= 0 && members[i].State == client.Alive {
			r = members[i].ARP.Reliability
		}
		names, reliability = append(names, name), append(reliability, r)
	}
	return names, reliability
}
