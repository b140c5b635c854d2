package settings

import (
	"fmt"
	"io"
	"os"
	"reflect"
	"strconv"
	"strings"

	"go.yaml.in/yaml/v3"

	"example.com/kith/api"
	"example.com/kith/internal/yamldoc"
)

const maxFileBytes = 1 << 20

// anchorsPrefix begins the top-level keys that only hold what others refer to.
const anchorsPrefix = "x-"

// FromFile applies a YAML file to cfg.
func FromFile(cfg Config, path string) error {
	text, err := readLimited(path)
	if err != nil {
		return api.Errorf(api.ErrInvalid, "cannot read the configuration: %w", err)
	}
	d := &decoder{file: path, lines: map[string]int{}}
	root, err := yamldoc.Parse(text)
	if err == nil && root != nil {
		err = d.decode(root, reflect.ValueOf(cfg).Elem(), "")
	}
	switch {
	case err != nil:
		return api.Errorf(api.ErrInvalid, "%s, %w", path, err)
	case root == nil:
		return nil
	}
	return validate(cfg, d.origin)
}

func readLimited(path string) ([]byte, error) {
	file, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	text, err := io.ReadAll(io.LimitReader(file, maxFileBytes+1))
	if len(text) > maxFileBytes {
		return nil, fmt.Errorf("%s is larger than the limit of 1 MiB", path)
	}
	return text, err
}

// decoder walks a document beside the struct. The YAML library's own errors
// speak of Go types, and quote values, which may be secret.
type decoder struct {
	file  string
	lines map[string]int // by path
}

func (d *decoder) decode(node *yaml.Node, into reflect.Value, path string) error {
	d.lines[path] = node.Line
	if len(d.lines) > maxFileBytes/2 { // more than a file without aliases can hold
		return yamldoc.ErrorAt(node, "the aliases expand to too many values")
	}
	node = yamldoc.Resolve(node)
	switch kind := into.Kind(); {
	case yamldoc.LostToSyntax(node):
		return yamldoc.ErrorAt(node, "%s: YAML gives a meaning to a ! or & at the start of a value; put it in quotes", path)
	case yamldoc.IsNull(node):
		return nil
	case kind == reflect.Struct || kind == reflect.Map:
		if node.Kind == yaml.MappingNode {
			return d.decodePairs(node, into, path)
		}
	case kind == reflect.Slice:
		if node.Kind != yaml.MappingNode {
			return d.decodeList(node, into, path)
		}
	case decodeScalar(node, into):
		return nil
	case readsUnquoted(node, into):
		return yamldoc.ErrorAt(node, "%s: expected %s; write it without quotes", path, expected(into.Type()))
	}
	if path == "" {
		return yamldoc.ErrorAt(node, "expected %s", expected(into.Type()))
	}
	return yamldoc.ErrorAt(node, "%s: expected %s", path, expected(into.Type()))
}

// readsUnquoted reports whether only its quotes keep a value from being read.
func readsUnquoted(node *yaml.Node, into reflect.Value) bool {
	bare := yaml.Node{Kind: yaml.ScalarNode, Value: node.Value}
	return node.Kind == yaml.ScalarNode && bare.ShortTag() != "!!null" && decodeScalar(&bare, reflect.New(into.Type()).Elem())
}

func (d *decoder) decodeList(node *yaml.Node, into reflect.Value, path string) error {
	items := node.Content
	if node.Kind == yaml.ScalarNode {
		items = []*yaml.Node{node} // one value stands for a list of one
	}
	into.Set(reflect.MakeSlice(into.Type(), len(items), len(items)))
	for i, item := range items {
		if yamldoc.IsNull(item) {
			return yamldoc.ErrorAt(item, "%s: item %d is empty", path, i+1)
		}
		if err := d.decode(item, into.Index(i), join(path, strconv.Itoa(i))); err != nil {
			return err
		}
	}
	return nil
}

func (d *decoder) decodePairs(node *yaml.Node, into reflect.Value, path string) error {
	pairs, err := yamldoc.Pairs(node)
	if err != nil {
		return err
	}
	decodePair := d.decodeField
	if into.Kind() == reflect.Map {
		decodePair = d.decodeEntry
	}
	for _, pair := range pairs {
		if path == "" && strings.HasPrefix(pair.Key.Value, anchorsPrefix) {
			continue
		}
		if err := decodePair(pair.Key, pair.Value, into, join(path, pair.Key.Value)); err != nil {
			return err
		}
	}
	return nil
}

func (d *decoder) decodeField(key, value *yaml.Node, into reflect.Value, path string) error {
	var keys []string
	for _, f := range fieldsOf(into) {
		if f.key == key.Value {
			return d.decode(value, f.value, path)
		}
		keys = append(keys, f.key)
	}
	closest, _ := Nearest(key.Value, keys)
	return yamldoc.ErrorAt(key, "unknown key %q; did you mean %q? The keys here are %s", key.Value, closest, strings.Join(keys, ", "))
}

func (d *decoder) decodeEntry(key, value *yaml.Node, into reflect.Value, path string) error {
	entry := reflect.New(into.Type().Elem()).Elem()
	if err := d.decode(value, entry, path); err != nil {
		return err
	}
	if into.IsNil() {
		into.Set(reflect.MakeMap(into.Type()))
	}
	into.SetMapIndex(reflect.ValueOf(key.Value), entry)
	return nil
}

// origin names the line of a value, or of the nearest one around it.
func (d *decoder) origin(bad *valueError) string {
	path := bad.path
	for path != "" && d.lines[path] == 0 {
		path = path[:max(strings.LastIndex(path, "."), 0)]
	}
	return fmt.Sprintf("%s, line %d: %s", d.file, d.lines[path], bad.key())
}

func join(path, key string) string {
	if path == "" {
		return key
	}
	return path + "." + key
}
