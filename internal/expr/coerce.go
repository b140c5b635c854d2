package expr

import (
	"maps"
	"slices"

	"cel.dev/cel-go/common/ast"
	"cel.dev/cel-go/common/operators"
	"cel.dev/cel-go/common/overloads"
	"cel.dev/cel-go/common/types"
)

// asText prefixes the variables that show attributes and labels unconverted.
// No expression can spell it.
const asText = "@"

var (
	textFunctions = []string{overloads.StartsWith, overloads.EndsWith, overloads.Contains, overloads.Matches, overloads.Size, overloads.TypeConvertString}
	arithmetic    = []string{operators.Add, operators.Subtract, operators.Multiply, operators.Divide}
	comparisons   = []string{operators.Equals, operators.NotEquals, operators.Less, operators.LessEquals, operators.Greater, operators.GreaterEquals, operators.In}
)

// coerce lets the other operand decide what a value is. Attributes are stored
// as text, so floor=2 must satisfy both attrs.floor == "2" and attrs.floor > 1;
// and CEL by itself refuses to multiply a fraction by a whole number.
func coerce(root ast.Expr) {
	factory := ast.NewExprFactory()
	ast.PostOrderVisit(root, ast.NewExprVisitor(func(e ast.Expr) {
		if e.Kind() != ast.CallKind {
			return
		}
		call := e.AsCall()
		operands := slices.Clone(call.Args())
		if call.IsMemberFunction() {
			operands = append(operands, call.Target())
		}
		binary := slices.Contains(arithmetic, call.FunctionName()) || slices.Contains(comparisons, call.FunctionName())
		switch {
		case slices.Contains(textFunctions, call.FunctionName()), binary && slices.ContainsFunc(operands, isText):
			for _, operand := range operands {
				if table, _ := entry(operand); table != nil {
					table.SetKindCase(factory.NewIdent(table.ID(), asText+table.AsIdent()))
				}
			}
		case binary && slices.ContainsFunc(operands, isFraction):
			for _, operand := range operands {
				if n, ok := operand.AsLiteral().(types.Int); ok && -maxExact < n && n < maxExact {
					operand.SetKindCase(factory.NewLiteral(operand.ID(), types.Double(n)))
				}
			}
		}
	}))
}

// entry takes attrs.KEY or labels["KEY"] apart. table is nil for anything else,
// and key is empty if it is computed.
func entry(e ast.Expr) (table ast.Expr, key string) {
	switch {
	case e.Kind() == ast.SelectKind && !e.AsSelect().IsTestOnly():
		table, key = e.AsSelect().Operand(), e.AsSelect().FieldName()
	case e.AsCall().FunctionName() == operators.Index:
		literal, _ := e.AsCall().Args()[1].AsLiteral().(types.String)
		table, key = e.AsCall().Args()[0], string(literal)
	}
	if table == nil || table.AsIdent() != "attrs" && table.AsIdent() != "labels" {
		return nil, ""
	}
	return table, key
}

func isText(e ast.Expr) bool {
	if e.Kind() == ast.ListKind {
		return e.AsList().Size() > 0 && !slices.ContainsFunc(e.AsList().Elements(), func(e ast.Expr) bool { return !isText(e) })
	}
	_, literal := e.AsLiteral().(types.String)
	return literal || slices.Contains([]string{"name", "peer_name", "peer_id"}, e.AsIdent())
}

// isFraction reports whether e, if it is a number at all, is a floating one.
func isFraction(e ast.Expr) bool {
	if slices.Contains(arithmetic, e.AsCall().FunctionName()) {
		return slices.ContainsFunc(e.AsCall().Args(), isFraction)
	}
	table, _ := entry(e)
	return table != nil || e.AsIdent() == "rtt_ms" || e.Kind() == ast.SelectKind && e.AsSelect().Operand().AsIdent() == "arp"
}

// requiredAttrs collects the terms attrs.KEY == "text" of a conjunction.
func requiredAttrs(e ast.Expr) map[string]string {
	required := map[string]string{}
	args := e.AsCall().Args()
	switch e.AsCall().FunctionName() {
	case operators.LogicalAnd:
		for _, arg := range args {
			maps.Copy(required, requiredAttrs(arg))
		}
	case operators.Equals:
		for i, arg := range args {
			value, literal := args[1-i].AsLiteral().(types.String)
			if table, key := entry(arg); literal && key != "" && table.AsIdent() == "attrs" {
				required[key] = string(value)
			}
		}
	}
	return required
}
