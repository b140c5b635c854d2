//go:build unix

package kith

import (
	"bytes"
	"context"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"io"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"example.com/kith/api"
	"example.com/kith/api/client"
	"example.com/kith/replication"
	"example.com/kith/tasks/files"
)

func TestTaskFiles(t *testing.T) {
	t.Parallel()
	cfg := testConfig(t)
	cfg.Tasks = map[string]TaskConfig{"copy": {Command: []string{"/bin/sh", "-c", `cp "$PEER_INPUT"/* "$PEER_OUTPUT"`}}}
	g := startGranting(t, cfg)
	g.run("belong to their owner", checkOwnersOfFiles)
	g.run("are collected", checkCollectionOfInputs)
	g.run("are bounded", checkBoundsOfInputs)
}

func checkOwnersOfFiles(g granting) {
	c, dir := g.bearer("ci", "task:copy"), g.TempDir()
	path := filepath.Join(dir, "secret")
	g.must(nil, os.WriteFile(path, []byte("42"), 0o600))
	copyAs := func(c *client.Client) (spec client.TaskSpec, id string) {
		inputs, err := c.UploadInputs(g.ctx, "copy", path)
		g.must(nil, err)
		spec = client.TaskSpec{Name: "copy", Inputs: inputs, WantsResult: true}
		submitted, err := c.SubmitTask(g.ctx, spec)
		g.must(nil, err)
		for _, err := range c.WatchTasks(g.ctx, submitted.ID) {
			g.must(nil, err)
		}
		return spec, submitted.ID
	}
	spec, theirs := copyAs(g.admin)
	if got, err := c.SubmitTask(g.ctx, spec); !errors.Is(err, api.ErrCondition) {
		g.Errorf("the hash of a member's input gave %v, %v", got, err)
	}
	g.absent(nil, c.SaveResult(g.ctx, theirs, filepath.Join(dir, "out")))
	g.absent(c.RetryTasks(g.ctx, theirs, client.RetrySpec{}))
	g.denied(c.UploadInputs(g.ctx, "other", path))
	g.denied(nil, g.bearer("reader", "read:*").SaveResult(g.ctx, theirs, filepath.Join(dir, "out")))
	spec.Inputs[0].Name = "../secret"
	if got, err := g.admin.SubmitTask(g.ctx, spec); !errors.Is(err, api.ErrInvalid) {
		g.Errorf("an input named %q gave %v, %v", spec.Inputs[0].Name, got, err)
	}

	_, own := copyAs(c)
	g.must(nil, c.SaveResult(g.ctx, own, filepath.Join(dir, "out")))
	if got, err := os.ReadFile(filepath.Join(dir, "out", "secret")); string(got) != "42" {
		g.Errorf("its own result is %q, %v", got, err)
	}
}

func checkCollectionOfInputs(g granting) {
	inputs, sums := files.Inputs{Groups: g.node.replication}, map[string][]byte{}
	for _, name := range []string{"held", "named", "unused", "held meanwhile"} {
		data := bytes.Repeat([]byte(name), 50_000) // some are in fragments
		sum := sha256.Sum256(data)
		sums[name] = sum[:]
		g.must(nil, inputs.Upload(g.ctx, "", sum[:], int64(len(data)), bytes.NewReader(data)))
		if name != "held" { // a day has passed
			g.must(g.node.replication.Transact(g.ctx, replication.Update{Run: func(tx *replication.Tx) ([]byte, error) {
				tx.Delete(replication.Key{Space: "taskinput", Name: "h/" + string(files.IDOf("", sum[:]))})
				return nil, nil
			}}))
		}
	}
	g.must(nil, inputs.Collect(g.ctx, func(ctx context.Context) (map[files.ID]bool, error) {
		_, err := inputs.Hold(ctx, "", [][]byte{sums["held meanwhile"]})
		return map[files.ID]bool{files.IDOf("", sums["named"]): true}, err
	}))
	for name, sum := range sums {
		err := inputs.Read(g.ctx, files.IDOf("", sum), io.Discard)
		if name == "unused" {
			g.absent(name, err)
		} else {
			g.must(nil, err)
		}
		if missing, err := inputs.Check(g.ctx, "", [][]byte{sum}); err != nil || (len(missing) > 0) != (name == "unused") {
			g.Errorf("of the %s input, %x is missing: %v", name, missing, err)
		}
	}
}

func checkBoundsOfInputs(g granting) {
	inputs := files.Inputs{Groups: g.node.replication}
	for i := range 5 {
		sum, _ := hex.DecodeString(strings.Repeat(string(rune('0'+i)), 64))
		err := inputs.Upload(g.ctx, "token:greedy", sum, api.MaxTaskFileBytes, strings.NewReader("less"))
		if want := map[bool]string{false: "announced", true: "16 GiB"}[i == 4]; err == nil || !strings.Contains(err.Error(), want) {
			g.Errorf("upload %d gave %v, want %q", i, err, want)
		}
	}
}
