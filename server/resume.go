package server

import (
	"maps"
	"slices"
	"sync/atomic"

	"google.golang.org/protobuf/proto"

	kithv1 "example.com/kith/api/kith/v1"
	v1 "example.com/kith/api/kith/v1/kithv1connect"
)

// harmless are the methods that a guest can make again at another member, whatever became of the first try.
var harmless = map[string]bool{
	v1.ObjectServiceGetProcedure: true, v1.ObjectServiceListProcedure: true, v1.ObjectServiceGetResultProcedure: true,
	v1.ObjectServiceWatchProcedure: true, v1.TransferServiceDownloadProcedure: true, v1.GroupServiceBackupProcedure: true,
	v1.ResourceServiceLocateProcedure: true, v1.ResourceServiceFindProcedure: true, v1.TopicServiceSubscribeProcedure: true,
	v1.TaskServiceListTasksProcedure: true, v1.TaskServiceWatchTasksProcedure: true, v1.TaskServiceReadTaskOutputProcedure: true,
	v1.TaskFileServiceCheckTaskInputsProcedure: true, v1.TaskFileServiceDownloadTaskResultProcedure: true,
	v1.ResourceServiceWatchHoldersProcedure: true, v1.LockServiceAcquireProcedure: true, v1.LockServiceRenewProcedure: true,
	v1.ObjectServiceHistoryProcedure: true, v1.LockServiceShowLockProcedure: true, v1.GroupServiceBackupAllProcedure: true,
	v1.StandingTaskServiceListStandingTasksProcedure: true,
}

// resumption is how far a guest's call has got, so that another member can carry it on.
type resumption struct {
	procedure string
	req       proto.Message
	stuck     atomic.Bool // it has passed on something that a new try would send again
	watch     watchProgress
}

func newResumption(procedure string, req proto.Message) *resumption {
	return &resumption{procedure: procedure, req: req}
}

func (r *resumption) changesNothing() bool { return harmless[r.procedure] }

// repeatable reports whether the request takes effect at most once, however often it is made.
func (r *resumption) repeatable() bool {
	switch req := r.req.(type) {
	case interface{ GetRequestId() string }:
		return r.changesNothing() || req.GetRequestId() != ""
	case *kithv1.ReleaseRequest, *kithv1.CancelTasksRequest:
		return true
	}
	return r.changesNothing()
}

// spent reports whether the call can no longer move.
func (r *resumption) spent() bool { return r.stuck.Load() }

// next returns the request for a new try.
func (r *resumption) next() proto.Message {
	r.watch.restart()
	return r.req
}

// note sees each response of a stream before it is passed on, and may change it.
func (r *resumption) note(res proto.Message) {
	switch res := res.(type) {
	case *kithv1.WatchResponse:
		r.noteChanges(r.req.(*kithv1.WatchRequest), res)
	case *kithv1.SubscribeResponse:
		// One that is cut off before it has begun knows no position.
		if req := r.req.(*kithv1.SubscribeRequest); !res.CutOff || res.Position > req.GetAfter() {
			req.Start = &kithv1.SubscribeRequest_After{After: res.Position}
		}
	case *kithv1.AcquireResponse:
		r.stuck.Store(res.Lease != nil)
	case *kithv1.WatchTasksResponse, *kithv1.WatchHoldersResponse: // each tells a whole state
	default:
		r.stuck.Store(true)
	}
}

// noteChanges has a watch of an ordered group go on from its revision, once it has one.
func (r *resumption) noteChanges(req *kithv1.WatchRequest, res *kithv1.WatchResponse) {
	if req.AfterRevision == nil {
		r.watch.reconcile(res)
	} else {
		r.watch.tellCurrentOnce(res)
	}
	if res.Revision > 0 {
		req.AfterRevision, r.watch.versions = new(res.Revision), nil
	}
	r.stuck.Store(res.More)
}

// watchProgress makes a watch that begins again look like one that went on.
type watchProgress struct {
	versions map[string]uint64 // of the objects that the caller has
	unlisted map[string]uint64 // those that this try has not listed yet
	current  bool              // the caller has been told so
}

func (w *watchProgress) restart() { w.unlisted = maps.Clone(w.versions) }

func (w *watchProgress) reconcile(res *kithv1.WatchResponse) {
	if w.versions == nil {
		w.versions = map[string]uint64{}
	}
	res.Events = slices.DeleteFunc(res.Events, func(e *kithv1.ObjectEvent) bool {
		had, again := w.unlisted[e.Name]
		delete(w.unlisted, e.Name)
		return again && !e.Deleted && had == e.Version
	})
	if res.Current {
		for _, name := range slices.Sorted(maps.Keys(w.unlisted)) {
			res.Events = append(res.Events, &kithv1.ObjectEvent{Name: name, Deleted: true})
		}
		w.unlisted = nil
	}
	w.tellCurrentOnce(res)
	for _, e := range res.Events {
		if w.versions[e.Name] = e.Version; e.Deleted {
			delete(w.versions, e.Name)
		}
	}
}

func (w *watchProgress) tellCurrentOnce(res *kithv1.WatchResponse) {
	res.Current, w.current = res.Current && !w.current, res.Current || w.current
}
