package settings

import (
	"math"
	"reflect"
	"regexp"

	"go.yaml.in/yaml/v3"
)

var leadingZeros = regexp.MustCompile(`^([-+]?)0[0_]*([0-9][0-9_]*)$`)

// Decimal drops the leading zeros by which Go and YAML would read 0443 as octal.
func Decimal(number string) string { return leadingZeros.ReplaceAllString(number, "$1$2") }

// decodeScalar reports whether node holds a value of into's type, and sets that.
func decodeScalar(node *yaml.Node, into reflect.Value) bool {
	whole := into.CanInt() || into.CanUint()
	if tag := node.ShortTag(); (whole || into.CanFloat()) && (tag == "!!int" || tag == "!!float") {
		node = &yaml.Node{Kind: yaml.ScalarNode, Value: Decimal(node.Value)}
		// The library would cut 1.5 to 1.
		var number float64
		if node.Decode(&number) != nil || whole && number != math.Trunc(number) {
			return false
		}
	}
	return node.Decode(into.Addr().Interface()) == nil
}
