package web

import (
	"github.com/prometheus/client_golang/prometheus"

	"example.com/kith/consensus/commit"
	"example.com/kith/replication/replica"
)

// collectCommits sends the figures of this peer's replica of a group.
func collectCommits(out chan<- prometheus.Metric, group string, f replica.Figures) {
	describe := func(name, help string, labels ...string) *prometheus.Desc {
		return prometheus.NewDesc("kith_group_"+name, help, labels, prometheus.Labels{"group": group})
	}
	commits := describe("commits_total", "Transactions that this replica has coordinated and that committed.", "path")
	for path, count := range f.Commits {
		out <- prometheus.MustNewConstMetric(commits, prometheus.CounterValue, float64(count), commit.Path(path).String())
	}
	aborts := describe("aborts_total", "Transactions that this replica has coordinated and that aborted.", "cause")
	for cause, count := range f.Aborts {
		out <- prometheus.MustNewConstMetric(aborts, prometheus.CounterValue, float64(count), commit.Cause(cause).String())
	}
	recoveries := describe("recoveries_total", "Undecided transactions that this replica has begun to recover.")
	out <- prometheus.MustNewConstMetric(recoveries, prometheus.CounterValue, float64(f.Recoveries))
	if f.HasQuorum {
		rtt := describe("quorum_round_trip_seconds", "The round trip to the nearest write quorum, as last measured.")
		out <- prometheus.MustNewConstMetric(rtt, prometheus.GaugeValue, f.QuorumRTT.Seconds())
	}
	upTo, count := map[float64]uint64{}, uint64(0)
	for bucket, n := range f.Syncs {
		count += n
		if bucket < len(replica.SyncBounds) {
			upTo[replica.SyncBounds[bucket].Seconds()] = count
		}
	}
	out <- prometheus.MustNewConstHistogram(describe("sync_duration_seconds", "How long this replica's synced writes took."), count, f.SyncTime.Seconds(), upTo)
}
