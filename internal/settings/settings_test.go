package settings

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"reflect"
	"strings"
	"testing"
	"time"

	"github.com/spf13/pflag"

	"example.com/kith/api"
)

type job struct {
	Command []string      `yaml:"command"`
	Every   time.Duration `yaml:"every"`
}

type sample struct {
	Name   string            `yaml:"name" flag:"name"`
	Hosts  []string          `yaml:"hosts" flag:"host"`
	Labels map[string]string `yaml:"labels" flag:"label"`
	Slots  int               `yaml:"max_slots" flag:"max-slots"`
	Quiet  bool              `yaml:"quiet" flag:"quiet"`
	Jobs   map[string]job    `yaml:"jobs"`
	Hidden string            `yaml:"-"`
}

func (s sample) Validate() error {
	for i, host := range s.Hosts {
		if host == "bad" {
			return Bad(fmt.Sprint("hosts.", i), "no such host")
		}
	}
	return nil
}

func load(t *testing.T, text string, env map[string]string, args ...string) (cfg sample, err error) {
	t.Helper()
	path := filepath.Join(t.TempDir(), "peer.yaml")
	if err := os.WriteFile(path, []byte(text), 0o600); err != nil {
		t.Fatal(err)
	}
	flags := pflag.NewFlagSet("", pflag.ContinueOnError)
	AddFlags(flags, &cfg)
	if err := flags.Parse(args); err != nil {
		t.Fatal(err)
	}
	if err := FromFile(&cfg, path); err != nil {
		return cfg, err
	}
	if err := FromEnv(&cfg, func(name string) string { return env[name] }); err != nil {
		return cfg, err
	}
	return cfg, FromFlags(&cfg, flags)
}

func TestPrecedence(t *testing.T) {
	got, err := load(t, "name: file\nhosts: [a, b]\nmax_slots: 1\nlabels: {x: file, y: file, z: file}",
		map[string]string{"PEER_NAME": "env", "PEER_HOSTS": "c, d,", "PEER_LABELS": "y=env,z=env", "PEER_MAX_SLOTS": ""},
		"--name", "flag", "--label", "z=a,b=c", "--quiet")
	want := sample{
		Name: "flag", Hosts: []string{"c", "d"}, Slots: 1, Quiet: true,
		Labels: map[string]string{"x": "file", "y": "env", "z": "a,b=c"},
	}
	if err != nil || !reflect.DeepEqual(got, want) {
		t.Fatalf("got %+v, %v; want %+v", got, err, want)
	}
}

func TestFilesAsPeopleSaveThem(t *testing.T) {
	const clean = "name: zoë\nhosts:\n  - a\nlabels:\n  rack: 007\n  ups: no\njobs:\n  tidy:\n    every: 5m\n"
	want := sample{
		Name: "zoë", Hosts: []string{"a"}, Labels: map[string]string{"rack": "007", "ups": "no"},
		Jobs: map[string]job{"tidy": {Every: 5 * time.Minute}},
	}
	for name, text := range map[string]string{
		"clean":         clean,
		"CRLF":          strings.ReplaceAll(clean, "\n", "\r\n"),
		"BOM":           "\uFEFF" + clean,
		"BOM, comment":  "\uFEFF# mine\n" + clean,
		"markers":       "---\n" + clean + "---\n",
		"one, not list": strings.Replace(clean, "\n  - a", " a", 1),
		"empty key":     clean + "max_slots:\n",
	} {
		if got, err := load(t, text, nil); err != nil || !reflect.DeepEqual(got, want) {
			t.Errorf("%s: got %+v, %v", name, got, err)
		}
	}
	if got, err := load(t, "# nothing yet\n", nil); err != nil || !reflect.DeepEqual(got, sample{}) {
		t.Errorf("only comments: got %+v, %v", got, err)
	}
}

func TestNumbersAreDecimal(t *testing.T) {
	for text, want := range map[string]int{"0443": 443, "-010": -10, "08": 8, "0": 0, "00": 0, "443.0": 443, "1_000": 1000, "0x10": 16, "0o10": 8} {
		fromFile, errFile := load(t, "max_slots: "+text, nil)
		fromEnv, errEnv := load(t, "", map[string]string{"PEER_MAX_SLOTS": text})
		if err := errors.Join(errFile, errEnv); err != nil || fromFile.Slots != want || fromEnv.Slots != want {
			t.Errorf("%s: got %d and %d, %v", text, fromFile.Slots, fromEnv.Slots, err)
		}
	}
}

func TestMergeKeys(t *testing.T) {
	got, err := load(t, `
x-hourly: &hourly {every: 1h}
labels: &labels {a: b, <<: *labels}
jobs:
  base: &base {command: [x], every: 5m}
  own: &own
    every: 1m
    <<: *base
  first: {<<: [*hourly, *own]}
`, nil)
	x := []string{"x"}
	want := sample{Labels: map[string]string{"a": "b"}, Jobs: map[string]job{"base": {x, 5 * time.Minute}, "own": {x, time.Minute}, "first": {x, time.Hour}}}
	if err != nil || !reflect.DeepEqual(got, want) {
		t.Errorf("got %+v, %v", got, err)
	}
}

