package kith

import (
	"errors"
	"strings"
	"testing"

	"example.com/kith/api"
)

func TestBadTaskResourcesAreRefused(t *testing.T) {
	needing := func(needs map[string]int) Config {
		return Config{Tasks: map[string]TaskConfig{"a": {Command: []string{"true"}, Needs: needs}}}
	}
	for want, cfg := range map[string]Config{
		"small letters": {TaskResources: map[string][]string{"GPU": {"0"}}},
		"PEER_OUTPUT":   {TaskResources: map[string][]string{"output": {"0"}}},
		"PEER_DATA_DIR": {TaskResources: map[string][]string{"data-dir": {"0"}}},
		"PEER_A_B":      {TaskResources: map[string][]string{"a-b": {"0"}, "a_b": {"0"}}},
		"no comma":      {TaskResources: map[string][]string{"gpu": {"0,1"}}},
		"twice":         {TaskResources: map[string][]string{"gpu": {"0", "0"}}},
		"-1 items":      needing(map[string]int{"gpu": -1}),
		"kind of item":  needing(map[string]int{"port 80": 1}),
	} {
		if err := cfg.Validate(); !errors.Is(err, api.ErrInvalid) || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want a refusal that says %s", err, want)
		}
	}
}
