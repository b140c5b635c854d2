package types

import (
	"context"
	"errors"
	"testing"

	"example.com/kith/api"
)

// memoryObject is one of a map's objects. Unlike a real one, it undoes nothing.
type memoryObject struct {
	all  map[string][]byte
	name string
}

func (o memoryObject) Name() string             { return o.name }
func (o memoryObject) Context() context.Context { return context.Background() }
func (o memoryObject) SetState(value []byte)    { o.all[o.name] = value }
func (o memoryObject) Resume() ([]byte, bool)   { return nil, false }
func (o memoryObject) Checkpoint([]byte) error  { return nil }
func (o memoryObject) Delete()                  { delete(o.all, o.name) }

func (o memoryObject) State() ([]byte, bool) {
	value, exists := o.all[o.name]
	return value, exists
}

func (o memoryObject) Invoke(_, name, op string, args []byte) ([]byte, error) {
	return Builtins()[op].Op(memoryObject{o.all, name}, args)
}

func TestBuiltins(t *testing.T) {
	const absent = "(absent)"
	for _, c := range []struct {
		before, op, args, result, after string
		err                             error
	}{
		{absent, "counter.get", "", "0", absent, nil},
		{absent, "counter.add", "-3", "-3", "-3", nil},
		{"7\r\n", "counter.add", "1\r\n", "8", "8", nil},
		{"\uFEFF7", "counter.add", "\uFEFF0", "7", "7", nil},
		{before: "9223372036854775807", op: "counter.add", args: "1", err: api.ErrInvalid},
		{before: "-9223372036854775808", op: "counter.add", args: "-1", err: api.ErrInvalid},
		{before: "1", op: "counter.add", args: "1.5", err: api.ErrInvalid},
		{before: "text", op: "counter.add", args: "1", err: api.ErrInvalid},
		{"5", "counter.transfer", `{"to": "other", "amount": 5}`, "0", "0", nil},
		{"5", "counter.transfer", "\uFEFF{\"to\": \"it\", \"amount\": 2}\r\n", "5", "5", nil},
		{before: "5", op: "counter.transfer", args: `{"to": "other", "amount": 6}`, err: api.ErrCondition},
		{before: "5", op: "counter.transfer", args: "{\"to\": \"zo\xeb\", \"amount\": 1}", err: api.ErrInvalid},
		{before: "5", op: "counter.transfer", args: `{"to": "other", "amount": 1, "amount": 5}`, err: api.ErrInvalid},
		{"7", "counter.add", "\xff\xfe1\x00\r\x00\n\x00", "8", "8", nil},
		{before: "5", op: "counter.transfer", args: `{"to": "other", "amount": -1}`, err: api.ErrInvalid},
		{before: "5", op: "counter.transfer", args: `{"to": "other", "amount": 1, "gruop": "g"}`, err: api.ErrInvalid},
		{before: "5", op: "counter.transfer", args: `{"to": "a", "amount": 1} {"to": "b", "amount": 1}`, err: api.ErrInvalid},

		{absent, "queue.push", "<a>", "1", `["<a>"]`, nil},
		{`["a"]`, "queue.push", "a", "2", `["a","a"]`, nil},
		{`["a","b"]`, "queue.pop", "", "a", `["b"]`, nil},
		{`["a"]`, "queue.pop", "", "a", `[]`, nil},
		{"\uFEFF[\"a\",\r\n\"b\"]", "queue.len", "", "2", "\uFEFF[\"a\",\r\n\"b\"]", nil},
		{`["a","b"]`, "queue.peek", "", "a", `["a","b"]`, nil},
		{before: `[]`, op: "queue.pop", err: api.ErrNotFound},
		{before: `null`, op: "queue.push", args: "a", err: api.ErrInvalid},
		{before: "[\"\xff\"]", op: "queue.push", args: "a", err: api.ErrInvalid},
		{before: `[]`, op: "queue.push", args: "\xff", err: api.ErrInvalid},

		{`["c","a","c"]`, "set.add", "b", "true", `["a","b","c"]`, nil},
		{`["a"]`, "set.add", "a", "false", `["a"]`, nil},
		{`["a","b"]`, "set.remove", "a", "true", `["b"]`, nil},
		{absent, "set.remove", "a", "false", absent, nil},
		{`["a"]`, "set.has", "a", "true", `["a"]`, nil},
		{`["b","a","b"]`, "set.list", "", `["a","b"]`, `["b","a","b"]`, nil},
		{`["b","b"]`, "set.len", "", "1", `["b","b"]`, nil},
		{`["a"]`, "set.pop", "", "a", `[]`, nil},
		{before: absent, op: "set.pop", err: api.ErrNotFound},

		{absent, "json.get", "", "{}", absent, nil},
		{`{"a":{"b":1,"c":2}}`, "json.merge", `{"a":{"b":null},"n":12345678901234567890}`,
			`{"a":{"c":2},"n":12345678901234567890}`, `{"a":{"c":2},"n":12345678901234567890}`, nil},
		{`{"a":1}`, "json.merge", `[1]`, `[1]`, `[1]`, nil},
		{before: `{}`, op: "json.merge", args: `{} {}`, err: api.ErrInvalid},
		{before: `{}`, op: "json.merge", args: `{"a": [{"b": 1, "b": 2}]}`, err: api.ErrInvalid},
		{`{}`, "json.merge", "\xfe\xff\x00[\x00]", `[]`, `[]`, nil},
		{before: `{`, op: "json.get", err: api.ErrInvalid},
	} {
		o := memoryObject{map[string][]byte{}, "it"}
		if c.before != absent {
			o.SetState([]byte(c.before))
		}
		result, err := o.Invoke("", "it", c.op, []byte(c.args))
		after, exists := o.State()
		if !exists {
			after = []byte(absent)
		}
		if !errors.Is(err, c.err) || err == nil && (string(result) != c.result || string(after) != c.after) {
			t.Errorf("%s %q on %q returned %q, %v and left %q", c.op, c.args, c.before, result, err, after)
		}
		if Builtins()[c.op].ReadOnly && string(after) != c.before {
			t.Errorf("%s is said to be read-only, and left %q", c.op, after)
		}
	}
}
