package kith

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"

	"example.com/kith/internal/durable"
)

const (
	profileFile = "profile.json"
	namePath    = "name"
	labelPrefix = "labels."
)

// profile is the name and the labels that a data directory remembers, by the
// paths of Config.Remember.
type profile map[string]string

func loadProfile(dataDir string) (profile, error) {
	p, path := profile{}, filepath.Join(dataDir, profileFile)
	text, err := os.ReadFile(path)
	if errors.Is(err, fs.ErrNotExist) || errors.Is(err, syscall.ENOTDIR) { // opening the directory will say more
		return p, nil
	} else if err != nil {
		return nil, fmt.Errorf("cannot use the data directory: %w; choose another with --data-dir", err)
	}
	if err := json.Unmarshal(text, &p); err != nil || p == nil {
		return nil, fmt.Errorf("%s is damaged; delete it, and give --name and --label again", path)
	}
	return p, nil
}

// withProfile fills in the name and labels that c lacks from those remembered, and
// notes what to remember from now on. A value that c gives takes over from a remembered one.
func (c Config) withProfile() (Config, error) {
	saved, err := loadProfile(c.DataDir)
	if err != nil {
		return c, err
	}
	given := profile{}
	if c.Name != "" {
		given[namePath] = c.Name
	}
	for key, value := range c.Labels {
		given[labelPrefix+key] = value
	}
	next := maps.Clone(saved)
	maps.DeleteFunc(next, func(path, _ string) bool {
		_, isGiven := given[path]
		return isGiven || slices.Contains(c.Remember, path)
	})
	c.Name, c.Labels = cmp.Or(c.Name, next[namePath]), maps.Clone(c.Labels)
	for path, value := range next {
		if key, isLabel := strings.CutPrefix(path, labelPrefix); isLabel {
			if c.Labels == nil {
				c.Labels = map[string]string{}
			}
			c.Labels[key] = value
		}
	}
	for _, path := range c.Remember {
		if value, isGiven := given[path]; isGiven {
			next[path] = value
		}
	}
	if !maps.Equal(next, saved) {
		c.newProfile = next
	}
	return c, cmp.Or(c.checkName(), c.checkLabels())
}

// saveProfile needs the data directory's lock.
func (n *Node) saveProfile(context.Context) error {
	if n.cfg.newProfile == nil {
		return nil
	}
	text, err := json.Marshal(n.cfg.newProfile)
	if err == nil {
		err = durable.WriteFile(filepath.Join(n.cfg.DataDir, profileFile), append(text, '\n'))
	}
	if err != nil {
		return fmt.Errorf("cannot remember the name and labels: %w", err)
	}
	return nil
}
