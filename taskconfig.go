package kith

import (
	"cmp"
	"context"
	"maps"
	"regexp"
	"slices"
	"strings"
	"unicode"

	"example.com/kith/internal/settings"
	"example.com/kith/monitor/hostload"
	"example.com/kith/tasks"
)

const maxItemKinds, maxItems, maxItemBytes = 32, 1024, 100

var itemKind = regexp.MustCompile(`^[a-z][a-z0-9_-]{0,31}$`)

// runVariables have a meaning to a run, or to the `peer` commands in it, beside those of the settings.
var runVariables = []string{
	"PEER_TASK_ID", "PEER_TASK_RUN", "PEER_CHECKPOINT", "PEER_INPUT", "PEER_OUTPUT", "PEER_CONFIG", "PEER_API_TOKEN", "PEER_FENCE",
}

func (c Config) checkTaskResources() error {
	if len(c.TaskResources) > maxItemKinds {
		return settings.Bad("task_resources", "there are %d kinds, and the limit is %d", len(c.TaskResources), maxItemKinds)
	}
	taken := slices.Concat(runVariables, settings.Variables(&c))
	for _, kind := range slices.Sorted(maps.Keys(c.TaskResources)) {
		path := "task_resources." + kind
		if err := checkItemKind(path, kind); err != nil {
			return err
		}
		variable := tasks.ItemVariable(kind)
		if slices.Contains(taken, variable) {
			return settings.Bad(path, "a run would find these items in %s, which has another meaning; choose another name", variable)
		}
		taken = append(taken, variable)
		if err := checkItems(path, c.TaskResources[kind]); err != nil {
			return err
		}
	}
	for _, name := range slices.Sorted(maps.Keys(c.Tasks)) {
		if err := checkNeeds("tasks."+name+".needs", c.Tasks[name].Needs); err != nil {
			return err
		}
	}
	return nil
}

func checkItemKind(path, kind string) error {
	if !itemKind.MatchString(kind) {
		return settings.Bad(path, "%.64q cannot name a kind of item; use up to 32 small letters, digits, - and _, as in gpu", kind)
	}
	return nil
}

func checkItems(path string, items []string) error {
	if len(items) > maxItems {
		return settings.Bad(path, "there are %d items, and the limit is %d", len(items), maxItems)
	}
	for i, item := range items {
		switch {
		case item == "" || len(item) > maxItemBytes || strings.ContainsFunc(item, func(r rune) bool { return r == ',' || unicode.IsControl(r) }):
			return settings.Bad(path, `%.64q cannot name an item; give each up to %d bytes and no comma, as in ["0", "1"]`, item, maxItemBytes)
		case slices.Contains(items[:i], item):
			return settings.Bad(path, "%q is listed twice; a run holds an item alone", item)
		}
	}
	return nil
}

// checkNeeds allows what this peer lacks, so that unequal machines can share their listings.
func checkNeeds(path string, needs map[string]int) error {
	if len(needs) > maxItemKinds {
		return settings.Bad(path, "there are %d kinds, and the limit is %d", len(needs), maxItemKinds)
	}
	for _, kind := range slices.Sorted(maps.Keys(needs)) {
		if err := checkItemKind(path, kind); err != nil {
			return err
		}
		if n := needs[kind]; n < 0 || n > maxItems {
			return settings.Bad(path+"."+kind, "a run cannot hold %d items; give 1 to %d", n, maxItems)
		}
	}
	return nil
}

// offerTasks applies the settings of tasks. A machine whose GPUs cannot be found offers the rest.
func (n *Node) offerTasks(cfg Config) error {
	commands := cfg.taskCommands()
	listed := map[string][]string{}
	for kind, items := range cfg.TaskResources {
		listed[kind] = slices.Clone(items)
	}
	items, err := tasks.WithGPUs(context.Background(), listed, commands)
	if err != nil {
		n.cfg.Logger.Warn("a task needs a GPU, and none can be found; list them in task_resources", "error", err)
	}
	n.tasks.Offer(commands, cmp.Or(cfg.TaskSlots, min(hostload.CPUs(), maxTaskSlots)), items)
	return nil
}

// checkSchedulers checks the tasks that run through Slurm or Kubernetes.
func (c Config) checkSchedulers() error {
	for _, name := range slices.Sorted(maps.Keys(c.Tasks)) {
		t, path := c.Tasks[name], "tasks."+name
		if err := t.Via.Validate(); err != nil {
			return settings.Bad(path+".via", "%v", err)
		}
		if t.Port != 0 && !t.Via.IsZero() {
			return settings.Bad(path+".port", "a port is on this machine, and %.64q runs elsewhere; leave out port or via", name)
		}
	}
	return nil
}
