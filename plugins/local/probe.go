package local

import (
	"cmp"
	"context"
	"fmt"
	"strconv"
	"time"

	"example.com/kith/api"
	"example.com/kith/discovery"
)

// Probe looks at something from time to time.
type Probe interface {
	// Probe returns all that there is now. It must return when ctx ends.
	Probe(ctx context.Context) (Report, error)
}

// Report is what a probe found. It replaces the one before.
type Report struct {
	// Metrics become the attributes of a resource that has the probe's name.
	Metrics   map[string]float64
	Resources []Resource
}

// Resource is a name that the peer holds for as long as a probe reports it.
type Resource struct {
	Name  string
	Attrs map[string]string
	// Port, unless 0, is a TCP port on this machine's loopback interface that
	// every member may then reach.
	Port int
}

const (
	// A report stands until this many runs in a row have failed.
	maxFailures  = 3
	maxResources = 10_000
)

// AddProbe runs a probe now and after each interval, and publishes what it reports.
func (h *Host) AddProbe(name string, probe Probe, opts Options) (remove func(), err error) {
	return h.addProbe("probe", name, probe, opts)
}

// AddConnector is AddProbe for a probe of another system.
func (h *Host) AddConnector(name string, probe Probe, opts Options) (remove func(), err error) {
	return h.addProbe("connector", name, probe, opts)
}

func (h *Host) addProbe(kind, name string, probe Probe, opts Options) (remove func(), err error) {
	if probe == nil {
		return nil, api.Errorf(api.ErrInvalid, "the %s %q is nil", kind, name)
	}
	return h.add(kind, name, opts, func(p *plugin) error {
		p.runs.Go(func() { p.poll(name, probe, h.cfg.Publish) })
		return nil
	})
}

// publisher is Config.Publish.
type publisher func(source string, specs []discovery.Spec) error

func (p *plugin) poll(name string, probe Probe, to publisher) {
	withdraw := func() { _ = p.publish(to, nil) } // it fails only when the peer closes
	defer withdraw()
	for failures := 0; ; {
		err := p.run(p.ctx, func(ctx context.Context) error {
			report, err := probe.Probe(ctx)
			if err != nil {
				return err
			}
			return p.publish(to, report.specs(name))
		})
		failures++
		if err == nil {
			failures = 0
		} else if failures == maxFailures {
			withdraw()
		}
		select {
		case <-p.ctx.Done():
			return
		case <-time.After(cmp.Or(p.Interval, defaultInterval)):
		}
	}
}

func (p *plugin) publish(to publisher, specs []discovery.Spec) error {
	if len(specs) > maxResources {
		return fmt.Errorf("it reported %d resources; the limit is 10,000", len(specs))
	}
	if err := to(p.source, specs); err != nil {
		return err
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	p.status.Resources = uint32(len(specs))
	return nil
}

func (r Report) specs(name string) (specs []discovery.Spec) {
	if len(r.Metrics) > 0 {
		attrs := map[string]string{}
		for key, value := range r.Metrics {
			attrs[key] = strconv.FormatFloat(value, 'f', -1, 64)
		}
		specs = append(specs, discovery.Spec{Name: name, Attrs: attrs})
	}
	for _, resource := range r.Resources {
		specs = append(specs, discovery.Spec{Name: resource.Name, Attrs: resource.Attrs, Port: resource.Port})
	}
	return specs
}
