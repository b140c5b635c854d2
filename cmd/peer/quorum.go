package main

import (
	"errors"
	"fmt"
	"io/fs"
	"math"
	"os"
	"strconv"
	"strings"

	"github.com/spf13/cobra"

	"example.com/kith/api"
	"example.com/kith/consensus/quorum"
	"example.com/kith/consensus/quorum/spec"
	"example.com/kith/internal/settings"
)

func quorumCommand(a *app) *cobra.Command {
	cmd := &cobra.Command{
		Use:   "quorum",
		Short: "Compare quorum systems, and choose one",
		Example: `  peer quorum analyze grid:3x3 --node-availability 0.95
  peer quorum advise --node-availability 0.99,0.99,0.9,0.9,0.6 --read-share 0.9`,
	}
	cmd.AddCommand(analyzeCommand(a), adviseCommand(a), findVotesCommand(a), petCommand(a))
	return cmd
}

// readQuorumFile reads an argument that is a short form or else a file's name.
func readQuorumFile(arg string) (*spec.File, error) {
	if spec.IsShort(arg) {
		return &spec.File{System: arg}, nil
	}
	if _, err := os.Stat(arg); errors.Is(err, fs.ErrNotExist) {
		return nil, api.Errorf(api.ErrInvalid, "there is no file %q, and it is not a short form such as %s", arg, spec.Examples)
	}
	var file spec.File
	return &file, settings.FromFile(&file, arg)
}

// inQuorumFile names the file that an error is about.
func inQuorumFile(arg string, err error) error {
	if err == nil || spec.IsShort(arg) || strings.Contains(err.Error(), arg) {
		return err
	}
	return fmt.Errorf("%s: %w", arg, err)
}

// checkCount refuses a flag's value outside a range.
func checkCount(flag string, value, low, high int) error {
	if value < low || value > high {
		return api.Errorf(api.ErrInvalid, "--%s is %d; it must be from %d to %d", flag, value, low, high)
	}
	return nil
}

// inFlag names the flag that an error is about.
func inFlag(flag string, err error) error {
	if err == nil {
		return nil
	}
	return fmt.Errorf("--%s: %w", flag, err)
}

// chanceText shows a probability with enough digits to tell how far it is from 1.
func chanceText(p float64) string {
	if p >= 1 {
		return "1"
	}
	digits := min(max(6, 2-int(math.Log10(1-p))+1), 16)
	return strconv.FormatFloat(p, 'f', digits, 64)
}

// nodeName is a member's name, or its number from 1.
func nodeName(member int, names []string) string {
	if member < len(names) {
		return names[member]
	}
	return strconv.Itoa(member + 1)
}

// nodeNumbers lists groups with their nodes counted from 1.
func nodeNumbers(groups []quorum.Set) (lists [][]int) {
	for _, group := range groups {
		list := group.Members()
		for i := range list {
			list[i]++
		}
		lists = append(lists, list)
	}
	return lists
}
