package main

import (
	"fmt"
	"os"
	"path/filepath"
	"time"

	"github.com/spf13/cobra"

	"example.com/kith"
	"example.com/kith/api"
	"example.com/kith/api/client"
	"example.com/kith/internal/settings"
)

const defaultTimeout = 10 * time.Second

// globalFlags are those of every command: which peer is meant, and how long to wait for it.
type globalFlags struct {
	configFile string
	timeout    time.Duration
	running    *cobra.Command // set once the command line has parsed
	console    *console       // for warnings
}

// config merges the file, the environment and the global flags, weakest first.
func (g *globalFlags) config() (cfg kith.Config, err error) {
	if g.configFile != "" {
		if cfg, err = kith.LoadConfig(g.configFile); err != nil {
			return cfg, err
		}
	}
	if err := settings.FromEnv(&cfg, os.Getenv); err != nil {
		return cfg, err
	}
	for _, warning := range settings.Misspelt(&cfg, os.Environ()) {
		fmt.Fprintln(g.console.stderr, "peer: warning:", plain(warning))
	}
	if err := settings.FromFlags(&cfg, g.running.InheritedFlags()); err != nil {
		return cfg, err
	}
	if cfg.DataDir == "" {
		if cfg.DataDir, err = client.DefaultDataDir(); err != nil {
			return cfg, api.Errorf(api.ErrInvalid, "there is no default data directory, because %w; pass --data-dir", err)
		}
	}
	cfg.DataDir, err = filepath.Abs(cfg.DataDir)
	return cfg, err
}
