package main

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"example.com/kith/api"
	"example.com/kith/api/client"
)

func addAudience(cmd *cobra.Command, to *client.Audience) {
	cmd.Flags().StringVar(&to.Where, "where", "", "only the members that match this CEL `EXPR`")
	cmd.Flags().BoolVar(&to.OnlyAlive, "alive", false, "leave out the members known to be dead, which otherwise count as missing")
	cmd.Flags().IntVar(&to.Fanout, "fanout", 0, "each peer passes it to at most `K` others; 1 is one after another (default 24)")
}

// payload returns the optional argument after a name.
func payload(con *console, args []string) ([]byte, error) {
	if len(args) < 2 {
		return nil, nil
	}
	return con.input(args[1])
}

type queryReply struct {
	PeerID   string        `json:"peer_id"`
	PeerName string        `json:"peer_name"`
	Text     string        `json:"reply"`
	Data     []byte        `json:"reply_base64"`
	Error    string        `json:"error,omitempty"`
	Elapsed  time.Duration `json:"elapsed_ns"`
}

type queryAnswer struct {
	client.QueryResult
	Replies []queryReply `json:"replies"`
}

func queryCommand(a *app) *cobra.Command {
	var to client.Audience
	cmd := &cobra.Command{
		Use:        "query NAME [ARGS|-]",
		SuggestFor: []string{"ping", "ask"},
		Short:      "Ask every member, and print the replies as they come",
		Long: `Ask the members, this peer included. Every peer answers ping and info; plugins and
Go programs add other names. It needs no quorum, and ends at --timeout at the latest.

Exit code 1: some members are missing, and are named, or a responder failed.
Exit code 3: no member matches, or none answers that name.`,
		Example: `  peer query ping
  peer query info --where 'labels.zone == "eu"' --json`,
		RunE: func(_ *cobra.Command, args []string) error {
			data, err := payload(a.console, args)
			if err != nil {
				return err
			}
			return a.caller.call(func(ctx context.Context, peer *client.Client) (err error) {
				answer := queryAnswer{Replies: []queryReply{}}
				var unprinted error
				answer.QueryResult, err = peer.Query(ctx, args[0], data, to, func(r client.Reply) {
					if !a.console.json && unprinted == nil {
						unprinted = a.console.print(nil, replyRow(r, len(answer.Replies) == 0))
						r.Data = nil
					}
					answer.Replies = append(answer.Replies, queryReply{r.PeerID, r.PeerName, string(r.Data), r.Data, r.Error, r.Elapsed})
				})
				if err != nil {
					return err
				}
				if answer.WithoutResponder > 0 && len(answer.Replies) > 0 {
					fmt.Fprintf(a.console.stderr, "No responder for it on %s.\n", countMembers(answer.WithoutResponder))
				}
				return errors.Join(unprinted, a.console.print(answer, ""), answer.verdict(args[0]))
			})
		},
	}
	addAudience(cmd, &to)
	return cmd
}

// replyRow has fixed columns, because later rows are not known yet.
func replyRow(r client.Reply, first bool) (row string) {
	const columns = "%-16s  %8s  %s\n"
	if first {
		row = fmt.Sprintf(columns, "PEER", "TIME", "REPLY")
	}
	text, name, took := string(r.Data), plain(r.PeerName), fmt.Sprintf("%.1fms", r.Elapsed.Seconds()*1000)
	if r.Error != "" {
		text = "error: " + r.Error
	}
	for line := range strings.SplitSeq(strings.TrimRight(text, "\r\n"), "\n") {
		row += fmt.Sprintf(columns, name, took, plainLines(strings.TrimSuffix(line, "\r")))
		name, took = "", ""
	}
	return row
}

func (q queryAnswer) verdict(name string) error {
	var failed []string
	for _, r := range q.Replies {
		if r.Error != "" {
			failed = append(failed, r.PeerName)
		}
	}
	err := shortfall(q.Coverage)
	switch {
	case len(failed) > 0:
		return errors.Join(err, fmt.Errorf("the responder failed on %s", plain(strings.Join(failed, ", "))))
	case err == nil && len(q.Replies) == 0:
		return api.Errorf(api.ErrNotFound, "no member that was asked answers %q; ping and info are built in, and plugins add others", name)
	}
	return err
}

// shortfall names the members that a query or an event has missed.
func shortfall(c client.Coverage) error {
	if c.Complete && c.Reached == 0 {
		return api.Errorf(api.ErrNotFound, "no member matches; `peer members` shows their labels")
	} else if c.Complete {
		return nil
	}
	var missing []string
	advice := "`peer doctor PEER` tests a link"
	for _, m := range c.Missing {
		if m.PeerName == "" {
			m.PeerName = m.PeerID
		}
		missing = append(missing, fmt.Sprintf("%s (%s)", plain(m.PeerName), m.Reason))
		if m.Reason == "dead" {
			advice = "--alive leaves out the dead"
		}
	}
	return fmt.Errorf("heard from %d of %s; missing: %s; %s", c.Reached, countMembers(c.Reached+len(missing)), strings.Join(missing, ", "), advice)
}

func countMembers(n int) string {
	if n == 1 {
		return "1 member"
	}
	return fmt.Sprint(n, " members")
}

func broadcastCommand(a *app) *cobra.Command {
	var to client.Audience
	cmd := &cobra.Command{
		Use:        "broadcast NAME [PAYLOAD|-]",
		SuggestFor: []string{"event"},
		Short:      "Send an event to every member",
		Long: `Send an event of up to 16 KiB to the members, this peer included, where 'peer events'
shows it. It needs no quorum. Nothing is stored or ordered, so a member that is down
misses it; 'peer publish' is the reliable way.

Exit code 1: some members are missing, and are named. Exit code 3: none matches.`,
		Example: `  peer broadcast deploy v1.4
  peer broadcast flush-cache --where 'labels.role == "web"' --alive`,
		RunE: func(_ *cobra.Command, args []string) error {
			data, err := payload(a.console, args)
			if err != nil {
				return err
			}
			return a.caller.call(func(ctx context.Context, peer *client.Client) error {
				coverage, err := peer.Broadcast(ctx, args[0], data, to)
				if err != nil {
					return err
				}
				return errors.Join(a.console.print(coverage, fmt.Sprintf("Reached %s.\n", countMembers(coverage.Reached))), shortfall(coverage))
			})
		},
	}
	addAudience(cmd, &to)
	return cmd
}
