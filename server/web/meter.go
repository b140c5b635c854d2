package web

import (
	"context"
	"slices"
	"sync/atomic"
	"time"

	"connectrpc.com/connect/v2"
	"github.com/prometheus/client_golang/prometheus"

	"example.com/kith/api"
	"example.com/kith/api/kith/v1/kithv1connect"
)

// outcomes is indexed by api.Code, and ends with success.
var outcomes = [...]string{"error", "invalid", "not_found", "condition_failed", "unavailable", "unknown", "denied", "ok"}

var durationBounds = [...]time.Duration{
	500 * time.Microsecond, time.Millisecond, 2500 * time.Microsecond, 5 * time.Millisecond, 10 * time.Millisecond, 25 * time.Millisecond,
	50 * time.Millisecond, 100 * time.Millisecond, 250 * time.Millisecond, time.Second, 5 * time.Second,
}

// Meter counts and times the control API's requests about objects, topics and
// locks. One costs two atomic adds; a scrape sums them into Prometheus's shapes.
type Meter struct {
	byProcedure map[string]*methodCounts // never changed
}

type methodCounts struct {
	method string
	counts [len(outcomes)][len(durationBounds) + 1]atomic.Uint64
	spent  atomic.Int64
}

// NewMeter returns a Meter that has counted nothing.
func NewMeter() *Meter {
	return &Meter{map[string]*methodCounts{
		kithv1connect.ObjectServicePutProcedure:        {method: "put"},
		kithv1connect.ObjectServiceGetProcedure:        {method: "get"},
		kithv1connect.ObjectServiceDeleteProcedure:     {method: "delete"},
		kithv1connect.ObjectServiceListProcedure:       {method: "list"},
		kithv1connect.ObjectServiceCallProcedure:       {method: "call"},
		kithv1connect.ObjectServiceTxnProcedure:        {method: "txn"},
		kithv1connect.TransferServiceUploadProcedure:   {method: "upload"},
		kithv1connect.TransferServiceDownloadProcedure: {method: "download"},
		kithv1connect.BatchServiceBatchProcedure:       {method: "batch"},
		kithv1connect.TopicServicePublishProcedure:     {method: "publish"},
		kithv1connect.LockServiceRenewProcedure:        {method: "renew"},
	}}
}

// Intercept is a connect.ServerInterceptor for handlers whose errors have the kinds of package api.
func (m *Meter) Intercept(next connect.ServerFunc) connect.ServerFunc {
	return func(ctx context.Context, spec connect.Spec, stream connect.ServerStream) error {
		t := m.byProcedure[spec.Procedure]
		if t == nil {
			return next(ctx, spec, stream)
		}
		began := time.Now()
		err := next(ctx, spec, stream)
		took := time.Since(began)
		bucket, _ := slices.BinarySearch(durationBounds[:], took)
		t.counts[outcomeOf(err)][bucket].Add(1)
		t.spent.Add(int64(took))
		return err
	}
}

func outcomeOf(err error) int {
	const success = len(outcomes) - 1
	if err == nil {
		return success
	}
	if code := int(api.Code(err)); code < success {
		return code
	}
	return 0
}

func (m *Meter) collect(out chan<- prometheus.Metric) {
	requests := prometheus.NewDesc("kith_requests_total", "Requests to this peer's control API that have ended.", []string{"method", "outcome"}, nil)
	durations := prometheus.NewDesc("kith_request_duration_seconds", "How long those requests took.", []string{"method"}, nil)
	for _, t := range m.byProcedure {
		var byBucket [len(durationBounds) + 1]uint64
		for outcome, name := range outcomes {
			var count uint64
			for bucket := range byBucket {
				n := t.counts[outcome][bucket].Load()
				count, byBucket[bucket] = count+n, byBucket[bucket]+n
			}
			out <- prometheus.MustNewConstMetric(requests, prometheus.CounterValue, float64(count), t.method, name)
		}
		upTo, count := map[float64]uint64{}, uint64(0)
		for bucket, n := range byBucket {
			count += n
			if bucket < len(durationBounds) {
				upTo[durationBounds[bucket].Seconds()] = count
			}
		}
		out <- prometheus.MustNewConstHistogram(durations, count, time.Duration(t.spent.Load()).Seconds(), upTo, t.method)
	}
}
