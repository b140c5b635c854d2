package audit

import (
	"strconv"
	"strings"
	"testing"

	"google.golang.org/protobuf/proto"

	kithv1 "example.com/kith/api/kith/v1"
)

type records map[string][]byte

func (r records) Get(name string) ([]byte, bool, error) { return r[name], r[name] != nil, nil }

func (r records) Put(name string, value []byte) error {
	r[name] = value
	return nil
}

func TestTheTrailKeepsTheLatestActsWhateverTheRoutine(t *testing.T) {
	stored := records{}
	for _, routine := range []bool{false, true} {
		for i := range 10_005 {
			if err := Append(stored, &kithv1.AuditRecord{Action: strconv.FormatBool(routine), Subject: strconv.Itoa(i)}, routine); err != nil {
				t.Fatal(err)
			}
		}
	}
	count, oldest := map[string]int{}, map[string]int{"false": 5, "true": 9_005}
	for name, value := range stored {
		var record kithv1.AuditRecord
		if !strings.HasPrefix(name, Prefix) {
			continue
		}
		if err := proto.Unmarshal(value, &record); err != nil {
			t.Fatal(err)
		}
		count[record.Action]++
		if i, _ := strconv.Atoi(record.Subject); i < oldest[record.Action] {
			t.Errorf("%v has outlasted a later record", &record)
		}
	}
	if count["false"] != 10_000 || count["true"] != 1_000 {
		t.Errorf("kept %v", count)
	}
}
