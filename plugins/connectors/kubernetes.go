package connectors

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"math"
	"net/url"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"example.com/kith/plugins/local"
)

// A node's record can have tens of kilobytes, so they are fetched in pages.
const nodesPerPage, maxPages = 100, 100

// gpuResource matches the names under which device plugins offer a GPU, or a part of one
// that a pod gets as if it were whole. Those that count a GPU's memory, cores or monitoring do not match.
var gpuResource = regexp.MustCompile(`/v?gpu(\.shared)?$|^nvidia\.com/mig-|^gpu\.intel\.com/(i915|xe)$|^amd\.com/[sdtqc]px_nps\d+$`)

type nodeList struct {
	Kind     string
	Metadata struct{ Continue string }
	Items    []kubeNode
}

type kubeNode struct {
	Metadata struct {
		Name   string
		Labels map[string]string
	}
	Spec struct {
		Unschedulable bool
		Taints        []struct{ Key, Effect string }
	}
	Status struct {
		Allocatable map[string]string
		Conditions  []struct{ Type, Status string }
		NodeInfo    struct{ Architecture, OperatingSystem string }
	}
}

func (c *connector) kubernetes(ctx context.Context) (resources []local.Resource, err error) {
	query := url.Values{"limit": {strconv.Itoa(nodesPerPage)}}
	for range maxPages {
		list, err := c.nodePage(ctx, "/api/v1/nodes?"+query.Encode())
		if err != nil {
			return nil, err
		}
		for _, node := range list.Items {
			attrs, err := node.attrs()
			if err != nil {
				return nil, fmt.Errorf("the node %.64q: %w", node.Metadata.Name, err)
			}
			resources = append(resources, local.Resource{Name: node.Metadata.Name + "." + c.name, Attrs: attrs})
		}
		query.Set("continue", list.Metadata.Continue)
		if list.Metadata.Continue == "" {
			return resources, nil
		}
	}
	return nil, errors.New("the cluster has more than the limit of 10,000 nodes")
}

func (c *connector) nodePage(ctx context.Context, path string) (list nodeList, err error) {
	var answer []byte
	if c.URL != "" {
		answer, err = c.get(ctx, strings.TrimSuffix(c.URL, "/")+path, "application/json")
	} else {
		answer, err = c.execute(ctx, "kubectl", "get", "--raw", path)
	}
	if err == nil && (json.Unmarshal(answer, &list) != nil || list.Kind != "NodeList") {
		err = fmt.Errorf("the answer is not a list of Kubernetes nodes; it begins %.60q", answer)
	}
	return list, err
}

func (n kubeNode) attrs() (map[string]string, error) {
	state := "not-ready"
	for _, condition := range n.Status.Conditions {
		if condition.Type == "Ready" && condition.Status == "True" {
			state = "ready"
			if n.Spec.Unschedulable {
				state = "cordoned"
			}
		}
	}
	taints := n.repellingTaints()
	if state == "ready" && len(taints) > 0 {
		state = "tainted"
	}
	amounts := map[string]float64{"cpus": 0, "memory_mib": 0, "gpus": 0, "pods": 0}
	for name, text := range n.Status.Allocatable {
		amount, err := parseQuantity(text)
		switch {
		case err != nil:
			return nil, err
		case name == "cpu":
			amounts["cpus"] = amount
		case name == "memory":
			amounts["memory_mib"] = math.Floor(amount / (1 << 20))
		case name == "pods":
			amounts["pods"] = amount
		case gpuResource.MatchString(name):
			amounts["gpus"] += amount
		}
	}
	attrs := map[string]string{
		"kind": "kubernetes-node", "state": state, "ready": strconv.FormatBool(state == "ready"),
		"arch": n.Status.NodeInfo.Architecture, "os": n.Status.NodeInfo.OperatingSystem,
	}
	if len(taints) > 0 {
		attrs["taints"] = strings.Join(taints, ",")
	}
	for key, amount := range amounts {
		attrs[key] = decimal(amount)
	}
	for key, value := range n.Metadata.Labels {
		attrs["label."+key] = value
	}
	return attrs, nil
}

// statusTaints only repeat what the node's conditions and spec say.
var statusTaints = []string{"node.kubernetes.io/not-ready", "node.kubernetes.io/unreachable", "node.kubernetes.io/unschedulable"}

// repellingTaints lists those that keep an ordinary pod off the node. One that
// names a resource, such as nvidia.com/gpu, reserves the node for pods that want that.
func (n kubeNode) repellingTaints() (keys []string) {
	hasGPUs := slices.ContainsFunc(slices.Collect(maps.Keys(n.Status.Allocatable)), gpuResource.MatchString)
	for _, taint := range n.Spec.Taints {
		_, reserves := n.Status.Allocatable[taint.Key]
		reserves = reserves || hasGPUs && gpuResource.MatchString(taint.Key) // a node of MIG parts keeps the taint nvidia.com/gpu
		if taint.Effect != "PreferNoSchedule" && !reserves && !slices.Contains(statusTaints, taint.Key) {
			keys = append(keys, taint.Key)
		}
	}
	return keys
}

// parseQuantity reads a number with a decimal or binary suffix, or an exponent.
func parseQuantity(text string) (float64, error) {
	number, scale := text, 1.0
	if last := len(text) - 1; last > 1 && text[last] == 'i' && strings.Contains("KMGTPE", text[last-1:last]) {
		number, scale = text[:last-1], math.Pow(1024, float64(strings.Index(" KMGTPE", text[last-1:last])))
	} else if last > 0 && strings.Contains("numkMGTPE", text[last:]) {
		number = fmt.Sprint(text[:last], "e", 3*(strings.Index("num kMGTPE", text[last:])-3))
	}
	value, err := strconv.ParseFloat(number, 64)
	if err != nil {
		return 0, fmt.Errorf("%.40q is not a quantity", text)
	}
	return value * scale, nil
}

func decimal(value float64) string { return strconv.FormatFloat(value, 'f', -1, 64) }
