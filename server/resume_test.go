package server

import (
	"testing"

	kithv1 "example.com/kith/api/kith/v1"
	v1 "example.com/kith/api/kith/v1/kithv1connect"
)

func TestAnOrderedWatchGoesOnAfterItsLastRevision(t *testing.T) {
	r := newResumption(v1.ObjectServiceWatchProcedure, &kithv1.WatchRequest{AfterRevision: new(int64(5))})
	r.next()
	r.note(&kithv1.WatchResponse{Current: true, Revision: 5})
	r.note(&kithv1.WatchResponse{Revision: 6, Events: []*kithv1.ObjectEvent{{Name: "x", Version: 6, Revision: 6}}})
	after := r.next().(*kithv1.WatchRequest).GetAfterRevision()
	res := &kithv1.WatchResponse{Current: true, Revision: after}
	if r.note(res); after != 6 || len(res.Events) > 0 {
		t.Errorf("the next member is asked for changes after %d, and the caller is told %v", after, res.Events)
	}
}

func TestAWatchDoesNotMoveInTheMiddleOfATransaction(t *testing.T) {
	r := newResumption(v1.ObjectServiceWatchProcedure, &kithv1.WatchRequest{})
	r.note(&kithv1.WatchResponse{Current: true, Revision: 5})
	if r.note(&kithv1.WatchResponse{More: true}); !r.spent() {
		t.Error("a new try would send the transaction's first part again")
	}
	if r.note(&kithv1.WatchResponse{Revision: 6}); r.spent() {
		t.Error("it cannot move after the last part")
	}
}
