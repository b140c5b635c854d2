package kith

import (
	"errors"
	"fmt"
	"reflect"
	"slices"
	"strings"
	"sync"

	"example.com/kith/api"
)

// Reload applies those settings of cfg that can change while the node runs,
// such as Resources, and logs the changes that need a restart. If cfg is
// invalid, nothing changes. It must not be called during or after Close.
func (n *Node) Reload(cfg Config) error {
	_, err := n.reload(cfg)
	return err
}

func (n *Node) reloadFromSource() (needsRestart []string, err error) {
	if n.cfg.Source == nil {
		return nil, api.Errorf(api.ErrCondition, "this peer runs inside a program that has given it no configuration to read again")
	}
	cfg, err := n.cfg.Source()
	if err != nil {
		return nil, err
	}
	return n.reload(cfg)
}

func (n *Node) reload(cfg Config) (needsRestart []string, err error) {
	cfg.Logger = n.cfg.Logger
	if cfg, err = cfg.withDefaults(); err != nil {
		return nil, err
	}
	n.reloads.mu.Lock()
	defer n.reloads.mu.Unlock()
	for _, hook := range n.reloads.hooks {
		if failed := hook.apply(cfg); failed != nil {
			err = errors.Join(err, fmt.Errorf("%s: %w", hook.keys[0], failed))
		}
	}
	for field, value := range reflect.ValueOf(cfg).Fields() {
		key, _, _ := strings.Cut(field.Tag.Get("yaml"), ",")
		// The token is spent, and is best taken out.
		if key == "" || key == "-" || key == "token" || slices.ContainsFunc(n.reloads.hooks, func(h reloadHook) bool { return slices.Contains(h.keys, key) }) {
			continue
		}
		if !reflect.DeepEqual(value.Interface(), reflect.ValueOf(n.cfg).FieldByIndex(field.Index).Interface()) {
			n.cfg.Logger.Warn("a changed setting takes effect at the next start", "key", key)
			needsRestart = append(needsRestart, key)
		}
	}
	if err == nil {
		n.cfg.Logger.Info("reloaded the configuration")
	}
	return needsRestart, err
}

// reloads holds the settings that can change while a node runs.
type reloads struct {
	mu    sync.Mutex
	hooks []reloadHook
}

type reloadHook struct {
	keys  []string
	apply func(Config) error
}

// reloadable applies top-level settings now, and again at every Reload. apply gets
// the whole Config, already valid; Node.cfg stays as it was.
func (n *Node) reloadable(apply func(Config) error, keys ...string) error {
	n.reloads.hooks = append(n.reloads.hooks, reloadHook{keys, apply})
	return apply(n.cfg)
}