func TestJSONAsProgramsWriteIt(t *testing.T) {
	got, err := load(t, `{"name": "\ud83d\ude00\/", "max_slots": 2, "quiet": true, "hosts": null, "labels": {"<<": "1"}}`, nil)
	if want := (sample{Name: "😀/", Slots: 2, Quiet: true, Labels: map[string]string{"<<": "1"}}); err != nil || !reflect.DeepEqual(got, want) {
		t.Errorf("got %+v, %v", got, err)
	}
}

func TestVariablesFromFilesLoseTheirLineEndings(t *testing.T) {
	got, err := load(t, "max_slots: 1", map[string]string{"PEER_NAME": "ada\r", "PEER_HOSTS": "a\r\nb\n", "PEER_MAX_SLOTS": "\r", "PEER_QUIET": "true "})
	if want := (sample{Name: "ada", Hosts: []string{"a", "b"}, Slots: 1, Quiet: true}); err != nil || !reflect.DeepEqual(got, want) {
		t.Errorf("got %+v, %v", got, err)
	}
}

func TestRefusalsNameTheirPlace(t *testing.T) {
	for _, c := range []struct {
		file string
		env  map[string]string
		args []string
		want string
	}{
		{file: "name: a\nlables: {}", want: `line 2: unknown key "lables"; did you mean "labels"?`},
		{file: "Max-Slots: 1", want: `did you mean "max_slots"?`},
		{file: "hidden: x", want: `unknown key "hidden"`},
		{file: "jobs:\n  a:\n    comand: [x]", want: `line 3: unknown key "comand"; did you mean "command"?`},
		{file: "jobs:\n  a:\n    every: soon", want: "line 3: jobs.a.every: expected a duration"},
		{file: `max_slots: "4"`, want: "line 1: max_slots: expected a whole number; write it without quotes"},
		{file: "\nmax_slots: many", want: "line 2: max_slots: expected a whole number"},
		{file: "max_slots: 1.5", want: "line 1: max_slots: expected a whole number"},
		{file: "name: !hunter2", want: "line 1: name: YAML gives a meaning"},
		{file: "name: &hunter2", want: "line 1: name: YAML gives a meaning"},
		{file: "\nname: *hunter2", want: "line 2: a value begins with *"},
		{file: "quiet: true\nname: zo\xeb", want: "line 2: this is not UTF-8"},
		{file: "labels: {<<: a}", want: "line 1: << takes"},
		{file: "x-a: &a {comand: [x]}\njobs: {a: {<<: *a}}", want: `line 1: unknown key "comand"`},
		{file: `{"name": "a", "name": "b"}`, want: `"name" is already set`},
		{env: map[string]string{"PEER_LABELS": `"a=1,b=2"`}, want: "PEER_LABELS: the value is in quotes"},
		{env: map[string]string{"PEER_LABELS": "a = 1"}, want: "no space around the key"},
		{file: "name: [a]", want: "line 1: name: expected text"},
		{file: "labels:\n  - a=b", want: "line 2: labels: expected `key: value` pairs"},
		{file: "name=a", want: "line 1: expected `key: value` pairs"},
		{file: "hosts:\n  - good\n  - bad", want: "line 3: hosts: no such host"},
		{file: "name: a\nname: b", want: `line 2: "name" is already set on line 1`},
		{file: "name: a\n---\nname: b", want: "line 2: a second document"},
		{file: "labels:\n\ta: b", want: "line 2"},
		{file: strings.Repeat("#", maxFileBytes+1), want: "1 MiB"},
		{env: map[string]string{"PEER_HOSTS": "bad"}, want: "PEER_HOSTS: no such host"},
		{env: map[string]string{"PEER_QUIET": "maybe"}, want: "PEER_QUIET: expected true or false"},
		{args: []string{"--host", "bad"}, want: "--host: no such host"},
		{args: []string{"--label", "zone"}, want: "--label: expected KEY=VALUE"},
	} {
		_, err := load(t, c.file, c.env, c.args...)
		if !errors.Is(err, api.ErrInvalid) || !strings.Contains(err.Error(), c.want) || strings.Contains(err.Error(), "hunter2") {
			t.Errorf("got %v, want %q", err, c.want)
		}
	}
}

func TestMisspeltVariables(t *testing.T) {
	got := Misspelt(&sample{}, []string{"PEER_LABEL=a=b", "PEER_NAME=a", "PEER_FENCE=7", "BEER_NAME=b"})
	if want := []string{"PEER_LABEL is not a setting; did you mean PEER_LABELS?"}; !reflect.DeepEqual(got, want) {
		t.Fatalf("got %q, want %q", got, want)
	}
}
