package main

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/spf13/cobra"

	"example.com/kith/api"
	"example.com/kith/api/client"
	"example.com/kith/internal/run"
)

func drainCommand(a *app) *cobra.Command {
	var undo, detach bool
	cmd := &cobra.Command{
		Use:        "drain",
		SuggestFor: []string{"cordon", "uncordon", "undrain"},
		Short:      "Have this peer finish its tasks and take no more",
		Long: `Take no new tasks on this peer, move its kept ones to others, wait for the rest,
and say when the machine is safe to turn off. The peer takes no tasks until
'peer drain --undo', even if it restarts or this command is interrupted.`,
		Example: `  peer drain && sudo reboot
  peer drain --undo`,
		RunE: func(*cobra.Command, []string) error {
			var w client.Worker
			err := a.caller.call(func(ctx context.Context, peer *client.Client) (err error) {
				change := peer.Drain
				if undo {
					change = peer.UndoDrain
				}
				if err := change(ctx); err != nil {
					return ifUnknown(err, "It is safe to run the command again.")
				}
				w, err = peer.Worker(ctx)
				return err
			})
			if err == nil && !undo && !detach {
				err = a.caller.stream(func(ctx context.Context, peer *client.Client) (err error) {
					w, err = awaitDrained(ctx, a.console, peer, w)
					return err
				})
			}
			if err != nil {
				return err
			}
			return printDrain(a.console, w)
		},
	}
	cmd.Flags().BoolVar(&undo, "undo", false, "take tasks again")
	cmd.Flags().BoolVarP(&detach, "detach", "d", false, "do not wait for the running tasks")
	return cmd
}

func awaitDrained(ctx context.Context, con *console, peer *client.Client, w client.Worker) (client.Worker, error) {
	const pollEvery = 200 * time.Millisecond
	for told := 0; !w.Drained; {
		if !w.Draining {
			return w, api.Errorf(api.ErrCondition, "the drain was undone before the tasks had ended")
		}
		if len(w.Runs) != told {
			told = len(w.Runs)
			fmt.Fprintln(con.stderr, "peer: waiting for", describeRuns(w.Runs))
		}
		run.Sleep(ctx, pollEvery)
		latest, err := peer.Worker(ctx)
		if ctx.Err() != nil {
			return w, errors.New("the peer goes on draining, and still runs " + describeRuns(w.Runs))
		} else if err != nil {
			return w, err
		}
		w = latest
	}
	return w, nil
}

func describeRuns(runs []client.WorkerRun) string {
	if len(runs) == 1 {
		return "the task " + plain(runs[0].TaskID)
	}
	return fmt.Sprintf("%d tasks, such as %s", len(runs), plain(runs[0].TaskID))
}

func printDrain(con *console, w client.Worker) error {
	for _, hindrance := range w.Hindrances {
		fmt.Fprintln(con.stderr, "peer: warning:", plain(hindrance))
	}
	switch {
	case !w.Draining:
		return con.print(w, "This peer takes tasks again.\n")
	case !w.Drained:
		return con.print(w, "This peer takes no new tasks, and still runs "+describeRuns(w.Runs)+".\n")
	case len(w.Hindrances) > 0:
		return con.print(w, "This peer runs no tasks. As far as they go, the machine is safe to turn off.\n")
	}
	return con.print(w, "This peer runs no tasks. The machine is safe to turn off.\n")
}
