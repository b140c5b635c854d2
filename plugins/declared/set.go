package declared

import (
	"errors"
	"reflect"
	"slices"

	"example.com/kith/plugins/local"
)

// Set is the declared plugins that are running. It is not safe for concurrent use.
type Set struct {
	host    *local.Host
	dataDir string
	running []runningPlugin
}

type runningPlugin struct {
	plugin
	remove func()
}

// NewSet returns an empty set. Its programs' own `peer` commands reach the peer in dataDir.
func NewSet(host *local.Host, dataDir string) *Set { return &Set{host: host, dataDir: dataDir} }

// Apply stops and starts plugins until those of cfg run. It leaves alone those
// whose settings are the same.
func (s *Set) Apply(cfg Config) (err error) {
	before, wanted := s.running, cfg.plugins()
	s.running = nil
	for _, p := range before {
		if i := slices.IndexFunc(wanted, func(w plugin) bool { return reflect.DeepEqual(w, p.plugin) }); i >= 0 {
			s.running, wanted = append(s.running, p), slices.Delete(wanted, i, i+1)
		} else {
			p.remove()
		}
	}
	for _, p := range wanted {
		remove, failed := p.addTo(s.host, s.dataDir)
		if failed != nil {
			err = errors.Join(err, failed)
			continue
		}
		s.running = append(s.running, runningPlugin{p, remove})
	}
	return err
}
