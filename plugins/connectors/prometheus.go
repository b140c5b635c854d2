package connectors

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"maps"
	"math"
	"slices"
	"strconv"

	"github.com/prometheus/common/expfmt"
	"github.com/prometheus/common/model"

	"example.com/kith/plugins/local"
)

// selector holds the labels that a series must have. Its name is one of them.
type selector model.Metric

func (s selector) matches(series model.Metric) bool {
	for label, value := range s {
		if series[label] != value && !sameBound(label, series[label], value) {
			return false
		}
	}
	return true
}

// sameBound compares the bounds of buckets and quantiles as numbers: exporters spell 1 as "1" or "1.0".
func sameBound(label model.LabelName, a, b model.LabelValue) bool {
	if label != model.BucketLabel && label != model.QuantileLabel {
		return false
	}
	x, errX := strconv.ParseFloat(string(a), 64)
	y, errY := strconv.ParseFloat(string(b), 64)
	return errX == nil && errY == nil && x == y
}

func parseSelectors(metrics map[string]string) (map[string]selector, error) {
	selectors := map[string]selector{}
	for _, attr := range slices.Sorted(maps.Keys(metrics)) {
		// With a value after it, a selector is a line of the text format.
		samples, err := parseSamples([]byte(metrics[attr] + " 0.5"))
		if err != nil || len(samples) != 1 {
			return nil, fmt.Errorf(`the metric %.100q is not of the form name or name{label="value"}`, metrics[attr])
		}
		selectors[attr] = selector(samples[0].Metric)
	}
	return selectors, nil
}

// parseSamples returns each series as the page has it. Comments are left out: given HELP
// and TYPE, the parser refuses repeats and rewrites histograms, as Prometheus does not.
func parseSamples(text []byte) (model.Vector, error) {
	var bare bytes.Buffer
	for line := range bytes.Lines(text) {
		if line = bytes.TrimSpace(line); !bytes.HasPrefix(line, []byte("#")) {
			bare.Write(line)
		}
		bare.WriteByte('\n')
	}
	parser := expfmt.NewTextParser(model.UTF8Validation)
	families, err := parser.TextToMetricFamilies(&bare)
	if err != nil {
		return nil, err
	}
	samples, err := expfmt.ExtractSamples(&expfmt.DecodeOptions{}, slices.Collect(maps.Values(families))...)
	return firstOfEachSeries(samples), err
}

// firstOfEachSeries keeps a series that a page repeats from being summed twice.
func firstOfEachSeries(samples model.Vector) (first model.Vector) {
	seen := map[model.Fingerprint]bool{}
	for _, sample := range samples {
		if series := sample.Metric.Fingerprint(); !seen[series] {
			seen[series], first = true, append(first, sample)
		}
	}
	return first
}

func (c *connector) prometheus(ctx context.Context) (resources []local.Resource, err error) {
	text, err := c.get(ctx, c.URL, "text/plain; version=0.0.4")
	if err != nil {
		return nil, err
	}
	samples, err := parseSamples(text)
	if err != nil {
		return nil, fmt.Errorf("the answer is not in Prometheus's text format; check the url's path: %.200s", err.Error())
	}
	sums := c.sum(samples)
	if len(sums) == 0 {
		return nil, errors.New("the endpoint has no series that matches the connector's metrics, with the label of by if that is set")
	}
	for _, name := range slices.Sorted(maps.Keys(sums)) {
		attrs := map[string]string{"kind": "prometheus"}
		for attr, sum := range sums[name] {
			attrs[attr] = decimal(sum)
		}
		if c.By == "" {
			name = c.name
		} else {
			attrs[c.By], name = name, name+"."+c.name
		}
		resources = append(resources, local.Resource{Name: name, Attrs: attrs})
	}
	return resources, nil
}

// sum returns each attribute's value, for each value of the label By.
func (c *connector) sum(samples model.Vector) map[string]map[string]float64 {
	sums := map[string]map[string]float64{}
	for _, sample := range samples {
		group, value := string(sample.Metric[model.LabelName(c.By)]), float64(sample.Value)
		if c.By != "" && group == "" || math.IsNaN(value) || math.IsInf(value, 0) {
			continue
		}
		for attr, s := range c.selectors {
			if s.matches(sample.Metric) {
				if sums[group] == nil {
					sums[group] = map[string]float64{}
				}
				sums[group][attr] += value
			}
		}
	}
	return sums
}
