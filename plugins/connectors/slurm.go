package connectors

import (
	"context"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"example.com/kith/plugins/local"
)

// sinfoFormat gives a line for each node in each partition. The separator is one
// that survives ssh. The state comes last, because it may end with that too.
const sinfoFormat, sinfoFields = "%N@%P@%a@%l@%C@%m@%G@%f@%T", 9

// gpuCount matches a generic resource such as gpu:4 or gpu:a100:4(S:0-1).
const gpuCount = `(?:^|,)gpu(?::[^,(]*)?:(\d+)\b`

type slurmNode struct {
	state, features             string
	partitions                  []string
	cpus, idle, memoryMiB, gpus int
	ready                       bool
}

type slurmPartition struct {
	state, timeLimit string
	isDefault        bool
	nodes            []*slurmNode
}

func (c *connector) slurm(ctx context.Context) (resources []local.Resource, err error) {
	output, err := c.execute(ctx, "sinfo", "--Node", "--noheader", "--format="+sinfoFormat)
	if err != nil {
		return nil, err
	}
	nodes, partitions, err := parseSinfo(string(output))
	if err != nil {
		return nil, err
	}
	for _, name := range slices.Sorted(maps.Keys(nodes)) {
		node := nodes[name]
		attrs := capacity("slurm-node", node.state, node.ready, node)
		attrs["partitions"], attrs["features"] = strings.Join(node.partitions, ","), node.features
		resources = append(resources, local.Resource{Name: name + "." + c.name, Attrs: attrs})
	}
	for _, name := range slices.Sorted(maps.Keys(partitions)) {
		p := partitions[name]
		ready := p.state == "up" && slices.ContainsFunc(p.nodes, func(n *slurmNode) bool { return n.ready })
		attrs := capacity("slurm-partition", p.state, ready, p.nodes...)
		attrs["nodes"], attrs["default"], attrs["time_limit"] = strconv.Itoa(len(p.nodes)), strconv.FormatBool(p.isDefault), p.timeLimit
		resources = append(resources, local.Resource{Name: name + ".partition." + c.name, Attrs: attrs})
	}
	return resources, nil
}

// capacity sums up nodes. A CPU counts as idle only if a job could get it.
func capacity(kind, state string, ready bool, nodes ...*slurmNode) map[string]string {
	var sum slurmNode
	for _, n := range nodes {
		sum.cpus, sum.memoryMiB, sum.gpus = sum.cpus+n.cpus, sum.memoryMiB+n.memoryMiB, sum.gpus+n.gpus
		if ready && n.ready {
			sum.idle += n.idle
		}
	}
	return map[string]string{
		"kind": kind, "state": state, "ready": strconv.FormatBool(ready), "cpus": strconv.Itoa(sum.cpus),
		"cpus_idle": strconv.Itoa(sum.idle), "memory_mib": strconv.Itoa(sum.memoryMiB), "gpus": strconv.Itoa(sum.gpus),
	}
}

func parseSinfo(output string) (map[string]*slurmNode, map[string]*slurmPartition, error) {
	nodes, partitions, gpus := map[string]*slurmNode{}, map[string]*slurmPartition{}, regexp.MustCompile(gpuCount)
	for line := range strings.FieldsFuncSeq(output, func(r rune) bool { return r == '\n' || r == '\r' }) {
		// With --clusters, sinfo names the cluster first.
		line = strings.TrimSpace(line)
		if line == "" || strings.HasPrefix(line, "CLUSTER: ") {
			continue
		}
		fields, node, other := strings.SplitN(line, "@", sinfoFields), &slurmNode{}, 0
		if len(fields) != sinfoFields {
			return nil, nil, fmt.Errorf("sinfo printed %.100q, which is not in the format that it was asked for", line)
		}
		if _, err := fmt.Sscanf(fields[4]+" "+fields[5], "%d/%d/%d/%d %d", &other, &node.idle, &other, &node.cpus, &node.memoryMiB); err != nil {
			return nil, nil, fmt.Errorf("sinfo printed %.100q, whose CPUs or memory are not numbers", line)
		}
		for _, match := range gpus.FindAllStringSubmatch(fields[6], -1) {
			count, _ := strconv.Atoi(match[1]) // they are digits
			node.gpus += count
		}
		// Of the marks after a state, these say that the node sleeps or wakes, and still takes jobs.
		node.state, node.features = fields[8], strings.TrimPrefix(fields[7], "(null)")
		healthy := slices.Contains([]string{"idle", "mixed", "allocated", "completing", "planned"}, strings.TrimRight(node.state, "~#+-"))
		if nodes[fields[0]] == nil {
			nodes[fields[0]] = node
		}
		name, isDefault := strings.CutSuffix(fields[1], "*")
		if partitions[name] == nil {
			partitions[name] = &slurmPartition{state: fields[2], timeLimit: fields[3], isDefault: isDefault}
		}
		node = nodes[fields[0]]
		node.ready = node.ready || healthy && fields[2] == "up" // jobs reach a node only through a partition
		node.partitions, partitions[name].nodes = append(node.partitions, name), append(partitions[name].nodes, node)
	}
	return nodes, partitions, nil
}
