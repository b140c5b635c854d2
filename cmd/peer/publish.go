package main

import (
	"bufio"
	"bytes"
	"context"
	"crypto/rand"
	"errors"
	"fmt"

	"github.com/spf13/cobra"

	"example.com/kith/api"
	"example.com/kith/api/client"
	"example.com/kith/internal/plaintext"
)

type published struct {
	Position uint64 `json:"position,string"`
}

func publishCommand(a *app) *cobra.Command {
	var flags objectFlags
	var lines bool
	cmd := &cobra.Command{
		Use:        "publish TOPIC MESSAGE|-",
		SuggestFor: []string{"pub", "send"},
		Short:      "Send a message to a topic's subscribers",
		Long: `Store a message of up to 1 MiB on a quorum of the group, which gives it a position
in one order with all the group's topics. - is standard input. Messages are kept
for 24 hours by default, whether or not anybody subscribes.`,
		Example: `  peer publish deploys "web 1.4 is out"
  tail -f app.log | peer publish logs - --lines`,
		RunE: func(cmd *cobra.Command, args []string) error {
			if lines {
				if args[1] != "-" || cmd.Flags().Changed("id") {
					return api.Errorf(api.ErrInvalid, "--lines reads standard input, so it needs - as the message; it takes no --id")
				}
				return a.caller.transfer(func(ctx context.Context, peer *client.Client) error {
					return a.publishLines(ctx, peer, args[0], flags.group)
				})
			}
			message, err := a.console.input(args[1])
			if err != nil {
				return err
			}
			a.caller.allowFor(len(message))
			return a.caller.write(&flags, func(ctx context.Context, peer *client.Client, opts []client.Option) error {
				position, err := peer.Publish(ctx, args[0], message, opts...)
				if err != nil {
					return err
				}
				return a.console.print(published{position}, fmt.Sprintf("Published at position %d.\n", position))
			})
		},
	}
	flags.addWrite(cmd)
	cmd.Flags().BoolVar(&lines, "lines", false, "publish each line of standard input, as it comes")
	return cmd
}

// publishLines sends together the lines that arrive during one publication.
func (a *app) publishLines(ctx context.Context, peer *client.Client, topic, group string) error {
	lines := make(chan []byte, 64)
	var readErr error // set before lines is closed
	go func() {       // a read cannot be interrupted, so this may last until the process ends
		defer close(lines)
		scanner := bufio.NewScanner(plaintext.Reader(a.console.stdin))
		scanner.Buffer(nil, api.MaxPublishBytes+len("\r\n"))
		for scanner.Scan() {
			lines <- bytes.Clone(scanner.Bytes())
		}
		readErr = scanner.Err()
	}()
	var batch [][]byte
	var last uint64
	done, size := 0, 0
	flush := func() (err error) {
		if len(batch) == 0 {
			return nil
		}
		ctx, cancel := context.WithTimeout(ctx, a.flags.timeout)
		defer cancel()
		if last, err = peer.PublishAll(ctx, topic, batch, client.InGroup(group), client.RequestID(rand.Text())); err != nil {
			err = errors.Join(err, fmt.Errorf("%d lines were published before that", done))
			return ifUnknown(err, fmt.Sprintf("That concerns the next %d lines, all or none.", len(batch)))
		}
		done, batch, size = done+len(batch), nil, 0
		return nil
	}
	for {
		var line []byte
		var more bool
		select {
		case line, more = <-lines:
		case <-ctx.Done():
			return fmt.Errorf("interrupted after %d lines", done)
		}
		if !more {
			break
		}
		if size+len(line) > api.MaxPublishBytes || len(batch) == api.MaxPublishMessages {
			if err := flush(); err != nil {
				return err
			}
		}
		batch, size = append(batch, line), size+len(line)
		if len(lines) == 0 {
			if err := flush(); err != nil {
				return err
			}
		}
	}
	if err := flush(); err != nil {
		return err
	}
	if errors.Is(readErr, bufio.ErrTooLong) {
		return api.Errorf(api.ErrInvalid, "line %d is longer than the limit of 1 MiB; those before it were published", done+1)
	} else if readErr != nil {
		return fmt.Errorf("cannot read standard input after %d lines: %w", done, readErr)
	}
	return a.console.print(published{last}, fmt.Sprintf("Published %d lines, up to position %d.\n", done, last))
}
