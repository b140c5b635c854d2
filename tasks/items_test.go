package tasks

import (
	"slices"
	"strings"
	"testing"

	"example.com/kith/tasks/allot"
)

func TestOnlyTheGPUsThatThePeerWasGivenAreFound(t *testing.T) {
	t.Parallel()
	const table = "0, GPU-aa11\n1, GPU-bb22\r\nWARNING: infoROM is corrupted\n2, GPU-cc33\n"
	if got := parseGPUs(table, "", false); !slices.Equal(got, []string{"0", "1", "2"}) {
		t.Errorf("all are %q", got)
	}
	for visible, want := range map[string]string{"": "", "-1": "", "2, 0": "0,2", "GPU-bb": "1"} {
		if got := strings.Join(parseGPUs(table, visible, true), ","); got != want {
			t.Errorf("of %q it found %q", visible, got)
		}
	}
}

func TestARunSeesOnlyTheGPUsThatItHolds(t *testing.T) {
	t.Setenv(cudaOrder, "")
	all := withPorts(map[string][]string{"gpu": {"0", "1"}}, map[string]Command{"web": {Port: 80}})
	for want, env := range map[string][]string{
		"CUDA_DEVICE_ORDER=PCI_BUS_ID CUDA_VISIBLE_DEVICES=0,1 PEER_GPU=0,1": itemEnv(all, allot.Items{"gpu": {"0", "1"}}, []string{cudaDevices + "=7"}),
		"CUDA_VISIBLE_DEVICES= PEER_GPU=":                                    itemEnv(all, nil, nil),
		"PEER_GPU=":                                                          itemEnv(all, nil, []string{cudaDevices + "=7"}),
		"PEER_LAB_SEAT=a":                                                    itemEnv(nil, allot.Items{"lab-seat": {"a"}}, nil),
	} {
		if got := strings.Join(slices.Sorted(slices.Values(env)), " "); got != want {
			t.Errorf("got %s, want %s", got, want)
		}
	}
}
