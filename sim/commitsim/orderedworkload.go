package commitsim

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"math"
	"slices"
	"time"

	"github.com/anishathalye/porcupine"

	"example.com/kith/api"
	kithv1 "example.com/kith/api/kith/v1"
	"example.com/kith/replication/objects/objectpb"
	"example.com/kith/replication/ordered"
	pb "example.com/kith/replication/ordered/orderedpb"
)

const (
	logProgram = "sim"
	leaseTTL   = time.Second
	logKeys    = 4
)

type logValues [logKeys]string

func logKey(i int) string { return fmt.Sprint(keyPrefix, i) }

func keyNumber(key []byte) int { return int(key[len(keyPrefix)] - '0') }

type logOpKind int

const (
	readOp    logOpKind = iota
	putOp               // sets the keys from Key to Last, with a lease if that exists
	swapOp              // is a put if Key has the value Expect
	plainOp             // is a put without a lease, as Kith's own transaction
	deleteOp            // removes the keys from Key to Last
	grantOp             // creates a lease
	renewOp             // renews it, if it exists
	revokeOp            // ends it
	compactOp           // gives up all but the last two revisions
)

// logOp is a request as it travels. Its value is unique.
type logOp struct {
	Kind          logOpKind
	Key, Last     int
	Value, Expect string
	Lease         int64
}

// logReply has the keys as they were before the request, and the revision after it.
type logReply struct {
	Before   logValues
	Revision int64
	Lease    int64 // that a put has used
}

func readValues(tx *ordered.Tx, revision int64) (values logValues, err error) {
	var failed error
	err = tx.Range(ordered.Range{}, revision, func(it *ordered.Item) bool {
		var value []byte
		value, failed = tx.Value(it)
		values[keyNumber([]byte(it.Key))] = string(value)
		return failed == nil
	})
	return values, cmp.Or(err, failed)
}

func runLogOp(tx *ordered.Tx, request []byte) ([]byte, error) {
	var op logOp
	var reply logReply
	var lease *ordered.Lease
	err := json.Unmarshal(request, &op)
	if err == nil && op.Lease != 0 {
		lease, err = tx.Lease(op.Lease)
	}
	if err == nil {
		reply.Before, err = readValues(tx, 0)
	}
	if err != nil {
		return nil, err
	}
	switch {
	case op.Kind == putOp, op.Kind == swapOp && reply.Before[op.Key] == op.Expect:
		if lease != nil {
			reply.Lease = op.Lease
		}
		for i := op.Key; i <= op.Last; i++ {
			tx.Put(logKey(i), []byte(op.Value), reply.Lease)
		}
	case op.Kind == deleteOp:
		tx.Delete(ordered.Range{Start: logKey(op.Key), End: logKey(op.Last + 1)})
	case op.Kind == grantOp, op.Kind == renewOp && lease != nil:
		tx.Grant(op.Lease, leaseTTL)
	case op.Kind == revokeOp:
		tx.Revoke(op.Lease)
	case op.Kind == compactOp:
		_ = tx.Compact(tx.Revision() - 1) // or another has
	}
	reply.Revision = tx.Revision()
	return json.Marshal(reply)
}

// logRequest is what a client asked, and what it was told.
type logRequest struct {
	logOp
	id          string
	reply       *logReply
	began, done time.Time
	// refused says that it was told "certainly not applied".
	refused bool
}

func (o *orderedGroup) newRequest(op logOp) *logRequest {
	op.Value = fmt.Sprint("v", len(o.requests))
	r := &logRequest{logOp: op, began: o.w.now}
	if op.Kind == deleteOp { // only its receipt can show whether it was applied
		r.id = op.Value
	}
	o.requests = append(o.requests, r)
	return r
}

// startClients runs one client and one watcher for each host, through its crashes.
func (o *orderedGroup) startClients() {
	w := o.w
	for i, h := range w.hosts {
		at := &watcher{after: 1}
		if i%2 == 1 {
			at.keys = ordered.Range{Start: logKey(1), End: logKey(3)}
		}
		o.watchers = append(o.watchers, at)
		var boot uint64
		var look func()
		look = func() {
			if !w.faulty {
				return
			}
			if h.up && h.boot != boot {
				boot = h.boot
				w.spawn(h, func() { o.runClient(h) })
			}
			if r := w.pick(w.hosts).replicaOf(o.group); r != nil && r.node != nil {
				o.poll(at, r.log)
				o.readPast(r.log, max(o.observer.revision-w.rand.Int64N(4), 1))
			}
			w.after(w.upTo(100*time.Millisecond), look)
		}
		look()
	}
}

func (o *orderedGroup) runClient(h *host) {
	w := o.w
	var lease int64
	var seen logValues
	kinds := []logOpKind{readOp, readOp, putOp, putOp, putOp, swapOp, plainOp, deleteOp, grantOp, grantOp, renewOp, renewOp, revokeOp, compactOp}
	for w.pace(); w.faulty; w.pace() {
		for range 3 {
			op := logOp{Kind: kinds[w.rand.IntN(len(kinds))], Key: w.rand.IntN(logKeys)}
			op.Last, op.Expect = op.Key+w.rand.IntN(logKeys-op.Key), seen[op.Key]
			if op.Kind == grantOp {
				lease = int64(len(o.requests) + 1)
			}
			if op.Kind != plainOp {
				op.Lease = lease
			}
			if op.Kind == revokeOp && lease == 0 {
				continue
			}
			r := o.newRequest(op)
			o.observer.released[lease] = o.observer.released[lease] || op.Kind == revokeOp
			if answered := o.send(h, r); !answered {
				break
			}
			seen = r.reply.Before
		}
	}
}

