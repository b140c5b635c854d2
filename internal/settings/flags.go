package settings

import (
	"cmp"
	"fmt"
	"maps"
	"reflect"
	"regexp"
	"slices"
	"strings"

	"github.com/spf13/pflag"
	"go.yaml.in/yaml/v3"

	"example.com/kith/api"
)

const envPrefix = "PEER_"

func (f field) variable() string { return envPrefix + strings.ToUpper(f.key) }

func (f field) repeats() bool {
	return f.value.Kind() == reflect.Slice || f.value.Kind() == reflect.Map
}

func flagFields(cfg Config) []field {
	return slices.DeleteFunc(fieldsOf(reflect.ValueOf(cfg)), func(f field) bool { return f.flag == "" })
}

// Variables lists the environment variables that set cfg's fields.
func Variables(cfg Config) (names []string) {
	for _, f := range flagFields(cfg) {
		names = append(names, f.variable())
	}
	return names
}

// AddFlags declares cfg's flags, all but those named in except.
func AddFlags(flags *pflag.FlagSet, cfg Config, except ...string) {
	for _, f := range flagFields(cfg) {
		switch {
		case slices.Contains(except, f.flag):
		case f.value.Kind() == reflect.Bool:
			flags.Bool(f.flag, false, f.help)
		default:
			flags.Var(&flagValue{arg: cmp.Or(f.arg, "VALUE")}, f.flag, f.help)
		}
	}
}

// flagValue collects what was given for a flag, to be parsed in its turn.
type flagValue struct {
	arg   string
	texts []string
}

func (v *flagValue) Type() string   { return v.arg }
func (v *flagValue) String() string { return strings.Join(v.texts, ",") }

func (v *flagValue) Set(text string) error {
	v.texts = append(v.texts, text)
	return nil
}

// FromFlags applies to cfg the flags that were given. A command's own flag is
// taken for a setting if it has the same name, so pass only true settings.
func FromFlags(cfg Config, flags *pflag.FlagSet) error {
	for _, f := range flagFields(cfg) {
		if !flags.Changed(f.flag) {
			continue
		}
		given := flags.Lookup(f.flag).Value
		texts := []string{given.String()}
		if all, ok := given.(*flagValue); ok {
			texts = all.texts
		}
		if err := apply(cfg, f, "--"+f.flag, texts); err != nil {
			return err
		}
	}
	return nil
}

// Given returns the paths that these flags have set or removed, such as name and labels.zone.
func Given(cfg Config, flags *pflag.FlagSet, names ...string) (paths []string) {
	for _, f := range flagFields(cfg) {
		switch {
		case !slices.Contains(names, f.flag) || !flags.Changed(f.flag):
		case f.value.Kind() != reflect.Map:
			paths = append(paths, f.key)
		default:
			for _, text := range flags.Lookup(f.flag).Value.(*flagValue).texts {
				key, removed := removal(text)
				if !removed {
					key, _, _ = strings.Cut(text, "=")
				}
				paths = append(paths, join(f.key, key))
			}
		}
	}
	return paths
}

// removal reads KEY-, which takes a key out of a map.
func removal(text string) (key string, ok bool) {
	key, ok = strings.CutSuffix(text, "-")
	return key, ok && key != "" && !strings.Contains(key, "=")
}

// FromEnv applies to cfg the variables that are set and not empty. Commas or
// line breaks separate the items of a list or a map.
func FromEnv(cfg Config, getenv func(string) string) error {
	for _, f := range flagFields(cfg) {
		text := Unended(getenv(f.variable()))
		if text == "" {
			continue
		}
		if inQuotes.MatchString(text) {
			return api.Errorf(api.ErrInvalid, "%s: the value is in quotes, which `docker --env-file` and Windows's `set` pass on; remove them", f.variable())
		}
		texts := []string{text}
		if f.repeats() {
			texts = splitList(text)
		}
		if err := apply(cfg, f, f.variable(), texts); err != nil {
			return err
		}
	}
	return nil
}

var inQuotes = regexp.MustCompile(`^("[^"]*"|'[^']*')$`)

// Unended drops the line ending that a variable keeps when it comes from a file
// of secrets, or from a file that was saved on Windows.
func Unended(value string) string { return strings.TrimRight(value, "\r\n") }

// Misspelt returns a warning for each of environ's variables that is nearly one
// of cfg's. Other programs share the environment, so these are not errors.
func Misspelt(cfg Config, environ []string) (warnings []string) {
	known := Variables(cfg)
	for _, entry := range environ {
		name, _, _ := strings.Cut(entry, "=")
		if closest, edits := Nearest(name, known); strings.HasPrefix(name, envPrefix) && name != closest && edits <= 2 {
			warnings = append(warnings, fmt.Sprintf("%s is not a setting; did you mean %s?", name, closest))
		}
	}
	return warnings
}

func splitList(text string) (items []string) {
	for item := range strings.FieldsFuncSeq(text, func(r rune) bool { return r == ',' || r == '\n' }) {
		item = strings.TrimSpace(item)
		if item != "" {
			items = append(items, item)
		}
	}
	return items
}

func apply(cfg Config, f field, origin string, texts []string) error {
	if err := assign(f.value, texts); err != nil {
		return api.Errorf(api.ErrInvalid, "%s: %w", origin, err)
	}
	return validate(cfg, func(*valueError) string { return origin })
}

func assign(into reflect.Value, texts []string) error {
	last := texts[len(texts)-1]
	switch target := into.Addr().Interface().(type) {
	case *string:
		*target = last
	case *[]string:
		*target = texts
	case *map[string]string:
		if *target == nil {
			*target = map[string]string{}
		}
		for _, text := range texts {
			if key, removed := removal(text); removed {
				delete(*target, key)
				continue
			}
			pair, err := Pairs([]string{text})
			if err != nil {
				return err
			}
			maps.Copy(*target, pair)
		}
	default:
		if !decodeScalar(&yaml.Node{Kind: yaml.ScalarNode, Value: strings.TrimSpace(last)}, into) {
			return fmt.Errorf("expected %s, not %q", expected(into.Type()), last)
		}
	}
	return nil
}

// Pairs parses arguments of the form KEY=VALUE.
func Pairs(texts []string) (map[string]string, error) {
	pairs := make(map[string]string, len(texts))
	for _, text := range texts {
		key, value, ok := strings.Cut(text, "=")
		if !ok || key == "" {
			return nil, fmt.Errorf("expected KEY=VALUE, not %q", text)
		}
		if key != strings.TrimSpace(key) {
			return nil, fmt.Errorf("expected KEY=VALUE with no space around the key, not %q", text)
		}
		pairs[key] = value
	}
	return pairs, nil
}
