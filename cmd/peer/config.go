package main

import (
	"fmt"
	"os/exec"
	"path/filepath"
	"slices"

	"github.com/spf13/cobra"

	"example.com/kith"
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
code 2; a listed program that is not on this machine, a warning.`,
		Example: `  peer config check peer.yaml
  peer config check /etc/kith/peer.yaml && systemctl reload kith`,
		RunE: func(_ *cobra.Command, args []string) error {
			if len(args) > 0 {
				a.flags.configFile = args[0]
			}
			return a.checkConfig()
		},
	})
	return cmd
}

func (a *app) checkConfig() error {
	cfg, err := a.flags.config()
	if err == nil {
		err = cfg.ValidateWhole()
	}
	if err != nil {
		return err
	}
	warnings := missingPrograms(cfg)
	for _, warning := range warnings {
		fmt.Fprintln(a.console.stderr, "peer: warning:", plain(warning))
	}
	text := fmt.Sprintf("%s is valid.\n", plain(a.flags.configFile))
	if a.flags.configFile == "" {
		text = "No file was named. The PEER_* variables are valid.\n"
	}
	return a.console.print(map[string]any{"file": a.flags.configFile, "data_dir": cfg.DataDir, "warnings": warnings}, text)
}

func missingPrograms(cfg kith.Config) []string {
	warnings := []string{}
	look := func(kind, name, dir string, command []string) {
		if len(command) == 0 {
			return
		}
		program := command[0]
		if dir != "" && !filepath.IsAbs(program) && filepath.Base(program) != program {
			program = dir + string(filepath.Separator) + program
		}
		if _, err := exec.LookPath(program); err != nil {
			warnings = append(warnings, fmt.Sprintf("the %s %q cannot run here: %v", kind, name, err))
		}
	}
	for name, task := range cfg.Tasks {
		if task.Via.IsZero() {
			look("task", name, task.Dir, task.Command)
		} else {
			look("task", name, "", []string{task.Via.Program()})
		}
	}
	for name, resource := range cfg.Resources {
		look("check of", name, "", resource.Check.Command)
	}
	for name, connector := range cfg.Plugins.Connectors {
		look("connector", name, "", connector.Command)
	}
	for kind, plugins := range map[string]map[string]kith.ExecutableConfig{
		"probe": cfg.Plugins.Probes, "handler": cfg.Plugins.Handlers, "responder": cfg.Plugins.Responders,
	} {
		for name, plugin := range plugins {
			look(kind, name, "", plugin.Command)
		}
	}
	slices.Sort(warnings)
	return warnings
}
