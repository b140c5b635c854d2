package main

import (
	"context"
	"errors"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"example.com/kith/api"
	"example.com/kith/api/client"
	"example.com/kith/internal/display"
)

// completionTimeout is how long a press of Tab may wait for the peer.
const completionTimeout = 2 * time.Second

func completionCommand(a *app) *cobra.Command {
	return &cobra.Command{
		Use:   "completion SHELL",
		Short: "Print a completion script for bash, zsh, fish or powershell",
		Long: `Print a script that makes Tab complete commands and flags and, while a peer runs,
the names of peers, groups, services and tasks. For bash it needs the package
bash-completion.`,
		Example: `  source <(peer completion bash)
  peer completion zsh > "${fpath[1]}/_peer"
  peer completion fish > ~/.config/fish/completions/peer.fish
  peer completion powershell | Out-String | Invoke-Expression`,
		ValidArgs: []string{"bash", "zsh", "fish", "powershell"},
		RunE: func(cmd *cobra.Command, args []string) error {
			switch root := cmd.Root(); args[0] {
			case "bash":
				return root.GenBashCompletionV2(a.console.stdout, true)
			case "zsh":
				return root.GenZshCompletion(a.console.stdout)
			case "fish":
				return root.GenFishCompletion(a.console.stdout, true)
			case "powershell":
				return root.GenPowerShellCompletionWithDesc(a.console.stdout)
			}
			return api.Errorf(api.ErrInvalid, "there is no script for %.40q; choose bash, zsh, fish or powershell", args[0])
		},
	}
}

// placeholders say what to offer for the words that stand for a value in a Use line, or in
// a flag's help. Some mean that only under one command.
var placeholders = map[string]nameLister{
	"PEER": listPeers, "PEERS": listPeers, "PEER,...": listPeers, "GROUP": listGroups, "TASK": listTaskNames,
	"forward NAME": listServices, "locate NAME": listResources, "resource rm NAME": listOwnResources, "resource move NAME": listOwnResources,
	"task status ID": listTaskIDsAndStandingNames, "task logs ID": listTaskIDsAndStandingNames, "task stop NAME": listStandingNames,
	"task cancel ID": listTaskIDs, "task retry ID": listTaskIDs, "task fetch ID": listTaskIDs,
}

// offerNames makes Tab complete the arguments and flags that have a placeholder.
func (a *app) offerNames(cmd *cobra.Command) {
	for _, sub := range cmd.Commands() {
		a.offerNames(sub)
	}
	cmd.LocalFlags().VisitAll(func(flag *pflag.Flag) {
		if word, _ := pflag.UnquoteUsage(flag); placeholders[word] != nil {
			_ = cmd.RegisterFlagCompletionFunc(flag.Name, a.offer(placeholders[word])) // it fails only for a flag that has one
		}
	})
	if cmd.HasSubCommands() || cmd.ValidArgs != nil {
		return
	}
	cmd.ValidArgsFunction = func(cmd *cobra.Command, args []string, typed string) ([]string, cobra.ShellCompDirective) {
		wanted := strings.Fields(cmd.Use)[1:]
		if len(wanted) == 0 {
			return nil, cobra.ShellCompDirectiveNoFileComp
		}
		word := strings.Trim(wanted[min(len(args), len(wanted)-1)], "[].")
		for _, key := range []string{strings.TrimPrefix(cmd.CommandPath(), "peer ") + " " + word, word} {
			if list := placeholders[key]; list != nil {
				return a.offer(list)(cmd, args, typed)
			}
		}
		if word == "NAME" || word == "TOPIC" {
			return nil, cobra.ShellCompDirectiveNoFileComp
		}
		return nil, cobra.ShellCompDirectiveDefault
	}
}

type nameLister func(context.Context, *client.Client) ([]string, error)

func (a *app) offer(list nameLister) cobra.CompletionFunc {
	return func(cmd *cobra.Command, _ []string, typed string) (names []string, _ cobra.ShellCompDirective) {
		a.flags.running, a.flags.timeout = cmd, completionTimeout
		_ = a.caller.call(func(ctx context.Context, peer *client.Client) (err error) { // with no peer there is nothing to offer
			names, err = list(ctx, peer)
			return err
		})
		// Other members choose these names, and a shell may expand what it is offered.
		names = slices.DeleteFunc(names, func(name string) bool { return display.ShellWord(name) != name || !strings.HasPrefix(name, typed) })
		slices.Sort(names)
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

func listServices(ctx context.Context, peer *client.Client) ([]string, error) {
	all, _, err := peer.AllResources(ctx)
	return resourceNames(slices.DeleteFunc(all, func(r client.HeldResource) bool { return r.Port == 0 })), err
}

func listResources(ctx context.Context, peer *client.Client) ([]string, error) {
	all, _, err := peer.AllResources(ctx)
	return resourceNames(all), err
}

func listOwnResources(ctx context.Context, peer *client.Client) ([]string, error) {
	own, err := peer.Resources(ctx)
	return resourceNames(own), err
}

func resourceNames(resources []client.HeldResource) (names []string) {
	for _, r := range resources {
		names = append(names, r.Name)
	}
	return names
}

// listTaskNames returns the commands that peers list. Where no peer says, as for a guest
// that may not ask or among older peers, it returns those of the recent tasks.
func listTaskNames(ctx context.Context, peer *client.Client) (names []string, err error) {
	_, err = peer.Query(ctx, api.TasksQuery, nil, client.Audience{OnlyAlive: true}, func(r client.Reply) {
		for line := range strings.Lines(string(r.Data)) {
			names = append(names, strings.TrimSuffix(line, "\n"))
		}
	})
	if len(names) > 0 {
		return names, err
	}
	tasks, err := peer.Tasks(ctx, "")
	for _, t := range tasks {
		names = append(names, t.Name)
	}
	return names, err
}

func listStandingNames(ctx context.Context, peer *client.Client) (names []string, err error) {
	standing, err := peer.StandingTasks(ctx, "")
	for _, s := range standing {
		names = append(names, s.Name)
	}
	return names, err
}

func listTaskIDsAndStandingNames(ctx context.Context, peer *client.Client) ([]string, error) {
	ids, err := listTaskIDs(ctx, peer)
	names, standingErr := listStandingNames(ctx, peer)
	return append(ids, names...), errors.Join(err, standingErr)
}

func listTaskIDs(ctx context.Context, peer *client.Client) (ids []string, err error) {
	tasks, err := peer.Tasks(ctx, "")
	for _, t := range tasks {
		ids = append(ids, t.ID)
	}
	return ids, err
}
