package settings

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"os"
	"reflect"
	"slices"
	"strconv"
	"strings"

	"go.yaml.in/yaml/v3"

	"example.com/kith/api"
)

const maxFileBytes = 1 << 20

// FromFile applies a YAML file to cfg.
func FromFile(cfg Config, path string) error {
	root, err := parse(path)
	if err != nil || root == nil {
		return err
	}
	d := &decoder{file: path, lines: map[string]int{}}
	if err := d.decode(root, reflect.ValueOf(cfg).Elem(), ""); err != nil {
		return err
	}
	return validate(cfg, d.origin)
}

// parse returns the file's one document, or nil if it has none.
func parse(path string) (*yaml.Node, error) {
	text, err := readLimited(path)
	if err != nil {
		return nil, api.Errorf(api.ErrInvalid, "cannot read the configuration: %w", err)
	}
	var root *yaml.Node
	for documents := yaml.NewDecoder(bytes.NewReader(text)); ; {
		var document yaml.Node
		switch err := documents.Decode(&document); {
		case errors.Is(err, io.EOF):
			return root, nil
		case err != nil:
			return nil, api.Errorf(api.ErrInvalid, "%s is not valid YAML: %s; look for tabs, no-break spaces, ``` fences and text that is not UTF-8",
				path, strings.TrimPrefix(err.Error(), "yaml: "))
		case isNull(document.Content[0]):
		case root != nil:
			return nil, api.Errorf(api.ErrInvalid, "%s, line %d: a second document begins; remove the ---", path, document.Line)
		default:
			root = document.Content[0]
		}
	}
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

func isNull(node *yaml.Node) bool { return node.ShortTag() == "!!null" }

// decoder walks a document beside the struct. The YAML library's own errors
// speak of Go types, and quote values, which may be secret.
type decoder struct {
	file  string
	lines map[string]int // by path
}

func (d *decoder) decode(node *yaml.Node, into reflect.Value, path string) error {
	if d.lines[path] = node.Line; len(d.lines) > maxFileBytes/2 { // more than a file without aliases can hold
		return d.errorAt(node, "the aliases expand to too many values")
	}
	if node.Kind == yaml.AliasNode {
		node = node.Alias
	}
	switch kind := into.Kind(); {
	case isNull(node):
		return nil
	case kind == reflect.Struct || kind == reflect.Map:
		if node.Kind == yaml.MappingNode {
			return d.decodePairs(node, into, path)
		}
	case kind == reflect.Slice:
		if node.Kind != yaml.MappingNode {
			return d.decodeList(node, into, path)
		}
	case node.Decode(into.Addr().Interface()) == nil:
		return nil
	case readsUnquoted(node, into):
		return d.errorAt(node, "%s: expected %s; write it without quotes", path, expected(into.Type()))
	}
	if path == "" {
		return d.errorAt(node, "expected %s", expected(into.Type()))
	}
	return d.errorAt(node, "%s: expected %s", path, expected(into.Type()))
}

// readsUnquoted reports whether only its quotes keep a value from being read.
func readsUnquoted(node *yaml.Node, into reflect.Value) bool {
	bare := yaml.Node{Kind: yaml.ScalarNode, Value: node.Value}
	return node.Kind == yaml.ScalarNode && bare.ShortTag() != "!!null" && bare.Decode(reflect.New(into.Type()).Interface()) == nil
}

func (d *decoder) decodeList(node *yaml.Node, into reflect.Value, path string) error {
	items := node.Content
	if node.Kind == yaml.ScalarNode {
		items = []*yaml.Node{node} // one value stands for a list of one
	}
	into.Set(reflect.MakeSlice(into.Type(), len(items), len(items)))
	for i, item := range items {
		if isNull(item) {
			return d.errorAt(item, "%s: item %d is empty", path, i+1)
		}
		if err := d.decode(item, into.Index(i), join(path, strconv.Itoa(i))); err != nil {
			return err
		}
	}
	return nil
}

func (d *decoder) decodePairs(node *yaml.Node, into reflect.Value, path string) error {
	seen := map[string]int{}
	for pair := range slices.Chunk(node.Content, 2) {
		key, value := pair[0], pair[1]
		if key.Kind != yaml.ScalarNode || key.ShortTag() == "!!merge" {
			return d.errorAt(key, "a key must be plain text")
		}
		if first, twice := seen[key.Value]; twice {
			return d.errorAt(key, "%q is already set on line %d; keep one", key.Value, first)
		}
		seen[key.Value] = key.Line
		decodePair := d.decodeField
		if into.Kind() == reflect.Map {
			decodePair = d.decodeEntry
		}
		if err := decodePair(key, value, into, join(path, key.Value)); err != nil {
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
	closest, _ := nearest(key.Value, keys)
	return d.errorAt(key, "unknown key %q; did you mean %q? The keys here are %s", key.Value, closest, strings.Join(keys, ", "))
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

func (d *decoder) errorAt(node *yaml.Node, format string, args ...any) error {
	return api.Errorf(api.ErrInvalid, "%s, line %d: %s", d.file, node.Line, fmt.Sprintf(format, args...))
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
