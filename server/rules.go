package server

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"example.com/kith/api"
	kithv1 "example.com/kith/api/kith/v1"
	v1 "example.com/kith/api/kith/v1/kithv1connect"
	"example.com/kith/internal/access"
	"example.com/kith/internal/expr"
)

// The cost in a caller's quota of a request that other peers have to work on.
const (
	lookupCost = 10
	fleetCost  = 100  // it may reach every member
	backupCost = 1000 // it holds up the group's writes for a moment
)

// rules say what a guest or token needs for each method. It is refused any other.
// TestEveryMethodHasBeenReviewed fails when a method, or a field of a request, is new.
var rules = map[string]rule{
	v1.ObjectServiceGetProcedure:        on(allowGet),
	v1.ObjectServicePutProcedure:        on(allowPut),
	v1.ObjectServiceDeleteProcedure:     on(allowDelete),
	v1.ObjectServiceCallProcedure:       on(allowCall),
	v1.ObjectServiceTxnProcedure:        on(allowTxn),
	v1.ObjectServiceGetResultProcedure:  on(allowResult),
	v1.ObjectServiceListProcedure:       on(allowList),
	v1.ObjectServiceWatchProcedure:      on(allowWatch),
	v1.ObjectServiceHistoryProcedure:    on(func(p *permit, req *kithv1.HistoryRequest) error { return p.need(access.Read, req.Group, req.Name) }),
	v1.BatchServiceBatchProcedure:       on(allowBatch),
	v1.TransferServiceUploadProcedure:   on(allowUpload),
	v1.TransferServiceDownloadProcedure: on(func(p *permit, req *kithv1.DownloadRequest) error { return allowGet(p, req.Get) }),

	v1.GroupServiceBackupProcedure:    on(allowBackup),
	v1.GroupServiceBackupAllProcedure: allowBackupAll,

	v1.LockServiceAcquireProcedure:  on(func(p *permit, req *kithv1.AcquireRequest) error { return p.need(access.Lock, req.Group, req.Name) }),
	v1.LockServiceRenewProcedure:    on(func(p *permit, req *kithv1.RenewRequest) error { return allowFence(p, req.Fence) }),
	v1.LockServiceReleaseProcedure:  on(func(p *permit, req *kithv1.ReleaseRequest) error { return allowFence(p, req.Fence) }),
	v1.LockServiceShowLockProcedure: on(allowShowLock),

	v1.TopicServicePublishProcedure:   on(allowPublish),
	v1.TopicServiceSubscribeProcedure: on(allowSubscribe),

	v1.FleetServiceQueryProcedure: on(allowQuery),

	v1.ResourceServiceLocateProcedure:       on(allowLocate),
	v1.ResourceServiceFindProcedure:         on(allowFind),
	v1.ResourceServiceWatchHoldersProcedure: on(allowWatchHolders),
	v1.ResourceServiceDialServiceProcedure:  on(allowDial),

	v1.TaskServiceSubmitTasksProcedure:    on(allowSubmit),
	v1.TaskServiceListTasksProcedure:      allowOwnTasks,
	v1.TaskServiceWatchTasksProcedure:     allowOwnTasks,
	v1.TaskServiceReadTaskOutputProcedure: allowOwnTasks,
	v1.TaskServiceCancelTasksProcedure:    allowOwnTasks,

	v1.StandingTaskServiceSetStandingTaskProcedure:   on(allowSetStanding),
	v1.StandingTaskServiceListStandingTasksProcedure: allowOwnTasks,
	v1.StandingTaskServiceStopStandingTaskProcedure:  allowOwnTasks,
	v1.TaskServiceRetryTasksProcedure:                allowRetry,

	v1.TaskFileServiceCheckTaskInputsProcedure:    on(allowCheckInputs),
	v1.TaskFileServiceUploadTaskInputProcedure:    on(allowUploadInput),
	v1.TaskFileServiceDownloadTaskResultProcedure: allowOwnTasks,
}

// onlyReads are the methods with one response, perhaps a large one, that change nothing.
var onlyReads = map[string]bool{
	v1.ObjectServiceGetProcedure: true, v1.ObjectServiceHistoryProcedure: true, v1.ObjectServiceListProcedure: true, v1.ObjectServiceGetResultProcedure: true,
	v1.ResourceServiceLocateProcedure: true, v1.ResourceServiceFindProcedure: true, v1.TaskServiceListTasksProcedure: true,
	v1.StandingTaskServiceListStandingTasksProcedure: true,
}

func allowBackup(p *permit, req *kithv1.BackupRequest) error {
	if err := p.need(access.Backup, "", cmp.Or(req.Group, api.MainGroup)); err != nil {
		return err
	}
	return p.pace(backupCost)
}

func allowBackupAll(p *permit, _ any) error {
	err := p.require(func(now access.Grants) error { return now.CheckAll(access.Grants{{Kind: access.Backup, Prefix: true}}) })
	if err != nil {
		return err
	}
	return p.pace(backupCost)
}

