package yamldoc

import (
	"slices"

	"go.yaml.in/yaml/v3"
)

// maxMerged bounds the mappings that one takes keys from.
const maxMerged = 100

// Pair is a key and its value, which may be an alias.
type Pair struct{ Key, Value *yaml.Node }

// Pairs lists a mapping's keys, with those that `<<` brings from others. Its own
// come first and win, and so do those of the earlier of two merged mappings.
func Pairs(mapping *yaml.Node) ([]Pair, error) {
	m := merger{visited: map[*yaml.Node]bool{}, taken: map[string]bool{}}
	err := m.add(mapping)
	return m.pairs, err
}

type merger struct {
	visited map[*yaml.Node]bool
	taken   map[string]bool
	pairs   []Pair
}

func (m *merger) add(mapping *yaml.Node) error {
	if m.visited[mapping] {
		return nil
	}
	m.visited[mapping] = true
	if len(m.visited) > maxMerged {
		return ErrorAt(mapping, "<< merges more than %d mappings", maxMerged)
	}
	var merged []*yaml.Node
	lines := map[string]int{}
	for pair := range slices.Chunk(mapping.Content, 2) {
		key, value := Resolve(pair[0]), pair[1]
		if key.Kind != yaml.ScalarNode {
			return ErrorAt(key, "a key must be plain text; put a value that begins with { or [ in quotes")
		}
		if first, twice := lines[key.Value]; twice {
			return ErrorAt(key, "%.80q is already set on line %d; keep one, or put a - before each item of a list", key.Value, first)
		}
		lines[key.Value] = key.Line
		switch {
		case key.ShortTag() == "!!merge" && Resolve(value).Kind == yaml.SequenceNode:
			merged = Resolve(value).Content
		case key.ShortTag() == "!!merge":
			merged = []*yaml.Node{value}
		case !m.taken[key.Value]:
			m.taken[key.Value] = true
			m.pairs = append(m.pairs, Pair{key, value})
		}
	}
	for _, source := range merged {
		if Resolve(source).Kind != yaml.MappingNode {
			return ErrorAt(source, "<< takes `key: value` pairs, such as those of an alias, or a list of them")
		}
		if err := m.add(Resolve(source)); err != nil {
			return err
		}
	}
	return nil
}
