package integration

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"path/filepath"
	"testing"
	"testing/iotest"

	"example.com/kith/api"
	"example.com/kith/api/client"
)

const largeFragments = 13

func largeValue(seed byte) []byte {
	value := make([]byte, (largeFragments-1)<<20+1+int(seed))
	_, _ = rand.NewChaCha8([32]byte{seed}).Read(value)
	return value
}

// wantFragments returns an error unless the peers hold so many files of fragments.
func wantFragments(want int, peers ...*node) error {
	count := 0
	for _, p := range peers {
		files, _ := filepath.Glob(filepath.Join(p.Dir, "fragments", "*", "[0-9a-f]*"))
		count += len(files)
	}
	if count != want {
		return fmt.Errorf("there are %d copies of fragments, want %d", count, want)
	}
	return nil
}

func (p *node) hasLarge(want []byte, args ...string) {
	p.t.Helper()
	if got := p.cli(append([]string{"get", "--timeout=50s"}, args...)...).ok(); got != string(want) {
		p.t.Fatalf("%s got %d other bytes in place of %d", p.Name, len(got), len(want))
	}
}

func TestLargeObjects(t *testing.T) {
	t.Parallel()
	n := startNetwork(t, 4)
	replicas := n.awaitReplicas(3)
	a, outsider := replicas[0], n.except(replicas...)[0]
	first, second := largeValue(1), largeValue(2)

	put := func(value []byte, flags ...string) result {
		return outsider.pipe(value, append([]string{"put", "big", "-", "--json", "--timeout=50s"}, flags...)...)
	}
	version := put(first, "--id=one", "--if-version=0").ok()
	eventually(t, func(context.Context) error { return wantFragments(3*largeFragments, n.peers...) })
	a.hasLarge(first, "big")
	if object := decode[client.Object](outsider.cli("get", "big", "--json")); !bytes.Equal(object.Value, first) {
		t.Fatalf("--json has %d other bytes", len(object.Value))
	}
	put(first, "--id=one", "--if-version=0").prints(version)
	put(second, "--id=one", "--if-version=0").fails(2, "different request")
	put(second, "--if-version=0").fails(4, "exists")
	a.cli("call", "big", "queue.len").fails(2, "peer get")
	if _, err := a.Client.Get(t.Context(), "big"); !errors.Is(err, api.ErrInvalid) {
		t.Fatalf("Get: %v", err)
	}
	if _, err := a.Client.Upload(t.Context(), "big", io.MultiReader(bytes.NewReader(second), iotest.ErrReader(io.ErrClosedPipe))); !errors.Is(err, io.ErrClosedPipe) {
		t.Fatalf("a failing reader: %v", err)
	}

	reader, err := outsider.Client.Download(t.Context(), "big", client.Patience(patience))
	if err != nil {
		t.Fatal(err)
	}
	defer reader.Close()
	put(second).ok()
	if got, err := io.ReadAll(reader); err != nil || !bytes.Equal(got, first) {
		t.Fatalf("a reader that was overtaken got %d bytes: %v", len(got), err)
	}
	eventually(t, func(context.Context) error { return wantFragments(3*largeFragments, n.peers...) })
	a.hasLarge(second, "big")
}

func TestLargeObjectsOutliveTheirHolders(t *testing.T) {
	t.Parallel()
	n := startZones(t, "aaaaaa")
	p, value := n.peers, largeValue(3)
	p[0].group("set", "main", "--members=p1")
	p[0].group("create", "g", "--members=p2,p3,p4", "--replace-after=1s")
	p[0].pipe(value, "put", "big", "-", "--group=g", "--timeout=50s").ok()

	p[0].group("set", "g", "--members=p1,p5,p6")
	p[1].Kill()
	p[2].Kill()
	p[4].Kill()
	p[0].hasLarge(value, "big", "--group=g")

	eventually(t, func(context.Context) error { return wantFragments(3*largeFragments, p[0], p[3], p[5]) })
	p[5].cli("leave", "--timeout=50s").ok()
	if err := wantFragments(2*largeFragments, p[0], p[3]); err != nil {
		t.Fatal(err)
	}
}