// allowShowLock leaves out the names of members, and of other guests and tokens.
func allowShowLock(p *permit, req *kithv1.ShowLockRequest) error {
	p.amend = func(res any) {
		lock := res.(*kithv1.ShowLockResponse).GetLock()
		for _, claim := range append([]*kithv1.LockClaim{lock.GetHolder()}, lock.GetWaiters()...) {
			if claim == nil {
				continue
			}
			claim.Peer = &kithv1.PeerRef{Name: "a member"}
			if claim.Caller != "" && claim.Caller != p.caller.String() {
				claim.Caller = "another caller"
			}
		}
	}
	return p.need(access.Lock, req.Group, req.Name)
}

func allowFence(p *permit, fence *kithv1.Fence) error {
	return p.need(access.Lock, fence.GetGroup(), fence.GetLock())
}

func allowPublish(p *permit, req *kithv1.PublishRequest) error {
	return cmp.Or(p.need(access.Topic, req.Group, req.Topic), p.own(&req.RequestId))
}

func allowSubscribe(p *permit, req *kithv1.SubscribeRequest) error {
	if len(req.Topics) == 0 || len(req.Topics) > maxTopics {
		return api.Errorf(api.ErrInvalid, "a subscription takes 1 to 1,000 topics, not %d", len(req.Topics))
	}
	for _, topic := range req.Topics {
		if err := p.need(access.Topic, req.Group, topic); err != nil {
			return err
		}
	}
	p.amend = func(res any) { res.(*kithv1.SubscribeResponse).Path = nil }
	return nil
}

func allowQuery(p *permit, req *kithv1.QueryRequest) error {
	if err := p.need(access.Query, "", req.Name); err != nil {
		return err
	}
	return p.pace(fleetCost)
}

func allowLocate(p *permit, req *kithv1.LocateRequest) error {
	if req.Target != nil {
		return allowDial(p, &kithv1.DialServiceRequest{Target: req.Target})
	}
	if err := p.need(access.Service, "", req.Name); err != nil {
		return err
	}
	if req.Explain || req.Strategy != "" && req.Strategy != "auto" {
		return api.Errorf(api.ErrDenied, "permission denied: only a member may choose a lookup's strategy, or have it explained")
	}
	return p.pace(lookupCost)
}

func allowWatchHolders(p *permit, req *kithv1.WatchHoldersRequest) error {
	if err := p.need(access.Service, "", req.Name); err != nil {
		return err
	}
	return p.pace(fleetCost) // it goes on looking
}

// allowDial leaves the service's name to the dialer, which learns it only from the holder
// if the target is a port, or a name in any case.
func allowDial(p *permit, req *kithv1.DialServiceRequest) error {
	if req.Target == nil { // data; the handler wants a target in the first message, and in no other
		return nil
	}
	if err := p.needSome(access.Service, ""); err != nil {
		return err
	}
	return p.pace(lookupCost)
}

// allowFind puts a test of the name before the caller's expression. Filtering the
// matches would not do: hidden ones would use up the limit, and an expression
// could probe them by exceeding its cost.
func allowFind(p *permit, req *kithv1.FindRequest) error {
	var tests []string
	grants, _ := p.caller.Grants()
	granted := grants.Under(access.Service, "", "")
	err := p.require(func(now access.Grants) error {
		return cmp.Or(now.CheckSome(access.Service, ""), now.CheckAll(granted))
	})
	if err != nil {
		return err
	}
	// An expression that is whole by itself cannot break out of the parentheses.
	filter, err := expr.Compile(req.Expression)
	if err != nil {
		return err
	}
	for _, g := range granted {
		format := "name == %q"
		if g.Prefix {
			format = "name.startsWith(%q)"
		}
		tests = append(tests, fmt.Sprintf(format, g.Name))
	}
	guarded := "(" + strings.Join(tests, " || ") + ")"
	if filter != nil {
		guarded += " && (" + req.Expression + "\n)"
	}
	if len(guarded) > api.MaxExprBytes {
		return api.Errorf(api.ErrInvalid, "the expression and the names of the granted services are together past the limit of 4 KiB")
	}
	req.Expression = guarded
	p.amend = func(msg any) {
		res := msg.(*kithv1.FindResponse)
		res.Matches = slices.DeleteFunc(res.Matches, func(m *kithv1.ResourceMatch) bool {
			return !granted.Allows(access.Service, "", m.GetResource().GetName())
		})
		if len(res.Unheard) > 0 { // their names and number are for members
			res.Unheard = []string{"a member"}
		}
	}
	return p.pace(fleetCost)
}

func allowSubmit(p *permit, req *kithv1.SubmitTasksRequest) error {
	// Its worker would not know the caller's grants, and so could not confine what it invokes.
	if req.GetSpec().GetObject() != "" {
		return api.Errorf(api.ErrDenied, "permission denied: only a member may run an operation as a task; use `peer call`")
	}
	if err := cmp.Or(p.need(access.Task, "", req.GetSpec().GetName()), p.own(&req.RequestId)); err != nil {
		return err
	}
	return p.pace(lookupCost + len(req.Each))
}

// allowOwnTasks leaves it to package tasks, which has the records, to show the caller only its own.
func allowOwnTasks(p *permit, _ any) error {
	if err := p.needSome(access.Task, ""); err != nil {
		return err
	}
	return p.pace(lookupCost)
}
