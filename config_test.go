package kith

import (
	"errors"
	"os"
	"path/filepath"
	"reflect"
	"strings"
	"testing"

	"example.com/kith/api"
)

func TestExampleFilesLoad(t *testing.T) {
	paths, err := filepath.Glob("configs/*.yaml")
	if err != nil || len(paths) < 2 {
		t.Fatal(paths, err)
	}
	for _, path := range paths {
		if cfg, err := LoadConfig(path); err != nil || !filepath.IsAbs(cfg.DataDir) || len(cfg.Listen) == 0 {
			t.Errorf("%s: %+v, %v", path, cfg, err)
		}
	}
}

func TestEverySettingIsDocumented(t *testing.T) {
	for path, form := range map[string]string{"configs/peer.yaml": "KEY:", "docs/reference/configuration.md": "`KEY`"} {
		text, err := os.ReadFile(path)
		if err != nil {
			t.Fatal(err)
		}
		for field := range reflect.TypeFor[Config]().Fields() {
			if key := field.Tag.Get("yaml"); key != "-" && !strings.Contains(string(text), strings.Replace(form, "KEY", key, 1)) {
				t.Errorf("%s does not show %s", path, field.Name)
			}
		}
	}
}

func TestDataDirInAFile(t *testing.T) {
	dir, home := t.TempDir(), t.TempDir()
	t.Setenv("HOME", home)
	path := filepath.Join(dir, "peer.yaml")
	for given, want := range map[string]string{
		"state": filepath.Join(dir, "state"), "~/state": filepath.Join(home, "state"), home: home, "": "",
	} {
		if err := os.WriteFile(path, []byte("data_dir: "+given), 0o600); err != nil {
			t.Fatal(err)
		}
		if cfg, err := LoadConfig(path); err != nil || cfg.DataDir != want {
			t.Errorf("%q: got %q, %v; want %q", given, cfg.DataDir, err, want)
		}
	}
}

func TestBadValues(t *testing.T) {
	for want, cfg := range map[string]Config{
		"name: ":      {Name: strings.Repeat("n", api.MaxNameBytes+1)},
		"listen: ":    {Listen: []string{":4747"}},
		"bootstrap: ": {Bootstrap: []string{"/ip4/127.0.0.1/tcp/4747"}},
		"labels: ":    {Labels: map[string]string{"k": strings.Repeat("v", api.MaxAttrsBytes)}},
		"log_level: ": {LogLevel: "loud"},
	} {
		if err := cfg.Validate(); !errors.Is(err, api.ErrInvalid) || !strings.HasPrefix(err.Error(), want) {
			t.Errorf("got %v, want a refusal of %s", err, want)
		}
	}
}
