package yamldoc

import (
	"bytes"
	"encoding/json"
	"fmt"

	"go.yaml.in/yaml/v3"
)

// parseJSON turns valid JSON into the nodes that YAML would give.
func parseJSON(text []byte) *yaml.Node {
	p := &jsonParser{text: text, tokens: json.NewDecoder(bytes.NewReader(text)), line: 1}
	p.tokens.UseNumber()
	if root := p.value(); !IsNull(root) {
		return root
	}
	return nil
}

type jsonParser struct {
	text         []byte
	tokens       *json.Decoder
	line, offset int
}

func (p *jsonParser) value() *yaml.Node {
	token, _ := p.tokens.Token() // the text is valid
	end := int(p.tokens.InputOffset())
	p.line, p.offset = p.line+bytes.Count(p.text[p.offset:end], []byte("\n")), end
	node := &yaml.Node{Kind: yaml.ScalarNode, Line: p.line}
	switch token {
	case nil:
		node.Value = "null"
		return node
	case json.Delim('['):
		node.Kind = yaml.SequenceNode
	case json.Delim('{'):
		node.Kind = yaml.MappingNode
	default:
		if _, quoted := token.(string); quoted {
			node.Tag, node.Style = "!!str", yaml.DoubleQuotedStyle
		}
		node.Value = fmt.Sprint(token)
		return node
	}
	for p.tokens.More() {
		node.Content = append(node.Content, p.value())
	}
	_, _ = p.tokens.Token() // the closing bracket
	return node
}
