package spec

import (
	"fmt"
	"math"
	"strconv"
	"strings"
)

// whole is a decimal whole number. A plain int would let YAML cut 1.5 to 1, and
// read 010 as 8.
type whole int

func (w *whole) UnmarshalText(text []byte) error {
	f, err := strconv.ParseFloat(strings.TrimSpace(string(text)), 64)
	if err != nil || f != math.Trunc(f) || math.Abs(f) > math.MaxInt32/2 {
		return fmt.Errorf("%q is not a whole number", text)
	}
	*w = whole(f)
	return nil
}

func ints(numbers []whole) []int {
	converted := make([]int, len(numbers))
	for i, n := range numbers {
		converted[i] = int(n)
	}
	return converted
}

// Chance reads a probability, written as 0.99 or as 99%.
func Chance(text string) (float64, error) {
	number, percent := strings.CutSuffix(strings.TrimSpace(text), "%")
	if percent {
		number = strings.TrimSpace(number) + "e-2"
	}
	p, err := strconv.ParseFloat(number, 64)
	if err != nil || math.IsNaN(p) || p < 0 || p > 1 {
		return 0, invalid("%.40q is not a probability; write one from 0 to 1, such as 0.99, or a percentage, such as 99%%", text)
	}
	return p, nil
}

// Chances reads one probability for all the nodes, or one for each. If nodes is
// 0 there are as many as texts.
func Chances(texts []string, nodes int) (chances []float64, err error) {
	for _, text := range texts {
		p, err := Chance(text)
		if err != nil {
			return nil, err
		}
		chances = append(chances, p)
	}
	for len(texts) == 1 && len(chances) < nodes {
		chances = append(chances, chances[0])
	}
	if nodes > 0 && len(chances) != nodes {
		return nil, invalid("there are %d availabilities for %d nodes; give one for all, or one for each", len(chances), nodes)
	}
	return chances, nil
}
