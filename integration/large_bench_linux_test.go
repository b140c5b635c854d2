package integration

import (
	"bytes"
	"crypto/sha256"
	"fmt"
	"io"
	"math/rand/v2"
	"os"
	"strings"
	"syscall"
	"testing"
	"time"

	"example.com/kith/api"
	"example.com/kith/internal/peerproc"
)

// peakResidentMiB returns the most memory that a peer has had resident.
func (p *node) peakResidentMiB() float64 {
	status, err := os.ReadFile(fmt.Sprintf("/proc/%d/status", p.PID()))
	_, figure, _ := strings.Cut(string(status), "VmHWM:")
	var kib float64
	if _, scanErr := fmt.Sscan(figure, &kib); scanErr != nil {
		p.t.Fatal(err, scanErr)
	}
	return kib / 1024
}

// transfer runs a command, and returns its time and its peak resident memory.
func (p *node) transfer(in io.Reader, out io.Writer, args ...string) (seconds, mib float64) {
	cmd := peerproc.Command(p.t.Context(), binary(p.t), append(args, "--data-dir", p.Dir, "--timeout=1m")...)
	var stderr bytes.Buffer
	cmd.Stdin, cmd.Stdout, cmd.Stderr = in, out, &stderr
	began := time.Now()
	if err := cmd.Run(); err != nil {
		p.t.Fatalf("%v: %v: %s", args, err, &stderr)
	}
	return time.Since(began).Seconds(), float64(cmd.ProcessState.SysUsage().(*syscall.Rusage).Maxrss) / 1024
}

// BenchmarkLargestObject puts 1 GiB through one of three replicas, and gets it
// through another.
func BenchmarkLargestObject(b *testing.B) {
	n := startNetwork(b, 3)
	n.awaitReplicas(3)
	for b.Loop() {
		sent, received := sha256.New(), sha256.New()
		value := io.TeeReader(io.LimitReader(rand.NewChaCha8([32]byte{}), api.MaxLargeValueBytes), sent)
		putSeconds, putMiB := n.peers[0].transfer(value, nil, "put", "big", "-")
		getSeconds, getMiB := n.peers[1].transfer(nil, received, "get", "big")
		if !bytes.Equal(sent.Sum(nil), received.Sum(nil)) {
			b.Fatal("get returned another value")
		}
		b.ReportMetric(putSeconds, "put-s")
		b.ReportMetric(getSeconds, "get-s")
		b.ReportMetric(max(putMiB, getMiB), "command-MiB")
	}
	for i, role := range []string{"writer", "reader", "third"} {
		b.ReportMetric(n.peers[i].peakResidentMiB(), role+"-MiB")
	}
}
