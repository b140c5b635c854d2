package main

import (
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"example.com/kith/api"
)

var exitCodes = map[error]int{
	api.ErrInvalid:     2,
	api.ErrNotFound:    3,
	api.ErrCondition:   4,
	api.ErrUnavailable: 5,
	api.ErrUnknown:     6,
}

// exitStatus passes on the exit code of another program, and prints nothing.
type exitStatus int

func (s exitStatus) Error() string { return fmt.Sprint("exit code ", int(s)) }

func exitCode(err error) int {
	for kind, code := range exitCodes {
		if api.Code(kind) == api.Code(err) {
			return code
		}
	}
	return 1
}

func usageError(cmd *cobra.Command, err error) error {
	return api.Errorf(api.ErrInvalid, "%s\nUsage: %s\nRun `%s --help` for examples.",
		strings.TrimSpace(strings.ReplaceAll(err.Error(), shield, "")), useLine(cmd), cmd.CommandPath())
}

func useLine(cmd *cobra.Command) string {
	if cmd.HasSubCommands() {
		return cmd.CommandPath() + " COMMAND"
	}
	return cmd.UseLine()
}

// prepare gives a tree of commands their common behaviour. A command without
// Args takes the arguments that its Use line shows; one without RunE only holds
// others.
func (a *app) prepare(cmd *cobra.Command) {
	for _, sub := range cmd.Commands() {
		a.prepare(sub)
	}
	cmd.Flags().VisitAll(readAsDecimal)
	run := cmd.RunE
	if run == nil {
		cmd.Args, cmd.RunE = cobra.ArbitraryArgs, a.needSubcommand
		return
	}
	if cmd.Args == nil {
		cmd.Args = argsAsInUse
	}
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		if err := refuseEmpty(cmd, args); err != nil {
			return err
		}
		a.flags.running = cmd
		for i := range args {
			args[i] = strings.TrimPrefix(args[i], shield)
		}
		return run(cmd, args)
	}
}

func (a *app) needSubcommand(cmd *cobra.Command, args []string) error {
	if len(args) == 0 {
		a.flags.running = cmd
		fmt.Fprintln(a.console.stderr, cmd.UsageString())
		return api.Errorf(api.ErrInvalid, "name one of the commands above")
	}
	return unknownCommand(cmd, args[0])
}

// checkHelpTopics makes `peer help` refuse a command that does not exist, where it would show its parent's help.
func checkHelpTopics(root *cobra.Command) {
	root.InitDefaultHelpCmd()
	help, _, _ := root.Find([]string{"help"})
	help.Args = func(_ *cobra.Command, args []string) error {
		topic, rest, err := root.Find(args)
		if err == nil && len(rest) > 0 && topic.HasSubCommands() {
			return unknownCommand(topic, rest[0])
		}
		return err
	}
}

func unknownCommand(parent *cobra.Command, word string) error {
	parent.SuggestionsMinimumDistance = 2
	if near := parent.SuggestionsFor(word); len(near) > 0 {
		return fmt.Errorf("unknown command %q; did you mean %s?", word, strings.Join(slices.Compact(near), " or "))
	}
	return fmt.Errorf("unknown command %q", word)
}

// argsAsInUse checks arguments against a Use line such as "call NAME OP [ARGS]".
func argsAsInUse(cmd *cobra.Command, args []string) error {
	names := strings.Fields(cmd.Use)[1:]
	switch {
	case len(args) > 0 && cmd.HasSubCommands():
		return unknownCommand(cmd, args[0])
	case len(args) < len(names) && !strings.HasPrefix(names[len(args)], "["):
		return fmt.Errorf("%s is missing", strings.TrimSuffix(names[len(args)], "|-"))
	case len(args) > len(names) && len(names) == 0:
		return errors.New("this command takes no arguments")
	case len(args) > len(names) && !strings.Contains(cmd.Use, "..."):
		return errors.New("too many arguments; put quotes around one that has spaces, and a flag's name before its value")
	}
	return nil
}

// shield hides an argument from the flag parser. No real argument holds a NUL.
const shield = "\x00"

var negativeNumber = regexp.MustCompile(`^-\.?[0-9]`)

// escapeNegativeNumbers lets the -1 of `peer call hits counter.add -1` be an argument.
func escapeNegativeNumbers(root *cobra.Command, args []string) []string {
	cmd, _, err := root.Find(args)
	if err != nil {
		return args
	}
	args = slices.Clone(args)
	for i := 0; i < len(args) && args[i] != "--"; i++ {
		name, isFlag := strings.CutPrefix(args[i], "--")
		if flag := cmd.Flag(name); isFlag && flag != nil && flag.NoOptDefVal == "" {
			i++ // the flag's value
		} else if negativeNumber.MatchString(args[i]) {
			args[i] = shield + args[i]
		}
	}
	return args
}
