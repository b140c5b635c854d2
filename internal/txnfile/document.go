package txnfile

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"strings"
	"unicode/utf8"

	"go.yaml.in/yaml/v3"
)

// parse returns the text's one document, or nil if it has none.
func parse(text []byte) (*yaml.Node, error) {
	// Not all JSON reads the same as YAML: a pair of surrogates, for one.
	if text = bytes.TrimPrefix(text, []byte("\uFEFF")); json.Valid(text) && utf8.Valid(text) {
		p := &jsonParser{text: text, tokens: json.NewDecoder(bytes.NewReader(text)), line: 1}
		p.tokens.UseNumber()
		return p.value(), nil
	}
	var root *yaml.Node
	for documents := yaml.NewDecoder(bytes.NewReader(text)); ; {
		var document yaml.Node
		switch err := documents.Decode(&document); {
		case errors.Is(err, io.EOF):
			return root, nil
		case err != nil:
			return nil, fmt.Errorf("%s; this is not valid YAML or JSON, so look for tabs, no-break spaces, ``` fences and text that is not UTF-8",
				strings.TrimPrefix(err.Error(), "yaml: "))
		case isNull(document.Content[0]):
		case root != nil:
			return nil, errorAt(&document, "a second document begins; a file holds one transaction")
		default:
			root = document.Content[0]
		}
	}
}

func isNull(node *yaml.Node) bool { return node.ShortTag() == "!!null" }

// jsonParser turns valid JSON into the nodes that YAML would give.
type jsonParser struct {
	text         []byte
	tokens       *json.Decoder
	line, offset int
}

func (p *jsonParser) value() *yaml.Node {
	token, _ := p.tokens.Token() // the text is valid
	end := int(p.tokens.InputOffset())
	p.line, p.offset = p.line+bytes.Count(p.text[p.offset:end], []byte("\n")), end
	node := &yaml.Node{Kind: yaml.ScalarNode, Tag: "!!str", Value: fmt.Sprint(token), Line: p.line}
	switch token {
	case nil:
		node.Tag = "!!null"
		return node
	case json.Delim('['):
		node.Kind = yaml.SequenceNode
	case json.Delim('{'):
		node.Kind = yaml.MappingNode
	default:
		return node
	}
	for p.tokens.More() {
		node.Content = append(node.Content, p.value())
	}
	_, _ = p.tokens.Token() // the closing bracket
	return node
}
