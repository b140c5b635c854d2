package kith

import (
	"errors"
	"fmt"
	"reflect"
	"slices"
	"strings"
	"sync"
)

// reloads holds the settings that can change while a node runs.
type reloads struct {
	mu    sync.Mutex
	hooks []reloadHook
}

type reloadHook struct {
	key   string
	apply func(Config) error
}

// onReload makes the top-level setting key reloadable. apply gets the whole
// new Config, already valid, at every Reload; Node.cfg stays as it was.
func (n *Node) onReload(key string, apply func(Config) error) {
	n.reloads.hooks = append(n.reloads.hooks, reloadHook{key, apply})
}

// Reload applies those settings of cfg that can change while the node runs,
// such as Resources, and logs the changes that need a restart. If cfg is
// invalid, nothing changes. It must not be called during or after Close.
func (n *Node) Reload(cfg Config) error {
	cfg, err := cfg.withDefaults()
	if err != nil {
		return err
	}
	n.reloads.mu.Lock()
	defer n.reloads.mu.Unlock()
	for _, hook := range n.reloads.hooks {
		if failed := hook.apply(cfg); failed != nil {
			err = errors.Join(err, fmt.Errorf("%s: %w", hook.key, failed))
		}
	}
	for field, value := range reflect.ValueOf(cfg).Fields() {
		key, _, _ := strings.Cut(field.Tag.Get("yaml"), ",")
		// The token is spent, and is best taken out.
		if key == "" || key == "-" || key == "token" || slices.ContainsFunc(n.reloads.hooks, func(h reloadHook) bool { return h.key == key }) {
			continue
		}
		if !reflect.DeepEqual(value.Interface(), reflect.ValueOf(n.cfg).FieldByIndex(field.Index).Interface()) {
			n.cfg.Logger.Warn("a changed setting takes effect at the next start", "key", key)
		}
	}
	if err == nil {
		n.cfg.Logger.Info("reloaded the configuration")
	}
	return err
}
