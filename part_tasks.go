package kith

import (
	"cmp"
	"context"
	"maps"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"time"

	"example.com/kith/api"
	"example.com/kith/internal/settings"
	"example.com/kith/server"
	"example.com/kith/tasks"
)

// maxTaskSlots keeps the requests that wait on a worker's runs within the overlay's bound.
const maxTaskSlots = 256

// TaskConfig lists a command that any member may run on this peer, as this
// peer's user and with further arguments of the member's choice.
type TaskConfig struct {
	// Command is the program and its first arguments. No shell reads them.
	Command []string `yaml:"command"`
	// Dir is the working directory. The default is the peer's own.
	Dir string `yaml:"dir"`
	// Env is added to the peer's environment.
	Env map[string]string `yaml:"env"`
	// Timeout bounds one run. The default is no limit.
	Timeout time.Duration `yaml:"timeout"`
	// MaxMemoryMiB bounds the resident memory of one run, on Linux. The default
	// is no limit.
	MaxMemoryMiB int `yaml:"max_memory_mib"`
}

func (c Config) checkTasks() error {
	if c.TaskSlots < 0 || c.TaskSlots > maxTaskSlots {
		return settings.Bad("task_slots", "a peer cannot have %d slots; give 1 to %d", c.TaskSlots, maxTaskSlots)
	}
	for _, name := range slices.Sorted(maps.Keys(c.Tasks)) {
		t, path := c.Tasks[name], "tasks."+name
		badVariable := func(key string) bool { return key == "" || strings.Contains(key, "=") }
		switch err := api.CheckName("task", name); {
		case err != nil:
			return settings.Bad(path, "%v", err)
		case len(t.Command) == 0 || t.Command[0] == "":
			return settings.Bad(path, "%.64q has no command; write it like `command: [/bin/echo, hello]`", name)
		case t.Timeout < 0 || t.MaxMemoryMiB < 0 || t.MaxMemoryMiB > 1<<30:
			return settings.Bad(path, "%.64q has a limit that is negative or absurd; leave it out to have none", name)
		case slices.ContainsFunc(slices.Collect(maps.Keys(t.Env)), badVariable):
			return settings.Bad(path+".env", "%.64q has a variable whose name is empty or holds =", name)
		}
	}
	return nil
}

func (c Config) taskCommands() map[string]tasks.Command {
	commands := map[string]tasks.Command{}
	for name, t := range c.Tasks {
		command := tasks.Command{Argv: slices.Clone(t.Command), Dir: t.Dir, Timeout: t.Timeout, MaxMemory: int64(t.MaxMemoryMiB) << 20}
		for key, value := range t.Env {
			command.Env = append(command.Env, key+"="+value)
		}
		commands[name] = command
	}
	return commands
}

func (n *Node) startTasks(context.Context) error {
	dataDir, err := filepath.Abs(n.cfg.DataDir)
	if err != nil {
		return err
	}
	service, err := tasks.Start(tasks.Config{
		Network: n.network, Monitor: n.monitor, Directory: n.directory, Groups: n.replication, Objects: n.replication.Objects(), Library: n.library,
		Logger: n.cfg.Logger, DataDir: dataDir, Seed: n.platform.Seed,
	})
	if err != nil {
		return err
	}
	n.tasks = service
	n.onClose(service.Close)
	n.serve(server.Tasks(service))
	offer := func(cfg Config) error {
		service.Offer(cfg.taskCommands(), cmp.Or(cfg.TaskSlots, min(runtime.NumCPU(), maxTaskSlots)))
		return nil
	}
	return n.reloadable(offer, "tasks", "task_slots")
}
