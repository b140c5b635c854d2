// Package txnfile reads the YAML or JSON form of a transaction, and names the
// line of whatever is wrong with it.
package txnfile

import (
	"cmp"
	"errors"
	"io"
	"slices"
	"strconv"
	"time"

	"go.yaml.in/yaml/v3"

	"example.com/kith/api"
	"example.com/kith/api/client"
	"example.com/kith/internal/yamldoc"
)

// maxFileBytes leaves room for the largest transaction in base64.
const maxFileBytes = 2 * api.MaxTxnBytes

// File is a transaction, and what its steps are.
type File struct {
	Txn   client.Txn
	Steps []Step
}

// Step says what a step does (get, put, delete or call), and to which object.
type Step struct{ Action, Name string }

// Writes reports whether the transaction may change anything.
func (f *File) Writes() bool {
	return slices.ContainsFunc(f.Steps, func(s Step) bool { return s.Action != "get" })
}

// Read reads a transaction. origin names it in errors, which are api.ErrInvalid.
func Read(r io.Reader, origin string) (*File, error) {
	text, err := io.ReadAll(io.LimitReader(r, maxFileBytes+1))
	if err != nil {
		return nil, api.Errorf(api.ErrInvalid, "cannot read the transaction: %w", err)
	}
	if len(text) > maxFileBytes {
		return nil, api.Errorf(api.ErrInvalid, "%s is larger than the limit of 32 MiB", origin)
	}
	file := &File{}
	if err := file.decode(text); err != nil {
		return nil, api.Errorf(api.ErrInvalid, "%s: %w", origin, err)
	}
	return file, nil
}

var errEmpty = errors.New("there are no conditions and no steps; `peer txn --help` shows a transaction")

func (f *File) decode(text []byte) error {
	root, err := yamldoc.Parse(text)
	if err != nil || root == nil {
		return cmp.Or(err, errEmpty)
	}
	top := fieldsOf(root, "a transaction", "conditions", "steps")
	conditions, steps := top.list("conditions"), top.list("steps")
	if top.err != nil || len(conditions)+len(steps) == 0 {
		return cmp.Or(top.err, errEmpty)
	}
	for i, node := range slices.Concat(conditions, steps) {
		add := f.addStep
		if i < len(conditions) {
			add = f.addCondition
		}
		if err := add(node); err != nil {
			return err
		}
		if err := f.Txn.Err(); err != nil {
			return yamldoc.ErrorAt(node, "%v", err)
		}
	}
	return nil
}

func (f *File) addGuard(node *yaml.Node) error {
	c := fieldsOf(node, "a condition on a lock", "lock", "fence", "group")
	name, text := c.name(c.oneOf("lock"), "lock"), c.text(c.oneOf("fence"))
	token, err := strconv.ParseUint(text, 10, 64)
	if err != nil && c.err == nil {
		c.fail(c.keys["fence"], "%.80q is not a fencing token; give the value of PEER_FENCE", text)
	}
	f.Txn.IfLock(name, token, client.InGroup(c.name("group", "group")))
	return c.err
}

func (f *File) addCondition(node *yaml.Node) error {
	c := fieldsOf(node, "a condition", "name", "group", "version", "exists", "value", "value_base64", "lock", "fence")
	if c.has("lock") || c.has("fence") {
		return f.addGuard(node)
	}
	name, group := c.name(c.oneOf("name"), "object"), client.InGroup(c.name("group", "group"))
	switch test := c.oneOf("version", "exists", "value", "value_base64"); test {
	case "version":
		version, err := strconv.ParseUint(c.text(test), 10, 64)
		if err != nil {
			c.fail(c.keys[test], "%.80q is not a version; copy all of its digits from `peer get --json`", c.text(test))
		}
		f.Txn.IfVersion(name, version, group)
	case "exists":
		var exists bool
		if text := c.text(test); (&yaml.Node{Kind: yaml.ScalarNode, Value: text}).Decode(&exists) != nil || text == "" {
			c.fail(c.keys[test], "exists is true or false, not %.80q", text)
		}
		if exists {
			f.Txn.IfExists(name, group)
		} else {
			f.Txn.IfAbsent(name, group)
		}
	default:
		f.Txn.IfValue(name, c.bytes("value"), group)
	}
	return c.err
}

// stepKeys are the keys that each action takes beside its own and the group.
var stepKeys = map[string][]string{
	"put":  {"value", "value_base64", "ttl"},
	"call": {"op", "args", "args_base64"},
}

func (f *File) addStep(node *yaml.Node) error {
	actions := []string{"get", "put", "delete", "call"}
	s := fieldsOf(node, "a step", slices.Concat(actions, []string{"group"}, stepKeys["put"], stepKeys["call"])...)
	action := s.oneOf(actions...)
	if s.err != nil {
		return s.err
	}
	s = fieldsOf(node, "a "+action, append([]string{action, "group"}, stepKeys[action]...)...)
	name, opts := s.name(action, "object"), []client.Option{client.InGroup(s.name("group", "group"))}
	switch action {
	case "get":
		f.Txn.Get(name, opts...)
	case "delete":
		f.Txn.Delete(name, opts...)
	case "call":
		f.Txn.Call(name, s.text(s.oneOf("op")), s.bytes("args"), opts...)
	case "put":
		s.oneOf("value", "value_base64")
		if s.has("ttl") {
			ttl, err := time.ParseDuration(s.text("ttl"))
			if err != nil || ttl <= 0 {
				s.fail(s.keys["ttl"], "%.80q is not a time to live; write it like 90s, 15m or 72h", s.text("ttl"))
			}
			opts = append(opts, client.TTL(ttl))
		}
		f.Txn.Put(name, s.bytes("value"), opts...)
	}
	f.Steps = append(f.Steps, Step{action, name})
	return s.err
}

// name returns the name of an object or a group, if the key is given.
func (f *fields) name(key, of string) string {
	name := f.text(key)
	if err := api.CheckName(of, name); err != nil && f.has(key) {
		f.fail(f.keys[key], "%v", err)
	}
	return name
}
