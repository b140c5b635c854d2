package server

import (
	"cmp"
	"slices"

	"example.com/kith/api"
	kithv1 "example.com/kith/api/kith/v1"
	"example.com/kith/internal/access"
	"example.com/kith/replication/objects"
)

func allowGet(p *permit, req *kithv1.GetRequest) error {
	return p.need(access.Read, req.GetGroup(), req.GetName())
}

func allowPut(p *permit, req *kithv1.PutRequest) error {
	return cmp.Or(p.need(access.Write, req.Group, req.Name), allowGuard(p, req.Guard), p.own(&req.RequestId))
}

func allowDelete(p *permit, req *kithv1.DeleteRequest) error {
	return cmp.Or(p.need(access.Write, req.Group, req.Name), allowGuard(p, req.Guard), p.own(&req.RequestId))
}

// allowCall covers the object that is named. Package objects checks those that the operation invokes.
func allowCall(p *permit, req *kithv1.CallRequest) error {
	if err := cmp.Or(p.need(objects.GrantFor(req.Op), req.Group, req.Name), allowGuard(p, req.Guard), p.own(&req.RequestId)); err != nil {
		return err
	}
	return p.pace(int(min(req.Threads, fleetCost)))
}

func allowGuard(p *permit, guard *kithv1.Fence) error {
	if guard == nil {
		return nil
	}
	return allowFence(p, guard)
}

func allowUpload(p *permit, req *kithv1.UploadRequest) error {
	if p.hasAccepted() { // only the first message names an object
		return nil
	}
	if req.Put == nil {
		return errNoPut
	}
	return allowPut(p, req.Put)
}

func allowTxn(p *permit, txn *kithv1.TxnRequest) error {
	if err := cmp.Or(objects.CheckTxn(txn), p.own(&txn.RequestId)); err != nil {
		return err
	}
	// Its group keeps the receipt, and must not be one whose name the caller only guesses.
	if txn.Group != api.MainGroup || len(txn.Conditions)+len(txn.Steps) == 0 {
		if err := needGroup(p, txn.Group); err != nil {
			return err
		}
	}
	for _, c := range txn.Conditions {
		kind := access.Read
		if _, isGuard := c.Test.(*kithv1.Condition_Fence); isGuard {
			kind = access.Lock
		}
		if err := p.need(kind, cmp.Or(c.Group, txn.Group), c.Name); err != nil {
			return err
		}
	}
	for _, step := range txn.Steps {
		kind := access.Write
		if step.GetGet() != nil {
			kind = access.Read
		} else if call := step.GetCall(); call != nil {
			kind = objects.GrantFor(call.Op)
		}
		if err := p.need(kind, cmp.Or(step.Group, txn.Group), step.Name); err != nil {
			return err
		}
	}
	return p.pace(len(txn.Conditions) + len(txn.Steps))
}

// needGroup requires any grant on a group's objects or locks.
func needGroup(p *permit, group string) error {
	if p.needSome(access.Lock, group) == nil {
		return nil
	}
	return p.needSome(access.Read, group)
}

// allowResult lets a caller see how its own requests ended. A transaction over
// other groups keeps its receipt in main unless it says otherwise.
func allowResult(p *permit, req *kithv1.GetResultRequest) error {
	if req.RequestId == "" {
		return api.Errorf(api.ErrInvalid, "the request id is empty")
	}
	if cmp.Or(req.Group, api.MainGroup) != api.MainGroup {
		return cmp.Or(needGroup(p, req.Group), p.own(&req.RequestId))
	}
	return cmp.Or(p.own(&req.RequestId), p.require(func(grants access.Grants) error {
		if slices.ContainsFunc(grants, func(g access.Grant) bool { return g.Kind == access.Read || g.Kind == access.Write }) {
			return nil
		}
		return grants.CheckSome(access.Read, api.MainGroup)
	}))
}

// allowList leaves it to grantedStore to list only what is granted.
func allowList(p *permit, req *kithv1.ListRequest) error {
	if err := p.needSome(access.Read, req.Group); err != nil {
		return err
	}
	return p.pace(lookupCost)
}

// allowWatch ends the watch when its share of the objects changes. One that went on
// with more would lack the objects that existed already.
func allowWatch(p *permit, req *kithv1.WatchRequest) error {
	grants, _ := p.caller.Grants()
	granted := grants.Under(access.Read, req.Group, req.Prefix)
	err := p.require(func(now access.Grants) error {
		if err := cmp.Or(now.CheckSome(access.Read, req.Group), now.CheckAll(granted)); err != nil {
			return err
		}
		if !slices.Equal(now.Under(access.Read, req.Group, req.Prefix), granted) {
			return api.Errorf(api.ErrUnavailable, "the watch has ended because more objects were granted; watch again")
		}
		return nil
	})
	if err != nil {
		return err
	}
	return p.pace(lookupCost * len(granted))
}

// allowBatch gives each item its own verdict. One that is refused reaches the
// handler empty, and its result is replaced.
func allowBatch(p *permit, req *kithv1.BatchRequest) error {
	if len(req.Items) > api.MaxTxnObjects {
		return errLongBatch(len(req.Items))
	}
	refused := map[int]error{}
	for i, item := range req.Items {
		if err := allowItem(p, item); err != nil {
			p.note(err)
			refused[i], req.Items[i] = err, &kithv1.BatchItem{}
		}
	}
	p.amend = func(res any) {
		for i, err := range refused {
			res.(*kithv1.BatchResponse).Results[i] = failedItem(err)
		}
	}
	return p.pace(len(req.Items))
}

func allowItem(p *permit, item *kithv1.BatchItem) error {
	switch request := item.GetRequest().(type) {
	case nil:
		return nil
	case *kithv1.BatchItem_Get:
		return allowGet(p, request.Get)
	case *kithv1.BatchItem_Put:
		return allowPut(p, request.Put)
	case *kithv1.BatchItem_Delete:
		return allowDelete(p, request.Delete)
	case *kithv1.BatchItem_Call:
		return allowCall(p, request.Call)
	}
	return api.Errorf(api.ErrDenied, "permission denied: only a member may put this request in a batch")
}
