package server

import (
	"flag"
	"fmt"
	"os"
	"slices"
	"strings"
	"testing"

	"google.golang.org/protobuf/reflect/protoreflect"
	"google.golang.org/protobuf/reflect/protoregistry"
)

var reviewed = flag.Bool("reviewed", false, "rewrite testdata/reviewed.txt from the schema and the rules")

// fieldsOf lists a message's fields, with those of the schema's messages within it.
func fieldsOf(prefix string, message protoreflect.MessageDescriptor) (paths []string) {
	for i := range message.Fields().Len() {
		field := message.Fields().Get(i)
		if inner := field.Message(); inner != nil && inner.ParentFile().Package() == "kith.v1" && inner.Fields().Len() > 0 {
			paths = append(paths, fieldsOf(prefix+string(field.Name())+".", inner)...)
		} else {
			paths = append(paths, prefix+string(field.Name()))
		}
	}
	return paths
}

// A new field can be a new way to the data, as a guard or a prefix is. So the test
// records which fields each rule was written for.
func TestEveryMethodHasBeenReviewed(t *testing.T) {
	const path = "testdata/reviewed.txt"
	var lines []string
	ruled := 0
	for file := range protoregistry.GlobalFiles.RangeFiles {
		for i := 0; file.Package() == "kith.v1" && i < file.Services().Len(); i++ {
			service := file.Services().Get(i)
			for j := range service.Methods().Len() {
				method, verdict := service.Methods().Get(j), "members only"
				if rules[fmt.Sprintf("/%s/%s", service.FullName(), method.Name())] != nil {
					verdict = strings.Join(fieldsOf("", method.Input()), " ")
					ruled++
				}
				lines = append(lines, fmt.Sprintf("%s.%s: %s\n", service.Name(), method.Name(), verdict))
			}
		}
	}
	if ruled != len(rules) {
		t.Errorf("%d rules are for methods that the schema lacks", len(rules)-ruled)
	}
	slices.Sort(lines)
	if *reviewed {
		if err := os.WriteFile(path, []byte(strings.Join(lines, "")), 0o644); err != nil {
			t.Fatal(err)
		}
	}
	raw, err := os.ReadFile(path)
	if err != nil {
		t.Fatal(err)
	}
	known := slices.Collect(strings.Lines(strings.ReplaceAll(string(raw), "\r", "")))
	for _, line := range lines {
		if !slices.Contains(known, line) {
			t.Errorf("decide in rules.go what a guest or token needs for this, then run the test with -reviewed:\n%s", line)
		}
	}
}
