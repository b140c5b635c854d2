package main

import (
	"fmt"
	"slices"
	"strings"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"
)

const mayBeEmpty = "may-be-empty" // a flag's annotation

// allowEmpty exempts flags whose empty value has a meaning of its own.
func allowEmpty(cmd *cobra.Command, names ...string) {
	for _, name := range names {
		cmd.Flag(name).Annotations = map[string][]string{mayBeEmpty: nil}
	}
}

// dataWords stand, in a Use line, for what is passed on as it is, and so may be empty.
// The commands that take a PREFIX only read.
var dataWords = []string{"VALUE", "MESSAGE", "PAYLOAD", "ARGS", "COMMAND", "PREFIX"}

// refuseEmpty keeps a script's unset variable from meaning a default, such as the group
// main or any peer.
func refuseEmpty(cmd *cobra.Command, args []string) (err error) {
	cmd.Flags().Visit(func(flag *pflag.Flag) {
		if _, allowed := flag.Annotations[mayBeEmpty]; err == nil && !allowed {
			err = refuseEmptyFlag(flag)
		}
	})
	if err != nil {
		return err
	}
	words := slices.DeleteFunc(strings.Fields(cmd.Use)[1:], func(word string) bool { return word == "--" })
	for i, arg := range args {
		if arg == "" && len(words) > 0 && err == nil {
			err = refuseEmptyArgument(words[min(i, len(words)-1)])
		}
	}
	return err
}

func refuseEmptyFlag(flag *pflag.Flag) error {
	values := []string{flag.Value.String()}
	if list, ok := flag.Value.(pflag.SliceValue); ok {
		values = list.GetSlice()
	}
	isBlank := func(text string) bool { return strings.TrimSpace(text) == "" }
	switch {
	case isBlank(strings.Join(values, "")):
		return fmt.Errorf("--%s is empty; give it a value, or leave the flag out", flag.Name)
	case slices.ContainsFunc(values, isBlank):
		return fmt.Errorf("one of the values of --%s is empty", flag.Name)
	}
	return nil
}

// refuseEmptyArgument takes the argument's word in the Use line, such as [GROUP] or FILE|-.
func refuseEmptyArgument(word string) error {
	name := strings.Trim(word, "[].|-")
	switch {
	case slices.Contains(dataWords, name):
		return nil
	case strings.HasPrefix(word, "["):
		return fmt.Errorf("%s is empty; give it a value, or leave it out", name)
	case name == "TOPIC" || name == "GROUP" || name == "TASK":
		return fmt.Errorf("the %s name is empty", strings.ToLower(name)) // in the API's words
	}
	return fmt.Errorf("%s is empty", name)
}
