package main

import (
	"context"
	"reflect"
	"time"

	"github.com/spf13/cobra"

	"example.com/kith/api"
	"example.com/kith/api/client"
	"example.com/kith/consensus/quorum/spec"
	"example.com/kith/internal/display"
)

func groupCreateCommand(a *app) *cobra.Command {
	var flags groupFlags
	cmd := &cobra.Command{
		Use:   "create GROUP",
		Short: "Create a group",
		Long: `Create a replica group, and wait until its replicas are in place. Unless --members
names them, they go to reliable peers, spread over the label "zone", and not to
peers labelled often-away=true. Needs an admin.

--consistency cannot be changed later:

  strict   every read sees the latest write; it needs a quorum of the replicas
  ordered  strict, and it keeps a history; the etcd API needs this
  causal   each peer reads and writes its own copy, also while it is cut off
  slow     as causal, but writes to different objects may arrive in any order`,
		Example: `  peer group create orders
  peer group create archive --replicas 5 --replace-after 1h
  peer group create lab --members ada,bob,cy
  peer group create payroll --only ada,bob,cy
  peer group create wide --replicas 9 --quorum zones
  peer group create notes --consistency causal`,
		RunE: func(_ *cobra.Command, args []string) error {
			return a.arrangeGroup((*client.Client).CreateGroup, args[0], &flags)
		},
	}
	flags.add(cmd)
	cmd.Flags().StringVar((*string)(&flags.given.Consistency), "consistency", string(api.Strict), "the `KIND` of group: strict, ordered, causal or slow")
	return cmd
}

func groupSetCommand(a *app) *cobra.Command {
	var flags groupFlags
	cmd := &cobra.Command{
		Use:   "set GROUP",
		Short: "Change a group's replicas or settings",
		Long: `Change a group while it serves, and wait until its replicas are in place. If
--timeout passes first, they go on moving. Needs an admin and the group's quorum.`,
		Example: `  peer group set main --replicas 5
  peer group set orders --add dee --remove bob
  peer group set orders --quorum grid:3x3
  peer group set orders --replace-after 0`,
		RunE: func(_ *cobra.Command, args []string) error {
			flags.needed = true
			return a.arrangeGroup((*client.Client).SetGroup, args[0], &flags)
		},
	}
	flags.add(cmd)
	cmd.Flags().StringSliceVar(&flags.given.Add, "add", nil, "give these `PEERS` a replica each, in addition")
	cmd.Flags().StringSliceVar(&flags.given.Remove, "remove", nil, "take the replicas of these `PEERS` away, without replacing them")
	cmd.Flags().BoolVar(&flags.given.Anywhere, "anywhere", false, "undo --only")
	return cmd
}

// groupFlags are the settings of a group, as flags.
type groupFlags struct {
	cmd          *cobra.Command
	given        client.GroupSettings
	replicas     int
	replaceAfter time.Duration
	quorum       string
	needed       bool // giving none is a mistake
}

func (f *groupFlags) add(cmd *cobra.Command) {
	f.cmd = cmd
	cmd.Flags().IntVar(&f.replicas, "replicas", 0, "keep `N` replicas (in a new group: 3)")
	cmd.Flags().StringSliceVar(&f.given.Members, "members", nil, "keep the replicas on these `PEERS`, separated by commas")
	cmd.Flags().StringSliceVar(&f.given.Only, "only", nil, "let only these `PEERS` hold its data, even when they are down")
	cmd.Flags().DurationVar(&f.replaceAfter, "replace-after", 0, "replace a replica that has been dead this long; 0: never (in a new group: 5m)")
	cmd.Flags().StringVar(&f.quorum, "quorum", "", "the quorum `SYSTEM`: a file, or one of "+spec.Examples+" (in a new group: majority)")
}

// settings returns those that the user gave.
func (f *groupFlags) settings() (client.GroupSettings, error) {
	settings, flags := f.given, f.cmd.Flags()
	if flags.Changed("replicas") {
		settings.Replicas = &f.replicas
	}
	if flags.Changed("replace-after") {
		settings.ReplaceAfter = &f.replaceAfter
	}
	if flags.Changed("quorum") {
		err := setQuorum(&settings, f.quorum)
		return settings, inQuorumFile(f.quorum, err)
	}
	return settings, nil
}

type arrangeFunc func(*client.Client, context.Context, string, client.GroupSettings) (client.Group, error)

func (a *app) arrangeGroup(arrange arrangeFunc, name string, flags *groupFlags) error {
	if err := api.CheckName("group", name); err != nil {
		return err
	}
	settings, err := flags.settings()
	if err != nil {
		return err
	}
	if flags.needed && reflect.ValueOf(settings).IsZero() {
		return api.Errorf(api.ErrInvalid, "nothing is to be changed; `peer group set --help` lists the settings")
	}
	return a.caller.call(func(ctx context.Context, peer *client.Client) error {
		group, err := arrange(peer, ctx, name, settings)
		if err != nil {
			return ifUnknown(err, "`peer group show "+display.ShellWord(name)+"` tells which.")
		}
		return a.console.print(group, groupTable(group))
	})
}
