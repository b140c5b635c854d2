package main

import (
	"io"
	"slices"
	"strings"
	"testing"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"
)

// walk visits every command that does something, with the words that name it.
func walk(cmd *cobra.Command, visit func(cmd *cobra.Command, path []string)) {
	if cmd.HasParent() && (!cmd.HasSubCommands() || cmd.Name() == "invite") {
		visit(cmd, strings.Fields(cmd.CommandPath())[1:])
	}
	for _, sub := range cmd.Commands() {
		walk(sub, visit)
	}
}

// tryLine parses a command line as execute does, and returns its refusal. The command
// itself is replaced, so that one that is let through starts nothing.
func tryLine(t *testing.T, path []string, rest ...string) error {
	a := newApp(nil, io.Discard, io.Discard)
	root := a.tree()
	cmd, _, err := root.Find(path)
	if err != nil {
		t.Fatal(err)
	}
	cmd.RunE, cmd.Args = func(*cobra.Command, []string) error { return nil }, cobra.ArbitraryArgs
	a.prepare(root)
	root.SetArgs(slices.Concat(path, rest))
	return root.Execute()
}

func TestNoFlagMayBeEmpty(t *testing.T) {
	var accepted []string
	walk(newApp(nil, nil, nil).root(), func(cmd *cobra.Command, path []string) {
		try := func(flag *pflag.Flag) {
			if err := tryLine(t, path, "--"+flag.Name+"="); err == nil {
				accepted = append(accepted, strings.Join(path, " ")+" --"+flag.Name)
			} else if !strings.Contains(err.Error(), "--"+flag.Name) {
				t.Errorf("%s --%s='' is refused without its name: %v", cmd.CommandPath(), flag.Name, err)
			}
		}
		cmd.LocalFlags().VisitAll(try)
		cmd.InheritedFlags().VisitAll(try)
	})
	slices.Sort(accepted)
	want := []string{"delete --prefix", "list --after", "run --api", "run --dns", "run --etcd", "run --http", "run --name", "run --proxy", "run --token"}
	if !slices.Equal(accepted, want) {
		t.Errorf("these may be empty: %q; want %q", accepted, want)
	}
}

func TestOnlyDataMayBeAnEmptyArgument(t *testing.T) {
	var accepted []string
	walk(newApp(nil, nil, nil).root(), func(cmd *cobra.Command, path []string) {
		words := strings.Fields(strings.Replace(cmd.Use, " -- ", " ", 1))[1:]
		for i, word := range words {
			args := slices.Repeat([]string{"x"}, len(words))
			args[i] = ""
			if tryLine(t, path, args...) == nil {
				accepted = append(accepted, strings.Join(path, " ")+" "+word)
			}
		}
	})
	slices.Sort(accepted)
	want := []string{
		"broadcast [PAYLOAD|-]", "call [ARGS]", "export [PREFIX]", "list [PREFIX]", "lock COMMAND...", "publish MESSAGE|-", "put VALUE|-",
		"query [ARGS|-]", "task checkpoint VALUE|-", "task keep [ARGS...]", "task run [ARGS...]", "task schedule [ARGS...]", "watch [PREFIX]",
	}
	if !slices.Equal(accepted, want) {
		t.Errorf("these may be empty: %q; want %q", accepted, want)
	}
}

func TestAnEmptyValueIsWrongUsage(t *testing.T) {
	for want, args := range map[string][]string{
		"--group is empty":               {"delete", "k", "--group", ""},
		"--config is empty":              {"--config", "", "status"},
		"--where is empty":               {"broadcast", "halt", "--where", " "},
		"--members is empty":             {"group", "set", "g", "--members", ""},
		"values of --only is empty":      {"group", "create", "g", "--only", "ada,"},
		"--if-version: expected a whole": {"put", "k", "v", "--if-version", ""},
		"GROUP is empty":                 {"group", "recover", "", "--force"},
		"the topic name is empty":        {"subscribe", "news", ""},
		"add --force":                    {"delete", "--prefix", ""},
	} {
		if code, stdout, stderr := runLine(t, args...); code != 2 || stdout != "" || !strings.Contains(stderr, want) {
			t.Errorf("peer %q: exit %d, stdout %q, stderr %q; want exit 2 and %q", args, code, stdout, stderr, want)
		}
	}
}
