// Package yamldoc reads a file of YAML or JSON into nodes, for readers that name
// the line of a mistake. Its errors quote no value, since that may be secret.
package yamldoc

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"regexp"
	"strings"
	"unicode/utf8"

	"go.yaml.in/yaml/v3"

	"example.com/kith/internal/plaintext"
)

// Parse returns the file's one document, or nil if it has none.
func Parse(saved []byte) (*yaml.Node, error) {
	// Not all JSON reads the same as YAML: a pair of surrogates, for one.
	text := plaintext.Bytes(saved)
	if json.Valid(text) && utf8.Valid(text) {
		if len(text) > smallBytes && plaintext.JSONElements(text) > maxElements {
			return nil, errManyElements
		}
		return parseJSON(text), nil
	}
	input, bounded := io.Reader(bytes.NewReader(text)), &boundedReader{}
	if len(text) > smallBytes {
		*bounded = boundedReader{Reader: input, start: objectsMade()}
		input = bounded
	}
	var root *yaml.Node
	for documents := yaml.NewDecoder(input); ; {
		var document yaml.Node
		switch err := documents.Decode(&document); {
		case errors.Is(err, io.EOF):
			return root, nil
		case bounded.exceeded:
			return nil, errManyElements
		case err != nil:
			return nil, explain(err, text)
		case IsNull(document.Content[0]):
		case root != nil:
			return nil, ErrorAt(&document, "a second document begins; a file holds one, so remove the ---")
		default:
			root = document.Content[0]
		}
	}
}

var unknownAnchor = regexp.MustCompile(`unknown anchor '(.*)' referenced`)

// explain finds the line where the library names none.
func explain(err error, text []byte) error {
	problem := strings.TrimPrefix(err.Error(), "yaml: ")
	anchor, number := unknownAnchor.FindStringSubmatch(problem), 0
	for line := range bytes.Lines(text) {
		number++
		switch {
		case !utf8.Valid(line) || bytes.IndexByte(line, 0) >= 0:
			return fmt.Errorf("line %d: this is not UTF-8; save the file as that", number)
		case anchor != nil && bytes.Contains(line, []byte("*"+anchor[1])):
			return fmt.Errorf("line %d: a value begins with *, but names no anchor; put it in quotes", number)
		}
	}
	return fmt.Errorf("%s; this is not valid YAML or JSON, so look for tabs, no-break spaces, ``` fences and a \\ between double quotes", problem)
}

// ErrorAt returns an error that begins with the node's line.
func ErrorAt(node *yaml.Node, format string, args ...any) error {
	return fmt.Errorf("line %d: %s", node.Line, fmt.Sprintf(format, args...))
}

// IsNull reports whether a value was left out.
func IsNull(node *yaml.Node) bool { return node.ShortTag() == "!!null" }

// Resolve returns what an alias stands for, and any other node as it is.
func Resolve(node *yaml.Node) *yaml.Node {
	if node.Kind == yaml.AliasNode {
		return node.Alias
	}
	return node
}

// LostToSyntax reports whether YAML took the start of a value, such as that of a
// password, for a tag or an anchor.
func LostToSyntax(node *yaml.Node) bool {
	emptyAnchor := node.Kind == yaml.ScalarNode && node.Anchor != "" && node.Value == "" && IsNull(node)
	return emptyAnchor || !strings.HasPrefix(node.ShortTag(), "!!")
}
