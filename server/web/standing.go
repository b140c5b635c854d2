package web

import (
	"strings"

	"github.com/prometheus/client_golang/prometheus"

	"example.com/kith/tasks"
)

// collectStanding has a series for each schedule and kept task that this peer drives. The
// counts are stored with it, so they go on when another peer takes over.
func collectStanding(g gauges, driven []tasks.StandingFigures) {
	for _, f := range driven {
		name := strings.ToValidUTF8(f.GetSpec().GetName(), "?")
		count := func(metric, help string, value uint64) {
			g <- prometheus.MustNewConstMetric(prometheus.NewDesc("kith_"+metric, help, []string{"name"}, nil), prometheus.CounterValue, float64(value), name)
		}
		count("standing_tasks_started_total", "Tasks that a schedule or kept task has made.", f.GetStarted())
		count("standing_tasks_failed_total", "Those of them that ended with no success.", f.GetFailed())
		g.set("standing_tasks_running", "Those of them that run now.", float64(f.Running), "name", name)
		if f.GetSpec().GetSchedule() == nil {
			g.set("kept_copies", "How many copies of a kept task are to run.", float64(f.GetSpec().GetCopies()), "name", name)
			continue
		}
		g.set("schedule_failing_since_timestamp_seconds", "Since when a schedule's runs have failed, or 0 if the last did not.", float64(f.GetFailingSince().GetSeconds()), "name", name)
		count("schedule_ticks_skipped_total", "Ticks that did not start because an earlier one had not ended.", f.GetSkipped())
		count("schedule_ticks_missed_total", "Ticks that no peer could start in time.", f.GetMissed())
		g.set("schedule_next_tick_timestamp_seconds", "When a schedule ticks next.", float64(f.GetNextTick().GetSeconds()), "name", name)
	}
}
