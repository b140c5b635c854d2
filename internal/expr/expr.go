// Package expr matches peers and resources against expressions in the Common
// Expression Language (CEL). An expression sees these variables:
//
//	name, attrs                 the resource; for a peer, its name and no attributes
//	peer_name, peer_id, labels  the peer
//	arp.availability, arp.reliability, arp.performance, arp.score
//	rtt_ms                      the round trip to the peer
//
// A subject that lacks an attribute or label, or has text where a number is
// wanted, does not match.
package expr

import (
	"errors"
	"fmt"
	"strings"
	"sync"
	"time"

	"cel.dev/cel-go/cel"
	"cel.dev/cel-go/common/types"
	"cel.dev/cel-go/interpreter"

	"example.com/kith/api"
)

// maxCost bounds one evaluation, in CEL's units of roughly one operation.
const maxCost = 20_000

// ARP holds a peer's figures. A monitor.ARP converts to it.
type ARP struct{ Availability, Reliability, Performance, Score float64 }

// Subject is what an expression is asked about.
type Subject struct {
	Name             string
	Attrs            map[string]string
	PeerName, PeerID string
	Labels           map[string]string
	ARP              ARP
	// RTT is negative if it is not known, and then no condition on it holds.
	RTT time.Duration
}

// Filter is a compiled expression. It is safe for concurrent use, and a nil
// Filter matches everything.
type Filter struct {
	program  cel.Program
	required map[string]string
}

// environment is built on first use: most commands never need it.
var environment = sync.OnceValues(func() (*cel.Env, error) {
	typed, texts := cel.MapType(cel.StringType, cel.DynType), cel.MapType(cel.StringType, cel.StringType)
	return cel.NewEnv(
		cel.Variable("name", cel.StringType), cel.Variable("peer_name", cel.StringType), cel.Variable("peer_id", cel.StringType),
		cel.Variable("attrs", typed), cel.Variable(asText+"attrs", texts),
		cel.Variable("labels", typed), cel.Variable(asText+"labels", texts),
		cel.Variable("arp.availability", cel.DoubleType), cel.Variable("arp.reliability", cel.DoubleType),
		cel.Variable("arp.performance", cel.DoubleType), cel.Variable("arp.score", cel.DoubleType),
		cel.Variable("rtt_ms", cel.DoubleType),
		cel.CrossTypeNumericComparisons(true), cel.ParserRecursionLimit(64),
		cel.ASTValidators(cel.ValidateRegexLiterals()),
	)
})

// Compile checks an expression. A blank one gives the nil Filter. A broken one
// fails with api.ErrInvalid, in a message that points at the place.
func Compile(text string) (*Filter, error) {
	if len(text) > api.MaxExprBytes {
		return nil, api.Errorf(api.ErrInvalid, "the expression has %d bytes; the limit is 4 KiB", len(text))
	}
	if strings.TrimSpace(text) == "" {
		return nil, nil
	}
	env, err := environment()
	if err != nil {
		return nil, fmt.Errorf("prepare for expressions: %w", err)
	}
	tree, issues := env.Parse(text)
	if issues.Err() != nil {
		return nil, broken(text, issues)
	}
	required := requiredAttrs(tree.NativeRep().Expr())
	coerce(tree.NativeRep().Expr())
	tree, issues = env.Check(tree)
	if issues.Err() != nil {
		return nil, broken(text, issues)
	}
	if out := tree.OutputType(); !out.IsExactType(cel.BoolType) && !out.IsExactType(cel.DynType) {
		return nil, api.Errorf(api.ErrInvalid, `the expression gives a %s, not true or false; write a condition such as attrs.kind == "gpu"`, out)
	}
	program, err := env.Program(tree, cel.CostLimit(maxCost), cel.EvalOptions(cel.OptOptimize))
	if err != nil {
		return nil, api.Errorf(api.ErrInvalid, "the expression is broken: %v", err)
	}
	return &Filter{program, required}, nil
}

// broken shows the first mistake; later ones mostly follow from it.
func broken(text string, issues *cel.Issues) error {
	first := issues.Errors()[0]
	message := strings.TrimSuffix(strings.TrimPrefix(first.Message, "Syntax error: "), " (in container '')")
	if strings.HasPrefix(message, "undeclared reference") {
		message += "; text goes in quotes, and the variables are name, attrs.KEY, labels.KEY, peer_name, peer_id, " +
			"rtt_ms and arp.availability, .reliability, .performance and .score"
	}
	if strings.HasPrefix(message, "token recognition error") {
		message += `; compare with ==, join with && or ||, and put text between straight quotes, as in attrs.kind == "gpu"`
	}
	lines := strings.Split(text, "\n")
	line, column := first.Location.Line(), max(first.Location.Column(), 0)
	if line < 1 || line > len(lines) {
		return api.Errorf(api.ErrInvalid, "the expression is broken: %s", message)
	}
	return api.Errorf(api.ErrInvalid, "the expression is broken at %d:%d: %s\n  %s\n  %s^",
		line, column+1, message, strings.ReplaceAll(lines[line-1], "\t", " "), strings.Repeat(" ", column))
}

// Match reports whether the subject satisfies the expression. Its only error
// is api.ErrInvalid, for an expression that exceeds the cap on cost.
func (f *Filter) Match(s Subject) (bool, error) {
	if f == nil {
		return true, nil
	}
	out, _, err := f.program.Eval(variables{&s})
	if errors.As(err, &interpreter.EvalCancelledError{}) {
		return false, api.Errorf(api.ErrInvalid, "the expression takes more than the limit of %d steps; simplify it", maxCost)
	}
	return out == types.True, nil
}

// Required returns attributes that every match has, with exactly these values.
// It may omit some. The map must not be modified.
func (f *Filter) Required() map[string]string {
	if f == nil {
		return nil
	}
	return f.required
}
