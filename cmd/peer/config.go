package main

import (
	"fmt"
	"maps"
	"os/exec"
	"path/filepath"
	"slices"

	"github.com/spf13/cobra"

	"example.com/kith"
	"example.com/kith/api"
)

func configCommand(a *app) *cobra.Command {
	cmd := &cobra.Command{
		Use:     "config",
		Short:   "Check a configuration",
		Example: "  peer config check /etc/kith/peer.yaml",
	}
	cmd.AddCommand(&cobra.Command{
		Use:   "check [FILE]",
		Short: "Check the settings that 'peer run' would use",
		Long: `Check FILE, or else --config, together with the PEER_* variables, as 'peer run'
would. It starts nothing, so it is safe beside a running peer. A mistake gives exit
code 2; a task whose program is not on this machine, a warning.`,
		Example: `  peer config check peer.yaml
  peer config check /etc/kith/peer.yaml && systemctl reload kith`,
		RunE: func(_ *cobra.Command, args []string) error {
			if len(args) > 0 {
				if a.configFile = args[0]; args[0] == "" {
					return api.Errorf(api.ErrInvalid, "FILE is empty; name a file, or leave it out")
				}
			}
			return a.checkConfig()
		},
	})
	return cmd
}

func (a *app) checkConfig() error {
	cfg, err := a.config()
	if err == nil {
		err = cfg.ValidateWhole()
	}
	if err != nil {
		return err
	}
	warnings := missingPrograms(cfg)
	for _, warning := range warnings {
		fmt.Fprintln(a.stderr, "peer: warning:", plain(warning))
	}
	text := fmt.Sprintf("%s is valid.\n", plain(a.configFile))
	if a.configFile == "" {
		text = "No file was named. The PEER_* variables are valid.\n"
	}
	return a.print(map[string]any{"file": a.configFile, "data_dir": cfg.DataDir, "warnings": warnings}, text)
}

func missingPrograms(cfg kith.Config) []string {
	warnings := []string{}
	for _, name := range slices.Sorted(maps.Keys(cfg.Tasks)) {
		task := cfg.Tasks[name]
		program := task.Command[0]
		if task.Dir != "" && !filepath.IsAbs(program) && filepath.Base(program) != program {
			program = task.Dir + string(filepath.Separator) + program
		}
		if _, err := exec.LookPath(program); err != nil {
			warnings = append(warnings, fmt.Sprintf("the task %q cannot run here: %v", name, err))
		}
	}
	return warnings
}
