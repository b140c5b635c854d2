// Package declared runs the local plugins that a peer's configuration lists.
package declared

import (
	"cmp"
	"errors"
	"maps"
	"slices"
	"time"

	"example.com/kith/api"
	"example.com/kith/internal/settings"
	"example.com/kith/plugins/connectors"
	"example.com/kith/plugins/local"
)

// Config lists the peer's own plugins, by name.
type Config struct {
	Probes     map[string]Executable        `yaml:"probes"`
	Handlers   map[string]Executable        `yaml:"handlers"`
	Responders map[string]Executable        `yaml:"responders"`
	Connectors map[string]connectors.Config `yaml:"connectors"`
}

// Executable describes a plugin that is a program. Only Command is needed.
type Executable struct {
	// Command is the program and its arguments. No shell reads them.
	Command []string `yaml:"command"`
	// Timeout bounds one run. The default is 10 s.
	Timeout time.Duration `yaml:"timeout"`
	// MaxMemoryMiB bounds its processes together, on Linux. The default is 512.
	MaxMemoryMiB int `yaml:"max_memory_mib"`
	// Interval is a probe's pause between runs. The default is 30 s.
	Interval time.Duration `yaml:"interval"`
	// Events are what a handler gets, as in local.Options. The default is all.
	Events []string `yaml:"events"`
}

// plugin is one entry of a Config.
type plugin struct {
	section, name string
	cfg           any // an Executable or a connectors.Config
}

func (c Config) plugins() []plugin {
	return slices.Concat(pluginsIn("probes", c.Probes), pluginsIn("handlers", c.Handlers),
		pluginsIn("responders", c.Responders), pluginsIn("connectors", c.Connectors))
}

func pluginsIn[T any](section string, byName map[string]T) (list []plugin) {
	for _, name := range slices.Sorted(maps.Keys(byName)) {
		list = append(list, plugin{section, name, byName[name]})
	}
	return list
}

// Validate reports the first bad value under the setting "plugins".
func (c Config) Validate() error {
	for _, p := range c.plugins() {
		if err := cmp.Or(api.CheckName("plugin", p.name), p.check()); err != nil {
			return settings.Bad("plugins."+p.section+"."+p.name, "%.64q: %v", p.name, err)
		}
	}
	return nil
}

func (p plugin) check() error {
	switch cfg := p.cfg.(type) {
	case connectors.Config:
		_, err := connectors.New(p.name, cfg)
		return cmp.Or(err, p.options().Validate())
	case Executable:
		switch {
		case len(cfg.Command) == 0 || cfg.Command[0] == "":
			return errors.New("it needs a command, such as [/usr/local/bin/report, --all]")
		case cfg.MaxMemoryMiB < 0 || cfg.MaxMemoryMiB > 1<<30:
			return errors.New("max_memory_mib is out of range")
		case cfg.Interval != 0 && p.section != "probes":
			return errors.New("only a probe has an interval")
		case len(cfg.Events) > 0 && p.section != "handlers":
			return errors.New("only a handler has events")
		case p.section == "responders" && slices.Contains([]string{"ping", "info", "links"}, p.name):
			return errors.New("that query is built in; choose another name")
		}
	}
	return p.options().Validate()
}

func (p plugin) options() local.Options {
	if cfg, ok := p.cfg.(connectors.Config); ok {
		return local.Options{Timeout: cfg.Timeout, Interval: cfg.Interval}
	}
	cfg := p.cfg.(Executable)
	return local.Options{Timeout: cfg.Timeout, Interval: cfg.Interval, Events: cfg.Events}
}

// addTo starts the plugin.
func (p plugin) addTo(host *local.Host, dataDir string) (remove func(), err error) {
	if cfg, ok := p.cfg.(connectors.Config); ok {
		probe, err := connectors.New(p.name, cfg)
		if err != nil {
			return nil, err
		}
		return host.AddConnector(p.name, probe, p.options())
	}
	cfg := p.cfg.(Executable)
	program := local.Executable{Command: slices.Clone(cfg.Command), MaxMemoryMiB: cfg.MaxMemoryMiB, Env: []string{"PEER_DATA_DIR=" + dataDir}}
	switch p.section {
	case "probes":
		return host.AddProbe(p.name, program, p.options())
	case "handlers":
		return host.AddHandler(p.name, program, p.options())
	}
	return host.AddResponder(p.name, program.Respond, p.options())
}
