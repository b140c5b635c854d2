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

// subscriber prints a subscription, and knows how far it has got.
type subscriber struct {
	console  *console
	count    int
	showPath bool

	started, cutOff bool
	position        uint64
	printed         int
	path            string
}

func subscribeCommand(a *app) *cobra.Command {
	var flags objectFlags
	var after uint64
	var oldest bool
	s := &subscriber{console: a.console}
	cmd := &cobra.Command{
		Use:        "subscribe TOPIC...",
		SuggestFor: []string{"sub", "listen"},
		Short:      "Print a topic's messages, in the same order everywhere",
		Long: `Print each message that is published from now on, one a line, until Ctrl-C or, if
it is given, --timeout. Every subscriber sees the same order, also across the topics
of one group. While the group has no quorum it waits, and misses nothing.

A line break within a message is printed as \n; --json has the exact bytes, and the
position to resume after. Exit code 3: messages it has yet to print have expired.`,
		Example: `  peer subscribe deploys
  peer subscribe orders payments --json --after 1042`,
		RunE: func(cmd *cobra.Command, topics []string) error {
			if s.count < 0 {
				return api.Errorf(api.ErrInvalid, "--count is %d; it cannot be negative", s.count)
			}
			opts := []client.Option{client.InGroup(flags.group)}
			if cmd.Flags().Changed("after") {
				opts = append(opts, client.AfterPosition(after))
			}
			if oldest {
				opts = append(opts, client.FromOldest())
			}
			return a.caller.stream(func(ctx context.Context, peer *client.Client) error { return s.run(ctx, peer, topics, opts) })
		},
	}
	flags.addGroup(cmd)
	cmd.Flags().Uint64Var(&after, "after", 0, "resume with the first message after this `POSITION`")
	cmd.Flags().BoolVar(&oldest, "oldest", false, "begin with the oldest message that is still kept")
	cmd.Flags().IntVar(&s.count, "count", 0, "exit after `N` messages")
	cmd.Flags().BoolVar(&s.showPath, "show-path", false, "say on standard error which peers the messages come through")
	return cmd
}

func (s *subscriber) run(ctx context.Context, peer *client.Client, topics []string, opts []client.Option) error {
	for delivery, err := range peer.Subscribe(ctx, topics, opts...) {
		if s.started && errors.Is(err, api.ErrUnavailable) {
			return errors.Join(err, fmt.Errorf("to resume, through any peer, add --after %d", s.position))
		} else if err != nil {
			return err
		}
		s.report(delivery)
		for _, m := range delivery.Messages {
			if err := s.printMessage(m); err != nil {
				return err
			}
			s.printed++
			if s.printed == s.count {
				return nil
			}
		}
		s.position = delivery.Position
	}
	if s.started {
		fmt.Fprintf(s.console.stderr, "To resume, add --after %d.\n", s.position)
	}
	return nil
}

// report tells of changes in the subscription's state.
func (s *subscriber) report(d client.Delivery) {
	switch {
	case !s.started:
		fmt.Fprintf(s.console.stderr, "Subscribed after position %d.\n", d.Position)
	case d.CutOff && !s.cutOff:
		fmt.Fprintln(s.console.stderr, "Cut off from the group's quorum; waiting for it.")
	case !d.CutOff && s.cutOff:
		fmt.Fprintln(s.console.stderr, "In touch again; nothing was missed.")
	}
	s.started, s.cutOff = true, d.CutOff
	if path := strings.Join(d.Path, " > "); s.showPath && path != "" && path != s.path {
		s.path = path
		fmt.Fprintln(s.console.stderr, "Path:", plain(path))
	}
}

var lineBreaks = strings.NewReplacer("\n", `\n`, "\r", `\r`)

func (s *subscriber) printMessage(m client.Message) error {
	doc := struct {
		Position uint64    `json:"position,string"`
		Topic    string    `json:"topic"`
		Text     string    `json:"message"`
		Data     []byte    `json:"message_base64"`
		Time     time.Time `json:"time"`
	}{m.Position, m.Topic, string(m.Data), m.Data, m.Time}
	return s.console.printBytes(doc, []byte(lineBreaks.Replace(doc.Text)+"\n"))
}
