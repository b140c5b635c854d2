package commitsim

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"time"

	"example.com/kith/api"
	kithv1 "example.com/kith/api/kith/v1"
	"example.com/kith/replication/objects"
	"example.com/kith/replication/objects/objectpb"
)

// Every object of the workload is a queue, and every item is unique, so that a
// value shows exactly which writes made it. Each request that writes also adds
// one to a witness of its own, which shows how often it was applied.
const (
	keyPrefix     = "k"
	witnessPrefix = "w"
)

func (w *world) startClients() {
	for _, h := range w.hosts {
		w.startClientsOn(h)
	}
}

func (w *world) startClientsOn(h *host) {
	if !w.faulty || w.groups[0].ordered != nil { // that has clients of its own
		return
	}
	w.spawn(h, func() {
		for w.pace(); w.faulty; w.pace() {
			switch g := w.anyGroup(); w.rand.IntN(8) {
			case 0, 1:
				w.get(h, objectKey{g.name, w.anyKey()})
			case 2:
				w.list(h, g)
			default:
				w.transact(h, w.drawTxn(g))
			}
		}
	})
}

// pace makes the clients act in bursts, so that few requests meet many others.
func (w *world) pace() {
	period := w.plan.thinkTime
	w.sleep(period - time.Duration(w.now.UnixNano())%period + w.upTo(w.upTo(8*(w.plan.latency+w.plan.sync))))
}

func (w *world) anyKey() string { return fmt.Sprint(keyPrefix, w.rand.IntN(w.plan.keys)) }

func (w *world) get(h *host, at objectKey) {
	op := w.history.begin(w.now, &kithv1.TxnRequest{Group: at.group, Steps: []*kithv1.Step{getStep(at)}})
	entry, err := h.client().Reader(w.timeout(requestTimeout))(at.group, objects.UserPrefix+at.name)
	w.count(err)
	if err == nil {
		op.end(w.now, &objectpb.Reply{Results: []*kithv1.StepResult{{Found: entry.Version != 0, Value: entry.Value}}})
		w.noteVersion(at, entry)
	}
}

func getStep(at objectKey) *kithv1.Step {
	return &kithv1.Step{Group: at.group, Name: at.name, Action: &kithv1.Step_Get{Get: &kithv1.GetStep{}}}
}

// noteVersion checks that a version stands for one value.
func (w *world) noteVersion(at objectKey, entry *objectpb.Entry) {
	id := versionOf{at, entry.Version}
	if value, seen := w.history.values[id]; seen && value != string(entry.Value) {
		w.failf("version %x of %v is both %s and %s", entry.Version, at, value, entry.Value)
	}
	w.history.values[id], w.history.lastSeen[at] = string(entry.Value), entry.Version
}

func listCommand(prefix, from string) *objectpb.Command {
	list := &objectpb.List{Start: []byte(objects.UserPrefix + max(prefix, from)), End: []byte(objects.UserPrefix + prefix + "~"), Values: true}
	return &objectpb.Command{Action: &objectpb.Command_List{List: list}}
}

// list is, to the model, a transaction that gets every key.
func (w *world) list(h *host, g *group) {
	txn := &kithv1.TxnRequest{Group: g.name}
	reply := &objectpb.Reply{}
	for i := range w.plan.keys {
		txn.Steps, reply.Results = append(txn.Steps, getStep(objectKey{g.name, fmt.Sprint(keyPrefix, i)})), append(reply.Results, &kithv1.StepResult{})
	}
	op := w.history.begin(w.now, txn)
	result, err := h.client().Once(w.timeout(requestTimeout), g.name, listCommand(keyPrefix, ""))
	w.count(err)
	if err != nil {
		return
	}
	for _, entry := range result.Entries {
		reply.Results[entry.Key[len(entry.Key)-1]-'0'] = &kithv1.StepResult{Found: true, Value: entry.Value}
	}
	op.end(w.now, reply)
}

