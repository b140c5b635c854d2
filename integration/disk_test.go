package integration

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"example.com/kith/api/client"
)

// spoil changes a value wherever a peer's files hold it.
func (p *node) spoil(pattern, value string) {
	p.t.Helper()
	paths, _ := filepath.Glob(filepath.Join(p.Dir, "store", pattern))
	spoiled := 0
	for _, path := range paths {
		file, err := os.OpenFile(path, os.O_RDWR, 0)
		if err != nil {
			p.t.Fatal(err)
		}
		head := make([]byte, 1<<20) // logs are large and sparse
		size, _ := file.Read(head)
		if spoiled += bytes.Count(head, []byte(value)); bytes.Contains(head, []byte(value)) {
			_, err = file.WriteAt(bytes.ReplaceAll(head[:size], []byte(value), []byte(strings.ToUpper(value))), 0)
		}
		if err := errors.Join(err, file.Close()); err != nil {
			p.t.Fatal(err)
		}
	}
	if spoiled == 0 {
		p.t.Fatalf("no %s of %s holds %.20q", pattern, p.Name, value)
	}
}

func TestDamagedReplicaIsRebuilt(t *testing.T) {
	t.Parallel()
	n := startNetwork(t, 3)
	n.awaitReplicas(3)
	p := n.peers
	values := map[string]string{"short": "in a table", "long": strings.Repeat("in the value log", 100)}
	servesAll := func(through *node) {
		t.Helper()
		for name, value := range values {
			through.holds(name, value)
		}
	}
	// The group gets three members once as it grows, and once for each damaged
	// peer. It may have two in between.
	changedToThree := regexp.MustCompile(`changed a group's replicas" group=main members="\[p\d p\d p\d\]`)
	rebuilt := func(damaged *node) {
		t.Helper()
		eventually(t, func(ctx context.Context) error {
			changes := 0
			for _, peer := range p {
				changes += len(changedToThree.FindAllString(peer.Log(), -1))
			}
			group, err := damaged.Client.Group(ctx, "main")
			if _, statErr := os.Stat(filepath.Join(damaged.Dir, "store.damaged")); statErr != nil {
				return statErr
			}
			if !group.Available || len(group.Members) != 3 || changes < 2+slices.Index(p, damaged) ||
				slices.ContainsFunc(group.Members, func(m client.GroupMember) bool { return m.State != "alive" }) {
				return fmt.Errorf("after %d changes the group is %+v: %w", changes, group, err)
			}
			return nil
		})
	}
	for name, value := range values {
		p[1].cli("put", name, value).ok()
		p[0].cli("put", name, value).ok()
	}
	servesAll(p[0])
	servesAll(p[1])

	p[0].stop()
	p[0].spoil("*.sst", values["short"])
	p[0].start()
	servesAll(p[0])
	rebuilt(p[0])

	p[1].stop() // which moves the value from the redo log to the value log
	p[1].start()
	p[1].spoil("*.vlog", values["long"])
	servesAll(p[1])
	rebuilt(p[1])

	p[2].Kill()
	servesAll(p[0])
	p[1].cli("put", "k", "v", "--timeout=50s").ok()
}
