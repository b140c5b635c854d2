package main

import (
	"cmp"
	"context"
	"fmt"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"example.com/kith/api"
	"example.com/kith/api/client"
	"example.com/kith/internal/settings"
)

func resourceCommand(a *app) *cobra.Command {
	cmd := &cobra.Command{
		Use:        "resource",
		SuggestFor: []string{"service", "services", "expose"},
		Short:      "Publish a service, or anything else that this peer holds",
		Example: `  peer resource add wiki --port 8080
  peer resource add printer --attr floor=2
  peer resource list --all`,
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
	var attrTexts, headerTexts []string
	var service client.Service
	cmd := &cobra.Command{
		Use:   "add NAME",
		Short: "Publish a service or another resource",
		Long: `Publish a resource under a name, until 'peer resource rm', also across restarts.
Several peers may hold one name. Adding it again replaces its settings.

With --port or --address it is a service, which members reach through 'peer forward'
or the proxy. With a check, the resource is found only while that passes.`,
		Example: `  peer resource add wiki --port 8080 --check-http /health
  peer resource add gpu-1 --attr kind=gpu --attr vram_gb=24
  peer resource add printer --address 192.168.1.20:631 --allow ada,ben
  peer resource add dns --address router.lan:53 --udp
  peer resource add nas --address nas.lan:443 --check-http https://nas.lan/ --check-ca-file ca.pem`,
		RunE: func(_ *cobra.Command, args []string) error {
			attrs, err := settings.Pairs(attrTexts)
			if err != nil {
				return api.Errorf(api.ErrInvalid, "--attr: %w", err)
			}
			if err := completeCheck(&service, headerTexts); err != nil {
				return err
			}
			return a.caller.call(func(ctx context.Context, peer *client.Client) error {
				service.Name, service.Attrs = args[0], attrs
				held, err := peer.AddService(ctx, service)
				if err != nil {
					return ifUnknown(err, "It is safe to run the command again.")
				}
				if !held.Healthy {
					fmt.Fprintln(a.console.stderr, "peer: warning: nobody will find it until its check passes:", plain(held.Problem))
				}
				return a.console.print(held, fmt.Sprintf("This peer holds %s.\n", plain(args[0])))
			})
		},
	}
	flags := cmd.Flags()
	flags.StringArrayVar(&attrTexts, "attr", nil, "an attribute, as `KEY=VALUE`; repeatable")
	flags.IntVar(&service.Port, "port", 0, "the `PORT` on which it is served, on this machine's loopback")
	flags.StringVar(&service.Address, "address", "", "the `HOST:PORT` at which it is served, in place of --port")
	flags.BoolVar(&service.UDP, "udp", false, "it takes datagrams, not TCP connections")
	flags.StringSliceVar(&service.Allow, "allow", nil, "let only these connect: `PEER,...` by name or ID, or token:NAME")
	flags.BoolVar(&service.CheckTCP, "check-tcp", false, "it is healthy while it accepts connections")
	flags.StringVar(&service.CheckHTTP, "check-http", "", "it is healthy while this `PATH|URL` gives a good status")
	flags.IntSliceVar(&service.CheckStatus, "check-status", nil, "the good statuses, as `CODE,...` (default: 2xx and 3xx)")
	flags.StringArrayVar(&headerTexts, "check-header", nil, "a header of the check, as `'NAME: VALUE'`; repeatable")
	flags.StringVar(&service.CheckHeadersFile, "check-headers-file", "", "a `FILE` of such lines, for those that are secret")
	flags.StringVar(&service.CheckCAFile, "check-ca-file", "", "trust the authorities in this PEM `FILE` for HTTPS")
	flags.DurationVar(&service.CheckInterval, "check-interval", 0, "the time between checks (default 2s)")
	flags.DurationVar(&service.CheckTimeout, "check-timeout", 0, "the time that one check may take (default 2s)")
	flags.IntVar(&service.CheckFailures, "check-failures", 0, "it turns unhealthy after `N` failures in a row (default 1, or 2 timeouts)")
	flags.IntVar(&service.CheckPasses, "check-passes", 0, "it turns healthy again after `N` passes in a row (default 1)")
	return cmd
}

// completeCheck adds the headers, and makes paths absolute, as it is the peer that reads the files.
func completeCheck(service *client.Service, headers []string) (err error) {
	service.CheckHeaders = map[string]string{}
	for _, header := range headers {
		name, value, ok := strings.Cut(header, ":")
		if !ok {
			return api.Errorf(api.ErrInvalid, "--check-header: expected 'NAME: VALUE'") // the text may be secret
		}
		service.CheckHeaders[name] = strings.TrimSpace(value)
	}
	for _, path := range []*string{&service.CheckHeadersFile, &service.CheckCAFile} {
		if *path != "" && err == nil {
			*path, err = filepath.Abs(*path)
		}
	}
	return err
}

func resourceRemoveCommand(a *app) *cobra.Command {
	return &cobra.Command{
		Use:        "rm NAME",
		SuggestFor: []string{"remove", "delete"},
		Short:      "Stop publishing a resource",
		Example:    "  peer resource rm gpu-1",
		RunE: func(_ *cobra.Command, args []string) error {
			return a.caller.call(func(ctx context.Context, peer *client.Client) error {
				if err := peer.RemoveResource(ctx, args[0]); err != nil {
					return ifUnknown(err, "It is safe to run the command again.")
				}
				return a.console.print(map[string]string{"name": args[0]}, fmt.Sprintf("This peer no longer holds %s.\n", plain(args[0])))
			})
		},
	}
}

func resourceMoveCommand(a *app) *cobra.Command {
	var to string
	cmd := &cobra.Command{
		Use:        "move NAME",
		SuggestFor: []string{"mv"},
		Short:      "Hand a resource to another peer",
		Long: `Hand a name and its attributes to another peer. Lookups find it throughout. If this
peer does not hold it, the only peer that does is asked to move it.

To move a service, add it on the new peer first: only that peer can open its port.`,
		Example: "  peer resource move dataset-7 --to bob",
		RunE: func(_ *cobra.Command, args []string) error {
			if to == "" {
				return api.Errorf(api.ErrInvalid, "say where it should go, with --to PEER")
			}
			return a.caller.call(func(ctx context.Context, peer *client.Client) error {
				moved, err := peer.MoveResource(ctx, args[0], to)
				if err != nil {
					return ifUnknown(err, "It is safe to run the command again.")
				}
				return a.console.print(moved, plain(fmt.Sprintf("%s now holds %s.", moved.PeerName, moved.Name))+"\n")
			})
		},
	}
	cmd.Flags().StringVar(&to, "to", "", "the `PEER` that takes it")
	return cmd
}

func resourceListCommand(a *app) *cobra.Command {
	var all bool
	cmd := &cobra.Command{
		Use:   "list",
		Short: "List what this peer holds, or the whole network",
		Example: `  peer resource list
  peer resource list --all --json | jq '.[] | select(.healthy | not)'`,
		RunE: func(*cobra.Command, []string) error {
			return a.caller.call(func(ctx context.Context, peer *client.Client) (err error) {
				var held []client.HeldResource
				var unheard []string
				if all {
					held, unheard, err = peer.AllResources(ctx)
				} else {
					held, err = peer.Resources(ctx)
				}
				if err != nil {
					return err
				}
				if len(unheard) > 0 {
					fmt.Fprintln(a.console.stderr, "peer: warning: no answer, or only a part, came from", plain(strings.Join(unheard, ", ")))
				}
				return a.console.print(held, heldTable(held, all))
			})
		},
	}
	cmd.Flags().BoolVar(&all, "all", false, "ask every live peer, and show the failing ones too")
	return cmd
}

func heldTable(resources []client.HeldResource, withPeers bool) string {
	rows := [][]string{{"NAME", "PEER", "PORT", "SOURCE", "HEALTH", "ATTRIBUTES"}}
	for _, r := range resources {
		port, health := portText(r.Resource), "ok"
		if r.Address != "" {
			port = r.Address + strings.TrimPrefix(port, fmt.Sprint(r.Port))
		}
		if len(r.Allow) > 0 {
			port += fmt.Sprintf(" (%d allowed)", len(r.Allow))
		}
		if !r.Healthy {
			health = fmt.Sprintf("failing since %s: %s", r.Since.Local().Format(time.DateTime), r.Problem)
		}
		rows = append(rows, []string{r.Name, r.PeerName, port, cmp.Or(r.Source, "added"), health, pairs(r.Attrs)})
	}
	if !withPeers {
		for i, row := range rows {
			rows[i] = slices.Delete(row, 1, 2)
		}
	}
	return table(rows...)
}

func portText(r client.Resource) string {
	switch {
	case r.Port == 0:
		return cmp.Or(r.Protocol, "-")
	case r.Protocol == "udp":
		return fmt.Sprint(r.Port, "/udp")
	}
	return fmt.Sprint(r.Port)
}
