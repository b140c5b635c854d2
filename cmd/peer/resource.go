package main

import (
	"cmp"
	"context"
	"fmt"

	"github.com/spf13/cobra"

	"example.com/kith/api"
	"example.com/kith/api/client"
	"example.com/kith/internal/settings"
)

func resourceCommand(a *app) *cobra.Command {
	cmd := &cobra.Command{
		Use:     "resource",
		Short:   "Publish what this peer holds",
		Example: "  peer resource add printer --attr floor=2",
	}
	cmd.AddCommand(
		resourceAddCommand(a),
		resourceRemoveCommand(a),
		resourceMoveCommand(a),
		resourceListCommand(a),
	)
	return cmd
}

func resourceAddCommand(a *app) *cobra.Command {
	var attrTexts []string
	var service client.Service
	cmd := &cobra.Command{
		Use:   "add NAME",
		Short: "Hold a name, so that others can locate it",
		Long: `Hold a name, so that others can locate it, until 'peer resource rm'. Several peers
may hold one name. Adding it again replaces what was said of it.

With --port, every member can reach that port on this machine's loopback interface
through 'peer forward'. With a check, the resource is found only while that passes.`,
		Example: `  peer resource add gpu-1 --attr kind=gpu --attr vram_gb=24
  peer resource add wiki --port 8080 --check-http /health`,
		RunE: func(_ *cobra.Command, args []string) error {
			attrs, err := settings.Pairs(attrTexts)
			if err != nil {
				return api.Errorf(api.ErrInvalid, "--attr: %w", err)
			}
			return a.call(func(ctx context.Context, peer *client.Client) error {
				service.Name, service.Attrs = args[0], attrs
				held, err := peer.AddService(ctx, service)
				if err != nil {
					return ifUnknown(err, "It is safe to run the command again.")
				}
				if !held.Healthy {
					fmt.Fprintln(a.stderr, "peer: warning: nobody will find it until its check passes:", plain(held.Problem))
				}
				return a.print(held, fmt.Sprintf("This peer holds %s.\n", plain(args[0])))
			})
		},
	}
	cmd.Flags().StringArrayVar(&attrTexts, "attr", nil, "an attribute, as `KEY=VALUE`; repeatable")
	cmd.Flags().IntVar(&service.Port, "port", 0, "the TCP `PORT` on which it is served")
	cmd.Flags().BoolVar(&service.CheckTCP, "check-tcp", false, "it is healthy while the port accepts connections")
	cmd.Flags().StringVar(&service.CheckHTTP, "check-http", "", "it is healthy while this `PATH` gives a status of 2xx or 3xx")
	cmd.Flags().DurationVar(&service.CheckInterval, "check-interval", 0, "the time between checks (default 2s)")
	cmd.Flags().DurationVar(&service.CheckTimeout, "check-timeout", 0, "the time that one check may take (default 2s)")
	return cmd
}

func resourceRemoveCommand(a *app) *cobra.Command {
	return &cobra.Command{
		Use:        "rm NAME",
		SuggestFor: []string{"remove", "delete"},
		Short:      "Stop holding a name",
		Example:    "  peer resource rm gpu-1",
		RunE: func(_ *cobra.Command, args []string) error {
			return a.call(func(ctx context.Context, peer *client.Client) error {
				if err := peer.RemoveResource(ctx, args[0]); err != nil {
					return ifUnknown(err, "It is safe to run the command again.")
				}
				return a.print(map[string]string{"name": args[0]}, fmt.Sprintf("This peer no longer holds %s.\n", plain(args[0])))
			})
		},
	}
}

func resourceMoveCommand(a *app) *cobra.Command {
	var to string
	cmd := &cobra.Command{
		Use:        "move NAME",
		SuggestFor: []string{"mv"},
		Short:      "Hand a name to another peer",
		Long: `Hand a name and its attributes to another peer. Lookups find it throughout. If this
peer does not hold it, the only peer that does is asked to move it.

A peer exposes no port but by its own choice, so add a service on the new peer first.`,
		Example: "  peer resource move dataset-7 --to bob",
		RunE: func(_ *cobra.Command, args []string) error {
			if to == "" {
				return api.Errorf(api.ErrInvalid, "say where it should go, with --to PEER")
			}
			return a.call(func(ctx context.Context, peer *client.Client) error {
				moved, err := peer.MoveResource(ctx, args[0], to)
				if err != nil {
					return ifUnknown(err, "It is safe to run the command again.")
				}
				return a.print(moved, plain(fmt.Sprintf("%s now holds %s.", moved.PeerName, moved.Name))+"\n")
			})
		},
	}
	cmd.Flags().StringVar(&to, "to", "", "the `PEER` that takes it")
	return cmd
}

func resourceListCommand(a *app) *cobra.Command {
	return &cobra.Command{
		Use:     "list",
		Short:   "List what this peer holds",
		Example: "  peer resource list",
		RunE: func(*cobra.Command, []string) error {
			return a.call(func(ctx context.Context, peer *client.Client) error {
				held, err := peer.Resources(ctx)
				if err != nil {
					return err
				}
				return a.print(held, heldTable(held))
			})
		},
	}
}

func heldTable(resources []client.HeldResource) string {
	rows := [][]string{{"NAME", "PORT", "SOURCE", "HEALTH", "ATTRIBUTES"}}
	for _, r := range resources {
		rows = append(rows, []string{r.Name, portText(r.Port), cmp.Or(r.Source, "added"), cmp.Or(r.Problem, "ok"), pairs(r.Attrs)})
	}
	return table(rows...)
}

func portText(port int) string {
	if port == 0 {
		return "-"
	}
	return fmt.Sprint(port)
}
