package tasks

import (
	"bytes"
	"context"
	"fmt"
	"maps"
	"os"
	"regexp"
	"slices"
	"strings"
	"time"

	"example.com/kith/internal/child"
	"example.com/kith/tasks/allot"
)

const (
	gpuKind     = "gpu"
	cudaDevices = "CUDA_VISIBLE_DEVICES"
	cudaOrder   = "CUDA_DEVICE_ORDER"
	// portKind begins the kind whose one item is a port. The space keeps it from the listed kinds.
	portKind = "port "
)

// ItemVariable returns the variable in which a run finds the items of a kind that it holds.
func ItemVariable(kind string) string {
	return "PEER_" + strings.ToUpper(strings.ReplaceAll(kind, "-", "_"))
}

func (c Command) needs() allot.Needs {
	needs := allot.Needs{}
	maps.Copy(needs, c.Needs)
	if c.Port != 0 {
		needs[fmt.Sprint(portKind, c.Port)] = 1
	}
	return needs
}

// withPorts adds the commands' ports to the listed items.
func withPorts(listed map[string][]string, commands map[string]Command) allot.Items {
	all := allot.Items{}
	maps.Copy(all, listed)
	for _, c := range commands {
		if c.Port != 0 {
			all[fmt.Sprint(portKind, c.Port)] = []string{""}
		}
	}
	return all
}

// itemEnv returns the variables of a run that holds some of a peer's items. One that holds
// no GPU sees none, unless its listing says which.
func itemEnv(all, held allot.Items, listed []string) (env []string) {
	lists := func(name string) bool {
		return slices.ContainsFunc(listed, func(entry string) bool { return strings.HasPrefix(entry, name+"=") })
	}
	kinds := allot.Items{}
	maps.Copy(kinds, all)
	maps.Copy(kinds, held)
	for kind := range kinds {
		if !strings.HasPrefix(kind, portKind) {
			env = append(env, ItemVariable(kind)+"="+strings.Join(held[kind], ","))
		}
	}
	gpus := held[gpuKind]
	if len(gpus) > 0 || len(all[gpuKind]) > 0 && !lists(cudaDevices) {
		env = append(env, cudaDevices+"="+strings.Join(gpus, ","))
	}
	if len(gpus) > 0 && !lists(cudaOrder) && os.Getenv(cudaOrder) == "" {
		env = append(env, cudaOrder+"=PCI_BUS_ID") // as nvidia-smi numbers them; CUDA's own order is by speed
	}
	return env
}

// WithGPUs adds this machine's NVIDIA GPUs to some items, if a command needs a GPU and
// the kind is not listed. A peer that has been given only some of them uses those.
func WithGPUs(ctx context.Context, listed map[string][]string, commands map[string]Command) (map[string][]string, error) {
	needed := slices.ContainsFunc(slices.Collect(maps.Values(commands)), func(c Command) bool { return c.Needs[gpuKind] > 0 })
	if _, given := listed[gpuKind]; given || !needed {
		return listed, nil
	}
	var out bytes.Buffer
	err := child.Run(ctx, child.Spec{
		Command: []string{"nvidia-smi", "--query-gpu=index,uuid", "--format=csv,noheader"},
		Stdout:  &out, Timeout: 30 * time.Second, MaxOutput: 1 << 20,
	})
	if err != nil {
		return listed, fmt.Errorf("nvidia-smi: %w", err)
	}
	visible, limited := os.LookupEnv(cudaDevices)
	all := map[string][]string{gpuKind: parseGPUs(out.String(), visible, limited)}
	maps.Copy(all, listed)
	return all, nil
}

var gpuLine = regexp.MustCompile(`(?m)^(\d+)(?:, *(\S+).*)?\r?$`)

// parseGPUs returns the indexes in nvidia-smi's table. If they are limited, visible
// has those to keep, by index or by the start of their UUIDs.
func parseGPUs(table, visible string, limited bool) (indexes []string) {
	for _, match := range gpuLine.FindAllStringSubmatch(table, -1) {
		index, uuid := match[1], match[2]
		shown := slices.ContainsFunc(strings.Split(visible, ","), func(name string) bool {
			name = strings.TrimSpace(name)
			return name == index || strings.HasPrefix(name, "GPU-") && strings.HasPrefix(uuid, name)
		})
		if (shown || !limited) && !slices.Contains(indexes, index) {
			indexes = append(indexes, index)
		}
	}
	return indexes
}
