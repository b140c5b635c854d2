package main

import (
	"errors"
	"fmt"
	"strings"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"example.com/kith/internal/settings"
)

// explainFlagError says what to write instead, in place of the parser's words.
func explainFlagError(cmd *cobra.Command, err error) error {
	if unknown, ok := errors.AsType[*pflag.NotExistError](err); ok {
		if args := cmd.Flags().Args(); cmd.HasSubCommands() && len(args) > 0 {
			return unknownCommand(cmd, args[0]) // the flag may be right for the command that was meant
		}
		return fmt.Errorf("%w%s", err, adviseOnFlag(cmd, unknown))
	}
	if bad, ok := errors.AsType[*pflag.InvalidValueError](err); ok {
		if form := valueForm(bad.GetFlag().Value.Type()); form != "" {
			return fmt.Errorf("--%s: expected %s, not %.80q", bad.GetFlag().Name, form, bad.GetValue())
		}
	}
	return err
}

func adviseOnFlag(cmd *cobra.Command, unknown *pflag.NotExistError) string {
	name := unknown.GetSpecifiedName()
	if letters := unknown.GetSpecifiedShortnames(); letters != "" {
		name = letters // as in -listen
	}
	var names []string
	cmd.Flags().VisitAll(func(flag *pflag.Flag) { names = append(names, flag.Name) })
	switch closest, edits := settings.Nearest(name, names); {
	case !cmd.HasParent() && (name == "version" || name == "v"):
		return "; did you mean `peer version`?"
	case edits <= min(2, len(name)/3+1) && len(name) > 2:
		return "; did you mean --" + closest + "?"
	case strings.Contains(cmd.Use, "ARGS") || strings.Contains(cmd.Use, "COMMAND") || strings.Contains(cmd.Use, "VALUE"):
		return "; put -- before arguments that begin with a dash"
	}
	return ""
}

// valueForm describes the values of one of pflag's types, or returns "".
func valueForm(kind string) string {
	switch strings.TrimRight(kind, "0123456789") {
	case "duration":
		return "a duration such as 30s, 5m or 48h"
	case "int":
		return "a whole number"
	case "uint":
		return "a whole number from 0"
	case "intSlice":
		return "whole numbers, separated by commas"
	case "float":
		return "a number"
	case "bool":
		return "true or false"
	}
	return ""
}
