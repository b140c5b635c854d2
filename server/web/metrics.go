package web

import (
	"context"
	"log/slog"
	"net/http"
	"runtime"
	"strings"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/collectors"
	"github.com/prometheus/client_golang/prometheus/promhttp"

	"example.com/kith/api/client"
	"example.com/kith/overlay"
)

// metrics reads the peer's own state at each scrape, and never waits for another peer.
func (s *Server) metrics() http.Handler {
	registry := prometheus.NewRegistry()
	registry.MustRegister(collector{s}, collectors.NewGoCollector(), collectors.NewProcessCollector(collectors.ProcessCollectorOpts{}))
	return promhttp.HandlerFor(registry, promhttp.HandlerOpts{
		ErrorLog: slog.NewLogLogger(s.cfg.Logger.Handler(), slog.LevelWarn), ErrorHandling: promhttp.ContinueOnError,
		MaxRequestsInFlight: 8,
		DisableCompression:  true, // the compressor would take a megabyte, to save 20 KB
	})
}

type collector struct{ *Server }

// Describe declares nothing, so the registry takes what Collect sends.
func (collector) Describe(chan<- *prometheus.Desc) {}

func (c collector) Collect(out chan<- prometheus.Metric) {
	g, ready := gauges(out), c.cfg.Ready() == nil
	g.set("build_info", "Always 1.", 1, "version", overlay.Version(), "go_version", runtime.Version())
	g.set("ready", "1 if the peer is a working member of its network.", oneIf(ready))
	g.set("store_table_bytes", "The size of the store's tables, without its logs.", float64(c.cfg.Disk.TableBytes()))
	g.set("store_free_bytes", "The room that is left on the store's disk.", float64(c.cfg.Disk.FreeBytes()))
	c.collectTasks(g)
	if c.cfg.Standing != nil {
		collectStanding(g, c.cfg.Standing())
	}
	c.cfg.Meter.collect(out)
	refusals := prometheus.NewDesc("kith_refusals_total", "Requests of guests and tokens that this peer has refused.", []string{"reason"}, nil)
	for reason, count := range c.cfg.Refusals.Counts() {
		out <- prometheus.MustNewConstMetric(refusals, prometheus.CounterValue, float64(count), reason)
	}
	c.collectGroups(g)
	if ready {
		ctx, cancel := context.WithTimeout(c.ctx, askTimeout)
		defer cancel()
		c.collectMembers(ctx, g)
		c.collectResources(ctx, g)
	}
}

// collectTasks labels items by their kinds, of which the configuration lists at most 32.
func (c collector) collectTasks(g gauges) {
	usage := c.cfg.Tasks.Usage()
	g.set("tasks_running", "Tasks that this peer runs now.", float64(usage.Running))
	g.set("task_slots", "Tasks that this peer may run at once.", float64(usage.Slots))
	g.set("tasks_waiting", "Tasks for which this peer seeks a worker.", float64(c.cfg.Tasks.Waiting()))
	g.set("draining", "1 if this peer takes no new tasks.", oneIf(c.cfg.Tasks.Draining()))
	totals := c.cfg.Tasks.Totals()
	g.count("task_input_bytes_total", "Bytes of inputs that this peer has fetched for its runs.", totals.InputBytes)
	g.count("task_result_bytes_total", "Bytes of results that this peer has sent.", totals.ResultBytes)
	g.count("task_retries_total", "Runs on this peer that failed, and left their task to be tried again.", totals.Retries)
	for kind, total := range usage.Items {
		g.set("task_items", "Items that this peer has for tasks, such as GPUs.", float64(total), "kind", kind)
		g.set("task_items_held", "Those of them that runs hold.", float64(usage.Held[kind]), "kind", kind)
	}
}

// collectGroups has a label that users choose. A peer holds at most 256 groups.
func (c collector) collectGroups(g gauges) {
	for _, h := range c.cfg.Groups.HeldHealth() {
		label := []string{"group", strings.ToValidUTF8(h.GetName(), "?")}
		g.set("group_replicas", "Replicas of a group that this peer holds.", float64(len(h.GetMembers())), label...)
		g.set("group_replicas_up", "Those of them that are alive and have their data.", float64(h.Up), label...)
		g.set("group_writable", "1 if this peer's replica can reach a write quorum.", oneIf(h.Margin >= 0), label...)
		g.set("group_failures_tolerated", "How many more replicas may fail before writes stop.", float64(max(h.Margin, 0)), label...)
		collectCommits(g, label[1], h.Figures)
	}
}

func (c collector) collectMembers(ctx context.Context, g gauges) {
	members, err := c.cfg.Client.Members(ctx)
	if err != nil {
		return // the peer is stopping
	}
	states, paths := map[client.State]float64{}, map[client.Path]float64{}
	for _, m := range members {
		states[m.State]++
		paths[m.Path]++
		if m.Local {
			g.set("availability_ratio", "How much of this peer's capacity is free.", m.ARP.Availability)
			g.set("reliability_ratio", "How steadily this peer has answered.", m.ARP.Reliability)
			g.set("performance_ratio", "How powerful this peer is.", m.ARP.Performance)
		}
	}
	for _, state := range []client.State{client.Alive, client.Transit, client.Dead, client.Left} {
		g.set("members", "Members that this peer knows of, itself included.", states[state], "state", string(state))
	}
	for _, path := range []client.Path{client.PathLAN, client.PathDirect, client.PathRelayed} {
		g.set("links", "Members that this peer is connected to.", paths[path], "path", string(path))
	}
}

func (c collector) collectResources(ctx context.Context, g gauges) {
	held, err := c.cfg.Client.Resources(ctx)
	if err != nil {
		return
	}
	var failing float64
	for _, r := range held {
		failing += oneIf(!r.Healthy)
	}
	g.set("resources", "Resources that this peer holds.", float64(len(held)))
	g.set("resources_failing", "Those of them whose check fails.", failing)
}

type gauges chan<- prometheus.Metric

// set sends one gauge. labels are pairs of a name and a value.
func (g gauges) count(name, help string, total uint64) {
	g <- prometheus.MustNewConstMetric(prometheus.NewDesc("kith_"+name, help, nil, nil), prometheus.CounterValue, float64(total))
}

func (g gauges) set(name, help string, value float64, labels ...string) {
	fixed := prometheus.Labels{}
	for i := 0; i < len(labels); i += 2 {
		fixed[labels[i]] = labels[i+1]
	}
	g <- prometheus.MustNewConstMetric(prometheus.NewDesc("kith_"+name, help, nil, fixed), prometheus.GaugeValue, value)
}

func oneIf(condition bool) float64 {
	if condition {
		return 1
	}
	return 0
}
