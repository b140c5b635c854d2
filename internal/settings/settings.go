// Package settings fills a configuration struct from a YAML file, environment
// variables and flags, and says where a bad value came from.
//
// The struct's tags declare each setting once:
//
//	yaml:"log_level"  its key in the file
//	flag:"log-level"  its flag; it then also has the variable PEER_LOG_LEVEL
//	arg:"LEVEL"       what the help calls the flag's value
//	help:"..."        the flag's help
//
// Each source overrides the ones applied before it: a list as a whole, a map
// key by key. Settings in the file may nest to any depth.
package settings

import (
	"errors"
	"fmt"
	"reflect"
	"strings"

	"example.com/kith/api"
)

// Config is a pointer to a tagged struct.
type Config interface {
	// Validate returns an error made by Bad for the first wrong value.
	Validate() error
}

// Bad refuses the value at a path of keys and list indexes, such as "listen.0".
func Bad(path, format string, args ...any) error {
	return api.Errorf(api.ErrInvalid, "%w", &valueError{path, fmt.Sprintf(format, args...)})
}

type valueError struct{ path, problem string }

func (e *valueError) Error() string { return e.key() + ": " + e.problem }

func (e *valueError) key() string {
	key, _, _ := strings.Cut(e.path, ".")
	return key
}

// validate checks cfg after a source was applied. origin names the place in
// that source where a value stands.
func validate(cfg Config, origin func(*valueError) string) error {
	err := cfg.Validate()
	if bad, ok := errors.AsType[*valueError](err); ok {
		return api.Errorf(api.ErrInvalid, "%s: %s", origin(bad), bad.problem)
	}
	return err
}

// field is one setting of a struct.
type field struct {
	key, flag, arg, help string
	value                reflect.Value
}

func fieldsOf(structure reflect.Value) []field {
	var fields []field
	for decl, value := range reflect.Indirect(structure).Fields() {
		if key, _, _ := strings.Cut(decl.Tag.Get("yaml"), ","); key != "" && key != "-" {
			fields = append(fields, field{key, decl.Tag.Get("flag"), decl.Tag.Get("arg"), decl.Tag.Get("help"), value})
		}
	}
	return fields
}

// expected describes the values of a type to someone who is not reading Go.
func expected(t reflect.Type) string {
	if t.String() == "time.Duration" {
		return "a duration such as 30s"
	}
	switch t.Kind() {
	case reflect.Struct, reflect.Map:
		return "`key: value` pairs"
	case reflect.Slice:
		return "a list"
	case reflect.String:
		return "text"
	case reflect.Bool:
		return "true or false"
	case reflect.Float32, reflect.Float64:
		return "a number"
	}
	return "a whole number"
}

// Nearest returns the candidate with the fewest edits from word.
func Nearest(word string, candidates []string) (best string, edits int) {
	for _, candidate := range candidates {
		if d := distance(strings.ToLower(word), strings.ToLower(candidate)); best == "" || d < edits {
			best, edits = candidate, d
		}
	}
	return best, edits
}

// distance is the Levenshtein distance between two strings.
func distance(a, b string) int {
	row := make([]int, len(b)+1)
	for j := range row {
		row[j] = j
	}
	for i := range len(a) {
		diagonal := row[0]
		row[0]++
		for j := range len(b) {
			if a[i] != b[j] {
				diagonal++
			}
			diagonal, row[j+1] = row[j+1], min(diagonal, row[j]+1, row[j+1]+1)
		}
	}
	return row[len(b)]
}