// send reports whether a reply came.
func (o *orderedGroup) send(h *host, r *logRequest) bool {
	client, ctx := h.client(), o.w.timeout(requestTimeout)
	raw, _ := json.Marshal(r.logOp)
	cmd := ordered.ProgramCommand(logProgram, ordered.Write, raw)
	switch r.Kind {
	case readOp:
		cmd.GetProgram().Mode = ordered.Lookup
	case plainOp:
		cmd = r.asTxn(o.name)
	default:
	}
	result, err := client.Do(ctx, client.RequestFor(&kithv1.TxnRequest{RequestId: r.id}), o.name, cmd)
	o.w.count(err)
	if err != nil {
		r.refused = !errors.Is(err, api.ErrUnknown)
		return false
	}
	r.reply, r.done = o.replyTo(r, result.Reply), o.w.now
	return true
}

func (r *logRequest) asTxn(group string) *objectpb.Command {
	txn := &kithv1.TxnRequest{Group: group}
	for i := range logKeys {
		txn.Steps = append(txn.Steps, getStep(objectKey{group, logKey(i)}))
	}
	for i := r.Key; i <= r.Last; i++ {
		txn.Steps = append(txn.Steps, &kithv1.Step{Group: group, Name: logKey(i), Action: &kithv1.Step_Put{Put: &kithv1.PutStep{Value: []byte(r.Value)}}})
	}
	return &objectpb.Command{Action: &objectpb.Command_Run{Run: txn}}
}

func (o *orderedGroup) replyTo(r *logRequest, raw *objectpb.Reply) *logReply {
	reply := &logReply{}
	switch {
	case raw.GetError() != "":
		o.w.failf("the request %+v fails: %s", r.logOp, raw.Error)
	case r.Kind == plainOp:
		for i := range logKeys {
			reply.Before[i] = string(raw.Results[i].Value)
		}
		reply.Revision = int64(raw.Results[logKeys].Version)
	default:
		_ = json.Unmarshal(raw.Results[0].Value, reply) // an empty one fits no history
	}
	return reply
}

// logState is the model of an ordered group.
type logState struct {
	revision int64
	values   logValues
	leases   [logKeys]int64
}

// checkHistory looks for a serial order that respects real time and gives every reply.
// Leases are the observer's to judge: here each end of one is a request at no known time.
func (o *orderedGroup) checkHistory() error {
	var ops []porcupine.Operation
	for revision, lease := range o.observer.revocations {
		ops = append(ops, porcupine.Operation{
			Input: &logRequest{logOp: logOp{Kind: revokeOp, Lease: lease}, reply: &logReply{Revision: revision}}, Return: math.MaxInt64,
		})
	}
	for _, r := range o.requests {
		switch {
		case r.Kind > deleteOp:
		case r.reply != nil:
			ops = append(ops, porcupine.Operation{Input: r, Call: r.began.UnixNano(), Return: r.done.UnixNano()})
		default:
			r.reply = o.lostReply(r)
			if r.reply != nil && r.refused {
				return fmt.Errorf("the request %+v was applied, but reported as certainly not", r.logOp)
			} else if r.reply != nil {
				ops = append(ops, porcupine.Operation{Input: r, Call: r.began.UnixNano(), Return: math.MaxInt64})
			}
		}
	}
	var last logState
	model := porcupine.Model{
		Init: func() any { return logState{revision: 1} },
		Step: func(before, r, _ any) (bool, any) {
			ok, after := before.(logState).step(r.(*logRequest))
			if ok && after.revision > last.revision {
				last = after
			}
			return ok, after
		},
	}
	if !porcupine.CheckOperations(model, ops) || last.revision != o.observer.revision {
		return fmt.Errorf("the history is not strictly serializable past revision %d of %d", last.revision, o.observer.revision)
	}
	return nil
}

// lostReply returns what a request that got no reply should have been told, or nil if it did nothing.
func (o *orderedGroup) lostReply(r *logRequest) *logReply {
	if receipt := o.latest("r" + r.id); r.id != "" && receipt != nil {
		return o.replyTo(r, decode(receipt.Value, &objectpb.Receipt{}).Reply)
	}
	l := o.observer
	if i := slices.IndexFunc(l.events, func(e *pb.Event) bool { return string(e.Value) == r.Value }); i >= 0 {
		return &logReply{l.at(l.events[i].Revision - 1), l.events[i].Revision, l.events[i].Lease}
	}
	return nil
}

func (s logState) step(r *logRequest) (ok bool, after logState) {
	after = s
	puts := r.Kind == putOp || r.Kind == plainOp || r.Kind == swapOp && s.values[r.Key] == r.Expect
	for i := range logKeys {
		switch inRange := r.Key <= i && i <= r.Last; {
		case puts && inRange:
			after.values[i], after.leases[i] = r.Value, r.reply.Lease
		case r.Kind == deleteOp && inRange, r.Kind == revokeOp && s.leases[i] == r.Lease:
			after.values[i], after.leases[i] = "", 0
		}
	}
	if after != s {
		after.revision++
	}
	if r.Kind == revokeOp {
		return after != s && after.revision == r.reply.Revision, after
	}
	return r.reply.Before == s.values && r.reply.Revision == after.revision, after
}
