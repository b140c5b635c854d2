// Package linear solves linear programs that have few variables and whose
// constraints are found one by one, with gonum's simplex method.
package linear

import (
	"errors"
	"fmt"
	"math"
	"slices"

	"gonum.org/v1/gonum/mat"
	"gonum.org/v1/gonum/optimize/convex/lp"
)

var (
	// ErrInfeasible means that the constraints contradict each other.
	ErrInfeasible = errors.New("the constraints cannot all hold")
	// ErrBudget means that the budget ran out.
	ErrBudget = errors.New("the linear program takes too long")
)

// Budget is the work that may still be done. A unit takes some nanoseconds.
type Budget int

// Spend takes work from the budget, and reports whether there was that much.
func (b *Budget) Spend(work int) bool {
	*b -= Budget(work)
	return *b >= 0
}

// Program minimises the sum of its variables, none of which may be negative.
//
// It solves the dual program, in which a constraint is a column. That has only
// a row for each variable, and a solution stays a valid start when constraints
// are added.
type Program struct {
	variables int
	columns   [][]float64 // a slack for each variable, then the constraints
	costs     []float64
	basis     []int
	budget    *Budget
}

// New returns a program with no constraints.
func New(variables int, budget *Budget) *Program {
	p := &Program{variables: variables, budget: budget}
	for i := range variables {
		slack := make([]float64, variables)
		slack[i] = 1
		p.columns, p.costs, p.basis = append(p.columns, slack), append(p.costs, 0), append(p.basis, i)
	}
	return p
}

// Clone returns a program that changes apart from p, on the same budget.
func (p *Program) Clone() *Program {
	return &Program{p.variables, slices.Clip(p.columns), slices.Clip(p.costs), p.basis, p.budget}
}

// Require adds the constraint that the variables, times the coefficients, come
// to at least bound.
func (p *Program) Require(coefficients []float64, bound float64) {
	p.columns, p.costs = append(p.columns, coefficients), append(p.costs, -bound)
}

// Solve returns the best values of the variables.
func (p *Program) Solve() (values []float64, err error) {
	defer func() { // gonum panics on a basis that rounding has spoilt, and so does metered
		if failure := recover(); failure != nil {
			err = fmt.Errorf("%w: %v", ErrBudget, failure)
		}
	}()
	if len(p.columns) == p.variables {
		return make([]float64, p.variables), nil
	}
	// Objective weights that differ a little keep every vertex of the dual simple,
	// so that the method cannot cycle and the basis can be read off its solution.
	weights := make([]float64, p.variables)
	for i := range weights {
		weights[i] = 1 + 1e-5*math.Sin(float64((i+1)*(i+1)))
	}
	_, dual, err := lp.Simplex(p.costs, metered{p}, weights, 1e-9, p.basis)
	if errors.Is(err, lp.ErrUnbounded) {
		return nil, ErrInfeasible
	} else if err != nil {
		return nil, err
	}
	return p.primal(dual)
}

// primal returns the point where the constraints of the dual's basis are tight.
func (p *Program) primal(dual []float64) ([]float64, error) {
	var basis []int
	var rows, bounds []float64
	for j, x := range dual {
		if x != 0 {
			basis, rows, bounds = append(basis, j), append(rows, p.columns[j]...), append(bounds, -p.costs[j])
		}
	}
	if len(basis) != p.variables {
		return nil, lp.ErrSingular
	}
	p.basis = basis
	values := make([]float64, p.variables)
	err := mat.NewVecDense(p.variables, values).SolveVec(mat.NewDense(p.variables, p.variables, rows), mat.NewVecDense(p.variables, bounds))
	for i := range values {
		values[i] = max(values[i], 0)
	}
	return values, err
}

// metered is the dual's matrix. The simplex method has no limit on its steps,
// but it reads a column at each, so reading is where the budget is enforced.
type metered struct{ *Program }

func (m metered) Dims() (rows, columns int) { return m.variables, len(m.columns) }

func (m metered) T() mat.Matrix { return mat.Transpose{Matrix: m} }

func (m metered) At(i, j int) float64 {
	if !m.budget.Spend(m.variables) {
		panic("out of budget")
	}
	return m.columns[j][i]
}
