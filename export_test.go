package kith

import (
	"errors"
	"fmt"
	"io"
	"strings"
	"testing"
	"time"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"

	"example.com/kith/api"
	"example.com/kith/api/client"
)

type ioFunc func([]byte) (int, error)

func (f ioFunc) Read(p []byte) (int, error)  { return f(p) }
func (f ioFunc) Write(p []byte) (int, error) { return f(p) }

func TestExportAndDeletePrefixInAnOrderedGroup(t *testing.T) {
	t.Parallel()
	u := startEtcdNode(t, testConfig(t))
	u.createGroup()
	c, group := u.node.Client(), client.InGroup(api.EtcdGroup)

	u.run("a compaction does not end an export", func(u etcdUser) {
		const objects = 2100
		var lines strings.Builder
		for i := range objects {
			fmt.Fprintf(&lines, `{"name":"many/%d","value":"%0100d"}`+"\n", i, i)
		}
		got(c.Import(u.ctx, strings.NewReader(lines.String()), group))(u)
		compacting := ioFunc(func(p []byte) (int, error) {
			_, err := u.Compact(u.ctx, &pb.CompactionRequest{Revision: u.put("other", "")})
			return len(p), err
		})
		u.equal("the count", got(c.Export(u.ctx, "many/", compacting, group))(u), objects)
	})

	u.run("keys that only etcd can name are not passed over in silence", func(u etcdUser) {
		for _, key := range []string{"odd/\x80", "odd/" + strings.Repeat("k", 2000), "odd/plain", "odd/real\uFFFD"} {
			u.put(key, "v")
		}
		var out strings.Builder
		exported, exportErr := c.Export(u.ctx, "odd/", &out, group)
		deleted, deleteErr := c.DeletePrefix(u.ctx, "odd/", group)
		u.equal("the counts", fmt.Sprint(exported, strings.Count(out.String(), "\n"), deleted), "2 2 2")
		for _, err := range []error{exportErr, deleteErr} {
			if !errors.Is(err, api.ErrInvalid) || !strings.Contains(err.Error(), "left out 2 keys") {
				u.Errorf("got %v", err)
			}
		}
	})
}

func TestASlowImportLengthensNoTimeToLive(t *testing.T) {
	t.Parallel()
	g := startGranting(t, testConfig(t))
	const pause = 2 * time.Second
	expires := time.Now().Add(time.Hour)
	line := fmt.Sprintf(`{"name":"a","value":"","expires":%q}`+"\n", expires.Format(time.RFC3339Nano))
	var resumed time.Time
	slowEnd := ioFunc(func([]byte) (int, error) {
		resumed = <-time.After(pause)
		return 0, io.EOF
	})
	g.must(g.admin.Import(g.ctx, io.MultiReader(strings.NewReader(line), slowEnd)))
	allowed := time.Since(resumed) + pause/2
	if late := got(g.admin.Get(g.ctx, "a"))(t).Expires.Sub(expires); late > allowed {
		t.Errorf("it expires %v late", late)
	}
}

func TestAnImportNamesTheLinesThatWereRefused(t *testing.T) {
	t.Parallel()
	g := startGranting(t, testConfig(t))
	var lines strings.Builder
	for _, name := range []string{"ci/1", "other", "ci/2", "secret", "ci/3"} {
		fmt.Fprintf(&lines, `{"name":%q,"value":""}`+"\n", name)
	}
	summary, err := g.bearer("ci", "write:ci/*").Import(g.ctx, strings.NewReader(lines.String()))
	g.denied(summary, err)
	if text := fmt.Sprint(err); !strings.HasPrefix(text, "line 2: ") || !strings.Contains(text, "up to 5 were applied (3 objects), except perhaps for these: 2 4.") {
		t.Errorf("got %v", err)
	}
}
