package kith

import (
	"fmt"
	"testing"
)

func TestWhatFlagsGaveIsKeptAndWhatAFileGaveFollowsIt(t *testing.T) {
	dir := t.TempDir()
	type labels = map[string]string
	for i, start := range []struct {
		cfg  Config
		want string
	}{
		{Config{Name: "ada", Labels: labels{"zone": "attic", "disk": "ssd"}, Remember: []string{"name", "labels.zone"}}, "ada map[disk:ssd zone:attic]"},
		{Config{}, "ada map[zone:attic]"},
		{Config{Labels: labels{"gpu": ""}, Remember: []string{"labels.gpu"}}, "ada map[gpu: zone:attic]"},
		{Config{Name: "ben", Remember: []string{"name"}}, "ben map[gpu: zone:attic]"},
		{Config{Labels: labels{"zone": "attic"}}, "ben map[gpu: zone:attic]"},
		{Config{}, "ben map[gpu:]"},
		{Config{Remember: []string{"name", "labels.gpu"}}, " map[]"},
		{Config{}, " map[]"},
	} {
		start.cfg.DataDir = dir
		cfg, err := start.cfg.withProfile()
		if err == nil {
			err = (&Node{cfg: cfg}).saveProfile(t.Context())
		}
		if got := fmt.Sprint(cfg.Name, " ", cfg.Labels); err != nil || got != start.want {
			t.Fatalf("start %d gave %q, %v; want %q", i+1, got, err, start.want)
		}
	}
}
