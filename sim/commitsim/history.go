package commitsim

import (
	"errors"
	"fmt"
	"math"
	"strings"
	"time"

	"github.com/anishathalye/porcupine"
	"google.golang.org/protobuf/proto"

	"example.com/kith/api"
	kithv1 "example.com/kith/api/kith/v1"
	"example.com/kith/replication/objects/objectpb"
)

// history is what the clients asked, and what they were told.
type history struct {
	ops      []*operation
	values   map[versionOf]string
	lastSeen map[objectKey]uint64
}

type objectKey struct{ group, name string }

type versionOf struct {
	objectKey
	version uint64
}

type operation struct {
	txn         *kithv1.TxnRequest
	reply       *objectpb.Reply // nil if none came
	began, done time.Time
	// unsettled counts the sendings that were not told "certainly not applied".
	unsettled int
}

func (h *history) begin(now time.Time, txn *kithv1.TxnRequest) *operation {
	if h.values == nil {
		h.values, h.lastSeen = map[versionOf]string{}, map[objectKey]uint64{}
	}
	h.ops = append(h.ops, &operation{txn: txn, began: now})
	return h.ops[len(h.ops)-1]
}

// end notes a reply, and reports whether it agrees with any earlier one.
func (op *operation) end(now time.Time, reply *objectpb.Reply) bool {
	if op.reply == nil {
		op.reply, op.done = reply, now
	}
	return proto.Equal(op.reply, reply)
}

func (op *operation) witness() (objectKey, bool) {
	last := op.txn.Steps[len(op.txn.Steps)-1]
	return objectKey{last.Group, last.Name}, strings.HasPrefix(last.Name, witnessPrefix)
}

// check compares the replies with the witnesses, and then looks for a serial
// order that respects real time and gives every reply.
func (h *history) check(witnesses map[objectKey]string) error {
	var ops []porcupine.Operation
	for i, op := range h.ops {
		at, writes := op.witness()
		applied := writes && witnesses[at] != ""
		switch {
		case applied && witnesses[at] != "1":
			return fmt.Errorf("request %d was applied %s times", i, witnesses[at])
		case writes && op.reply != nil && applied != (op.reply.Error == ""):
			return fmt.Errorf("request %d: applied is %v, but its reply was %v", i, applied, op.reply)
		case applied && op.reply == nil && op.unsettled == 0:
			return fmt.Errorf("request %d was applied, but reported as certainly not", i)
		case op.reply != nil:
			ops = append(ops, porcupine.Operation{Input: op, Call: op.began.UnixNano(), Return: op.done.UnixNano()})
		case applied:
			ops = append(ops, porcupine.Operation{Input: op, Call: op.began.UnixNano(), Return: math.MaxInt64})
		}
	}
	model := porcupine.Model{
		Init: func() any { return state{} },
		Step: func(before, op, _ any) (bool, any) { return h.step(before.(state), op.(*operation)) },
	}
	if !porcupine.CheckOperations(model, ops) {
		return errors.New("the history is not strictly serializable")
	}
	return nil
}

// state has the value of each key of each group; "" if it does not exist.
type state [2][3]string

func (s *state) at(group, name string) *string { return &s[group[0]-'a'][name[len(keyPrefix)]-'0'] }

func (h *history) step(s state, op *operation) (bool, state) {
	for _, c := range op.txn.Conditions {
		if *s.at(c.Group, c.Name) != h.values[versionOf{objectKey{c.Group, c.Name}, c.GetVersion()}] {
			return op.reply.GetCode() == api.Code(api.ErrCondition), s
		}
	}
	if op.reply.GetError() != "" {
		return false, s
	}
	for i, step := range op.txn.Steps {
		if !strings.HasPrefix(step.Name, keyPrefix) {
			continue
		}
		found, result := apply(s.at(step.Group, step.Name), step)
		if op.reply != nil && (op.reply.Results[i].Found != found || string(op.reply.Results[i].Value) != result) {
			return false, s
		}
	}
	return true, s
}

func apply(value *string, step *kithv1.Step) (found bool, result string) {
	switch action := step.Action.(type) {
	case *kithv1.Step_Get:
		return *value != "", *value
	case *kithv1.Step_Put:
		*value = string(action.Put.Value)
	case *kithv1.Step_Delete:
		found, *value = *value != "", ""
	case *kithv1.Step_Call:
		items := "["
		if *value != "" {
			items = strings.TrimSuffix(*value, "]") + ","
		}
		*value = items + `"` + string(action.Call.Args) + `"]`
		result = fmt.Sprint(strings.Count(*value, ",") + 1)
	}
	return found, result
}
