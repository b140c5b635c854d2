package kith

import (
	"maps"
	"slices"

	"example.com/kith/internal/settings"
)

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
