package main

import (
	"context"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"example.com/kith/api"
	"example.com/kith/api/client"
)

// completionTimeout is how long a press of Tab may wait for the peer.
const completionTimeout = 2 * time.Second

func completionCommand(a *app) *cobra.Command {
	return &cobra.Command{
		Use:   "completion SHELL",
		Short: "Print a completion script for bash, zsh, fish or powershell",
		Long: `Print a script that makes Tab complete commands and flags and, while a peer runs,
the names of peers and groups. For bash it needs the package bash-completion.`,
		Example: `  source <(peer completion bash)
  peer completion zsh > "${fpath[1]}/_peer"
  peer completion fish > ~/.config/fish/completions/peer.fish
  peer completion powershell | Out-String | Invoke-Expression`,
		ValidArgs: []string{"bash", "zsh", "fish", "powershell"},
		RunE: func(cmd *cobra.Command, args []string) error {
			switch root := cmd.Root(); args[0] {
			case "bash":
				return root.GenBashCompletionV2(a.stdout, true)
			case "zsh":
				return root.GenZshCompletion(a.stdout)
			case "fish":
				return root.GenFishCompletion(a.stdout, true)
			case "powershell":
				return root.GenPowerShellCompletionWithDesc(a.stdout)
			}
			return api.Errorf(api.ErrInvalid, "there is no script for %.40q; choose bash, zsh, fish or powershell", args[0])
		},
	}
}

// offerNames makes Tab complete the arguments that a Use line calls PEER or
// GROUP, and the flags that take one.
func (a *app) offerNames(cmd *cobra.Command) {
	for _, sub := range cmd.Commands() {
		a.offerNames(sub)
	}
	for flag, list := range map[string]nameLister{"group": listGroups, "to": listPeers} {
		if cmd.Flags().Lookup(flag) != nil || cmd.PersistentFlags().Lookup(flag) != nil {
			_ = cmd.RegisterFlagCompletionFunc(flag, a.offer(list)) // it fails only for a flag that has one
		}
	}
	if cmd.HasSubCommands() || cmd.ValidArgs != nil {
		return
	}
	cmd.ValidArgsFunction = func(cmd *cobra.Command, args []string, typed string) ([]string, cobra.ShellCompDirective) {
		wanted := strings.Fields(cmd.Use)[1:]
		if len(wanted) == 0 {
			return nil, cobra.ShellCompDirectiveNoFileComp
		}
		switch strings.Trim(wanted[min(len(args), len(wanted)-1)], "[].") {
		case "PEER":
			return a.offer(listPeers)(cmd, args, typed)
		case "GROUP":
			return a.offer(listGroups)(cmd, args, typed)
		case "NAME", "TOPIC":
			return nil, cobra.ShellCompDirectiveNoFileComp
		}
		return nil, cobra.ShellCompDirectiveDefault
	}
}

type nameLister func(context.Context, *client.Client) ([]string, error)

func (a *app) offer(list nameLister) cobra.CompletionFunc {
	return func(cmd *cobra.Command, _ []string, typed string) (names []string, _ cobra.ShellCompDirective) {
		a.running, a.timeout = cmd, completionTimeout
		_ = a.call(func(ctx context.Context, peer *client.Client) (err error) { // with no peer there is nothing to offer
			names, err = list(ctx, peer)
			return err
		})
		// Other members choose these names, and a shell may expand what it is offered.
		names = slices.DeleteFunc(names, func(name string) bool { return shellWord(name) != name || !strings.HasPrefix(name, typed) })
		return slices.Compact(names), cobra.ShellCompDirectiveNoFileComp
	}
}

func listPeers(ctx context.Context, peer *client.Client) (names []string, err error) {
	members, err := peer.Members(ctx)
	for _, m := range members {
		if m.State != client.Left {
			names = append(names, m.Name)
		}
	}
	return names, err
}

func listGroups(ctx context.Context, peer *client.Client) (names []string, err error) {
	groups, err := peer.Groups(ctx)
	for _, g := range groups {
		names = append(names, g.Name)
	}
	return names, err
}
