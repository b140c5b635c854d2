package kith

import (
	"example.com/kith/plugins/declared"
)

// PluginsConfig lists the peer's own plugins, by name.
type PluginsConfig = declared.Config

// ExecutableConfig describes a plugin that is a program. Only Command is needed.
type ExecutableConfig = declared.Executable

func (c Config) checkPlugins() error { return c.Plugins.Validate() }
