package kith

import (
	"maps"
	"slices"

	"example.com/kith/discovery"
	"example.com/kith/discovery/locate"
	"example.com/kith/internal/settings"
)

// ResourceConfig declares a resource. Every field is optional.
type ResourceConfig struct {
	Attrs map[string]string `yaml:"attrs"`
	// Port is a TCP port on this machine's loopback interface, which every
	// member may then reach with `peer forward`.
	Port int `yaml:"port"`
	// Check must pass for the resource to be found.
	Check discovery.Check `yaml:"check"`
}

func (c Config) resourceSpecs() (specs []discovery.Spec) {
	for _, name := range slices.Sorted(maps.Keys(c.Resources)) {
		r := c.Resources[name]
		specs = append(specs, discovery.Spec{Name: name, Attrs: r.Attrs, Port: r.Port, Check: r.Check})
	}
	return specs
}

func (c Config) checkDiscovery() error {
	if err := discovery.CheckListen(c.DNS); err != nil && c.DNS != "" {
		return settings.Bad("dns", "%v", err)
	}
	if c.LocationGroups < 0 || c.LocationGroups > locate.Groups {
		return settings.Bad("location_groups", "there are %d groups; give 1 to %[1]d, not %d", locate.Groups, c.LocationGroups)
	}
	for _, spec := range c.resourceSpecs() {
		if err := spec.Validate(); err != nil {
			return settings.Bad("resources."+spec.Name, "%.64q: %v", spec.Name, err)
		}
	}
	return nil
}
