package txnfile

import (
	"encoding/base64"
	"slices"
	"strings"

	"go.yaml.in/yaml/v3"

	"example.com/kith/internal/yamldoc"
)

// fields are the keys and values of one mapping. The first error sticks.
type fields struct {
	node         *yaml.Node
	what         string
	keys, values map[string]*yaml.Node
	err          error
}

// fieldsOf reads a mapping, which may have only the known keys.
func fieldsOf(node *yaml.Node, what string, known ...string) *fields {
	f := &fields{node: node, what: what, keys: map[string]*yaml.Node{}, values: map[string]*yaml.Node{}}
	node = yamldoc.Resolve(node)
	if node.Kind != yaml.MappingNode {
		f.fail(f.node, "%s must have keys and values; the keys are %s", what, strings.Join(known, ", "))
		return f
	}
	var pairs []yamldoc.Pair
	pairs, f.err = yamldoc.Pairs(node)
	for _, pair := range pairs {
		if !slices.Contains(known, pair.Key.Value) {
			f.fail(pair.Key, "%s has no key %.80q; the keys are %s", what, pair.Key.Value, strings.Join(known, ", "))
		}
		f.keys[pair.Key.Value], f.values[pair.Key.Value] = pair.Key, yamldoc.Resolve(pair.Value)
	}
	return f
}

func (f *fields) fail(at *yaml.Node, format string, args ...any) {
	if f.err == nil {
		f.err = yamldoc.ErrorAt(at, format, args...)
	}
}

func (f *fields) has(key string) bool { return f.keys[key] != nil }

// oneOf returns which of the keys is given. Exactly one must be.
func (f *fields) oneOf(keys ...string) string {
	given := slices.DeleteFunc(slices.Clone(keys), func(key string) bool { return !f.has(key) })
	switch len(given) {
	case 1:
		return given[0]
	case 0:
		f.fail(f.node, "%s needs %s", f.what, strings.Join(keys, " or "))
	default:
		f.fail(f.keys[given[1]], "%s has both %s and %s; it takes one", f.what, given[0], given[1])
	}
	return ""
}

// text returns a value as it is written, so that 010 and 1.50 stay as they are.
// It is empty if the key is not given.
func (f *fields) text(key string) string {
	switch value := f.values[key]; {
	case value == nil:
	case value.Kind != yaml.ScalarNode:
		f.fail(f.keys[key], "%s must be text; put it in quotes", key)
	case yamldoc.IsNull(value):
		f.fail(f.keys[key], "%s has no value; put it in quotes, or write \"\" for an empty one", key)
	case value.ShortTag() == "!!binary" || yamldoc.LostToSyntax(value):
		f.fail(f.keys[key], "%s begins with the YAML tag %.80s; put it in quotes, or give it in base64", key, value.ShortTag())
	default:
		return value.Value
	}
	return ""
}

// bytes returns the value of key, or of key_base64.
func (f *fields) bytes(key string) []byte {
	encoded := key + "_base64"
	if !f.has(encoded) {
		return []byte(f.text(key))
	}
	f.oneOf(key, encoded)
	value, err := base64.StdEncoding.DecodeString(strings.Join(strings.Fields(f.text(encoded)), ""))
	if err != nil {
		f.fail(f.keys[encoded], "%s: %v", encoded, err)
	}
	return value
}

// list returns the items under a key, which may be left out or empty.
func (f *fields) list(key string) []*yaml.Node {
	switch value := f.values[key]; {
	case value == nil || yamldoc.IsNull(value):
	case value.Kind != yaml.SequenceNode:
		f.fail(f.keys[key], "%s must be a list; begin each item with -", key)
	default:
		return value.Content
	}
	return nil
}
