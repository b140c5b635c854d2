package txnfile

import (
	"errors"
	"reflect"
	"strings"
	"testing"
	"time"

	"example.com/kith/api"
	"example.com/kith/api/client"
)

const asYAML = `conditions:
  - {name: order, exists: no}
  - {name: price, value: 1.50}
  - {name: stock, version: 18446744073709551615, group: store}
steps:
  - call: stock
    op: counter.add
    args: -1
  - put: order
    ttl: 72h
    value: |
      two
      lines
  - {put: raw, value_base64: /w==}
  - delete: "😀"
  - get: 010
`

const asJSON = `{"conditions": [
	{"name": "order", "exists": false}, {"name": "price", "value": 1.50},
	{"name": "stock", "version": "18446744073709551615", "group": "store"}],
"steps": [
	{"call": "stock", "op": "counter.add", "args": -1},
	{"put": "order", "ttl": "72h", "value": "two\nlines\n"}, {"put": "raw", "value_base64": "/w=="},
	{"delete": "\ud83d\ude00"}, {"get": "010"}]}
`

func TestEveryWayOfSavingReadsAlike(t *testing.T) {
	want := new(client.Txn).IfAbsent("order").IfValue("price", []byte("1.50")).IfVersion("stock", 1<<64-1, client.InGroup("store")).
		Call("stock", "counter.add", []byte("-1")).Put("order", []byte("two\nlines\n"), client.TTL(72*time.Hour)).
		Put("raw", []byte{0xff}).Delete("😀").Get("010")
	for _, clean := range []string{asYAML, asJSON} {
		crlf := strings.ReplaceAll(clean, "\n", "\r\n")
		for _, text := range []string{clean, crlf, "\uFEFF" + clean, "\uFEFF" + crlf, strings.TrimSpace(clean)} {
			if file, err := Read(strings.NewReader(text), "file"); err != nil || !reflect.DeepEqual(&file.Txn, want) {
				t.Errorf("%q reads as %+v, %v", text, file, err)
			}
		}
	}
}

func TestMistakesAreNamed(t *testing.T) {
	for text, want := range map[string]string{
		"":                                      "no conditions and no steps",
		"# nothing\n---\n":                      "no conditions and no steps",
		"step: []":                              `line 1: a transaction has no key "step"`,
		"steps: {get: a}":                       "must be a list",
		"steps:\n- get: a\n  get: b":            "line 3",
		"steps:\n- {put: a}":                    "line 2: a put needs value",
		"steps:\n- {put: a, value: }":           "has no value",
		"steps:\n- {put: a, value: {b: 1}}":     "put it in quotes",
		"steps:\n- {put: a, value: b, ttl: 3}":  "not a time to live",
		"steps:\n- {get: a, ttl: 3s}":           `no key "ttl"`,
		"steps:\n- {get: a, delete: a}":         "both get and delete",
		"steps:\n- {call: a}":                   "needs op",
		"conditions: [{name: a, version: 1e9}]": "not a version",
		"steps: [get: a]\n---\nsteps: [get: b]": "second document",
		"steps:\n\t- get: a":                    "not valid YAML",
		"{\"steps\": [\n{\"gte\": \"a\"}]}":     "line 2",

		"steps:\n" + strings.Repeat("- get: a\n", 1001): "limit of 1,000",
	} {
		if _, err := Read(strings.NewReader(text), "file"); !errors.Is(err, api.ErrInvalid) || !strings.Contains(err.Error(), want) {
			t.Errorf("%.80q gave %v, want %q", text, err, want)
		}
	}
}

func TestMergeKeys(t *testing.T) {
	got, err := Read(strings.NewReader("steps:\n- &base {put: a, value: x, group: g}\n- {<<: *base, put: b}"), "file")
	want := new(client.Txn).Put("a", []byte("x"), client.InGroup("g")).Put("b", []byte("x"), client.InGroup("g"))
	if err != nil || !reflect.DeepEqual(&got.Txn, want) {
		t.Errorf("got %+v, %v", got, err)
	}
}