func (w *world) drawTxn(primary *group) *kithv1.TxnRequest {
	txn, item := &kithv1.TxnRequest{Group: primary.name}, fmt.Sprint(len(w.history.ops))
	across := w.chance(0.5)
	anywhere := func() objectKey {
		if across {
			return objectKey{w.anyGroup().name, w.anyKey()}
		}
		return objectKey{primary.name, w.anyKey()}
	}
	if at := anywhere(); w.chance(0.3) {
		txn.Conditions = []*kithv1.Condition{{Group: at.group, Name: at.name, Test: &kithv1.Condition_Version{Version: w.history.lastSeen[at]}}}
	}
	for i := range 1 + w.rand.IntN(3) {
		step := getStep(anywhere())
		switch unique := fmt.Sprint(item, ".", i); w.rand.IntN(7) {
		case 0:
			step.Action = &kithv1.Step_Put{Put: &kithv1.PutStep{Value: fmt.Appendf(nil, "[%q]", unique)}}
		case 1:
			step.Action = &kithv1.Step_Delete{Delete: &kithv1.DeleteStep{}}
		case 2, 3:
			step.Action = &kithv1.Step_Call{Call: &kithv1.CallStep{Op: "queue.push", Args: []byte(unique)}}
		}
		txn.Steps = append(txn.Steps, step)
	}
	if w.operations.MayWrite(txn) {
		witness := &kithv1.CallStep{Op: "counter.add", Args: []byte("1")}
		txn.Steps = append(txn.Steps, &kithv1.Step{Group: primary.name, Name: witnessPrefix + item, Action: &kithv1.Step_Call{Call: witness}})
		if w.chance(0.3) {
			txn.RequestId = "id" + item
		}
	}
	return txn
}

// transact runs a transaction. One with an id is often repeated elsewhere, at
// the same time or later, as a user's retry or another PET thread would be.
func (w *world) transact(h *host, txn *kithv1.TxnRequest) {
	op := w.history.begin(w.now, txn)
	send := func(h *host) {
		op.unsettled++
		client := h.client()
		reply, err := client.Txn(w.timeout(requestTimeout), client.RequestFor(txn), txn)
		w.count(err)
		if !errors.Is(err, api.ErrUnknown) {
			op.unsettled--
		}
		if err == nil && !op.end(w.now, reply) {
			w.failf("the request %s got two different replies", txn.RequestId)
		}
		if err == nil && reply.Error == "" {
			w.checkInPlace(txn)
		}
	}
	if other := w.pick(w.hosts); txn.RequestId != "" && other.up {
		w.spawn(other, func() {
			w.sleep(w.upTo(w.upTo(w.upTo(time.Second))))
			send(other)
		})
	}
	send(h)
}

// checkInPlace requires that no write of an acknowledged request is still a mark,
// which would be undone if its primary group were lost now.
func (w *world) checkInPlace(txn *kithv1.TxnRequest) {
	receipt := w.groupNamed(txn.Group).latest("r" + txn.RequestId)
	attempt := decode(receipt.GetValue(), &objectpb.Receipt{}).Attempt
	for _, step := range txn.Steps {
		cell := decode(w.groupNamed(cmp.Or(step.Group, txn.Group)).latest(objects.UserPrefix+step.Name).GetValue(), &objectpb.Cell{})
		if cell.Mark.GetChange() != nil && bytes.Equal(cell.Mark.Attempt.Id, attempt) {
			w.failf("the request %s was acknowledged while its write to %s was a mark", txn.RequestId, step.Name)
		}
	}
}

func (w *world) count(err error) {
	switch {
	case err == nil:
		w.Succeeded++
	case errors.Is(err, api.ErrUnknown):
		w.Unknown++
	case errors.Is(err, api.ErrUnavailable):
		w.Unavailable++
	default:
		w.failf("a request failed with an error of the wrong kind: %v", err)
	}
}
