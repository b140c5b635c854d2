package sim

import (
	"encoding/xml"
	"math/rand/v2"
	"reflect"
	"slices"
	"strings"
	"testing"
	"time"
)

func mustDisseminate(t *testing.T, opts DisseminationOptions) []DisseminationResult {
	t.Helper()
	results, err := Dissemination(t.Context(), opts)
	if err != nil {
		t.Fatal(err)
	}
	return results
}

func TestProtocolsTradeCostForError(t *testing.T) {
	results := mustDisseminate(t, DisseminationOptions{Network: network(60, 50*time.Millisecond), Model: "monotonic", Duration: 20 * time.Second})
	flooding, p8, p5 := results[0], results[1], results[2]
	if !(flooding.Overhead > p8.Overhead && p8.Overhead > p5.Overhead) ||
		!(flooding.WeightedError < p8.WeightedError && p8.WeightedError < p5.WeightedError) {
		t.Errorf("flooding, 0.8 and 0.5 gave\n%+v\n%+v\n%+v", flooding, p8, p5)
	}
	if !slices.IsSorted(p5.ErrorByHops[:5]) {
		t.Errorf("the unbiased error by hops is %v", p5.ErrorByHops)
	}
	adaptive, matched := results[len(results)-2], results[len(results)-1]
	if !adaptive.isDefault() || !matched.Matched || matched.Overhead < adaptive.Overhead || matched.Overhead > 1.2*adaptive.Overhead ||
		adaptive.Overhead > 0.25 || adaptive.WeightedError >= matched.WeightedError {
		t.Errorf("the default and its match gave\n%+v\n%+v", adaptive, matched)
	}
	for _, plot := range DisseminationPlots(results) {
		var svg struct {
			Lines []struct{} `xml:"polyline"`
		}
		if err := xml.Unmarshal(plot.SVG(), &svg); err != nil || len(svg.Lines) != len(results) || strings.Contains(string(plot.SVG()), "NaN") {
			t.Errorf("%s has %d lines: %v", plot.Name, len(svg.Lines), err)
		}
	}
}

func TestOnlyChangeAwareCostDependsOnTheModel(t *testing.T) {
	costs := map[string][]float64{}
	for _, model := range Models() {
		opts := DisseminationOptions{Network: network(20, 0), Model: model, Duration: 20 * time.Second, Protocols: []string{"biased", "csp"}}
		for _, r := range mustDisseminate(t, opts) {
			costs[r.Protocol] = append(costs[r.Protocol], r.Overhead)
		}
	}
	spread := func(protocol string) float64 { return slices.Max(costs[protocol]) / slices.Min(costs[protocol]) }
	if spread("biased") > 1.02 || spread("csp") < 1.2 {
		t.Errorf("the costs by model are %v", costs)
	}
}

func TestSeedFixesDisseminationUnderLossAndChurn(t *testing.T) {
	net := Network{Peers: 20, Seed: 3, Topology: "waxman", RTT: time.Second / 10, Loss: 0.1, Churn: 30}
	opts := DisseminationOptions{Network: net, Model: "uniform", Duration: 20 * time.Second, Protocols: []string{"pdp", "adaptive"}}
	if !reflect.DeepEqual(mustDisseminate(t, opts), mustDisseminate(t, opts)) {
		t.Error("two runs differ")
	}
}

func TestTopologies(t *testing.T) {
	length := map[string]float64{}
	for _, name := range Topologies() {
		for _, peers := range []int{2, 3, 5, 150} {
			topo := newTopology(Network{Peers: peers, Topology: name, RTT: time.Second}, rand.New(rand.NewPCG(1, 1)))
			if slices.Contains(topo.hops(0), -1) {
				t.Errorf("%s with %d peers is not connected", name, peers)
			}
			var ends, sum float64
			var delay time.Duration
			for a, edges := range topo.edges {
				for _, b := range edges {
					ends, sum = ends+1, sum+topo.distance(a, b)
				}
				for b := range peers {
					delay += topo.delay(a, b) / time.Duration(peers*peers)
				}
			}
			length[name] = sum / ends
			if degree := ends / float64(peers); peers == 150 && (degree < 3 || degree > 5 || (2*delay-time.Second).Abs() > time.Second/20) {
				t.Errorf("%s has a mean degree of %v and a mean round trip of %v", name, degree, 2*delay)
			}
		}
	}
	if !(length["waxman"] < length["locality"] && length["locality"] < length["random"]) {
		t.Errorf("the mean lengths of edges are %v", length)
	}
}
