package tasks

import "strings"

// ItemVariable returns the variable in which a run finds the items of a kind that it holds.
func ItemVariable(kind string) string {
	return "PEER_" + strings.ToUpper(strings.ReplaceAll(kind, "-", "_"))
}
