package objects

import (
	"cmp"
	"errors"

	"example.com/kith/api"
	kithv1 "example.com/kith/api/kith/v1"
	"example.com/kith/consensus/commit"
	pb "example.com/kith/replication/objects/objectpb"
)

// PutTxn returns the transaction that a put stands for, or refuses it.
func PutTxn(req *kithv1.PutRequest) (*kithv1.TxnRequest, error) {
	step := &kithv1.Step{Name: req.Name, Action: &kithv1.Step_Put{Put: &kithv1.PutStep{Value: req.Value, Ttl: req.Ttl}}}
	return oneStep(req.Group, req.RequestId, step, req.IfVersion, req.Guard)
}

// DeleteTxn returns the transaction that a delete stands for, or refuses it.
func DeleteTxn(req *kithv1.DeleteRequest) (*kithv1.TxnRequest, error) {
	step := &kithv1.Step{Name: req.Name, Action: &kithv1.Step_Delete{Delete: &kithv1.DeleteStep{}}}
	return oneStep(req.Group, req.RequestId, step, req.IfVersion, req.Guard)
}

// CallTxn returns the transaction that a call stands for, or refuses it.
func CallTxn(req *kithv1.CallRequest) (*kithv1.TxnRequest, error) {
	step := &kithv1.Step{Name: req.Name, Action: &kithv1.Step_Call{Call: &kithv1.CallStep{Op: req.Op, Args: req.Args}}}
	return oneStep(req.Group, req.RequestId, step, nil, req.Guard)
}

func oneStep(group, requestID string, step *kithv1.Step, ifVersion *uint64, guard *kithv1.Fence) (*kithv1.TxnRequest, error) {
	txn := &kithv1.TxnRequest{Group: group, RequestId: requestID, Steps: []*kithv1.Step{step}}
	if ifVersion != nil {
		txn.Conditions = []*kithv1.Condition{{Name: step.Name, Test: &kithv1.Condition_Version{Version: *ifVersion}}}
	}
	if guard != nil {
		held := &kithv1.Condition{Name: guard.Lock, Group: cmp.Or(guard.Group, api.MainGroup), Test: &kithv1.Condition_Fence{Fence: guard.Token}}
		txn.Conditions = append(txn.Conditions, held)
	}
	return txn, CheckTxn(txn)
}

// Results returns the results of a transaction's steps, or why it has none.
func Results(reply *pb.Reply, err error) ([]*kithv1.StepResult, error) {
	if err := cmp.Or(err, ReplyError(reply)); err != nil {
		return nil, err
	}
	return reply.GetResults(), nil
}

// OnlyResult is Results for a transaction of one step.
func OnlyResult(reply *pb.Reply, err error) (*kithv1.StepResult, error) {
	results, err := Results(reply, err)
	if err != nil {
		return nil, err
	}
	if len(results) != 1 {
		return nil, errors.New("a replica answered with the wrong number of results")
	}
	return results[0], nil
}

// ListCommand returns the command that reads a page of the keys under a prefix.
func ListCommand(prefix, from string, limit uint32, values bool) *pb.Command {
	list := &pb.List{Start: []byte(max(prefix, from)), End: []byte(commit.PrefixEnd(prefix)), Limit: limit, Values: values}
	return &pb.Command{Action: &pb.Command_List{List: list}}
}

// NameOfKey strips the byte that says which namespace a key is in.
func NameOfKey(key []byte) string { return string(key[min(len(key), 1):]) }
