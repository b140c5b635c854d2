package conformance

import (
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"strings"
	"testing"
)

// In the bodies, YQ== is "a", Yg== is "b", Yw== is "c" and AA== is a zero byte.
var gatewayCalls = []struct{ path, body string }{
	{"kv/put", `{"key": "YQ==", "value": "Yg=="}`},
	{"kv/put", `{"key": "YQ==", "value": "Yw==", "prev_kv": true}`},
	{"kv/put", `{"key": "Yg", "value": "-_8=", "prevKv": true, "unknown": 1}`},
	{"kv/range", `{"key": "YQ=="}`},
	{"kv/range", `{"key": "Yw=="}`},
	{"kv/range", `{"key": "AA==", "range_end": "AA==", "limit": "1", "sort_order": "DESCEND", "sort_target": 3}`},
	{"kv/range", `{"key": "YQ==", "revision": 2, "keys_only": true}`},
	{"kv/range", `{"key": "YQ==", "revision": 99}`},
	{"kv/range", `{}`},
	{"kv/range", ``},
	{"kv/txn", `{"compare": [{"key": "YQ==", "target": "VALUE", "result": "EQUAL", "value": "Yw=="}],
		"success": [{"request_put": {"key": "Yw==", "value": "YQ=="}}, {"requestRange": {"key": "Yw=="}}]}`},
	{"kv/txn", `{"compare": [{"key": "YQ==", "target": "CREATE", "create_revision": "0"}], "failure": [{"request_delete_range": {"key": "Yw=="}}]}`},
	{"lease/grant", `{"TTL": 36000, "ID": 7}`},
	{"lease/grant", `{"TTL": 36000, "ID": 7}`},
	{"lease/grant", `{"TTL": "36000", "ID": "8"}`},
	{"kv/put", `{"key": "Yw==", "lease": "7"}`},
	{"kv/put", `{"key": "Yw==", "lease": "9"}`},
	{"lease/keepalive", `{"ID": 7}`},
	{"lease/keepalive", `{"ID": 7} {"ID": 9}`},
	{"lease/timetolive", `{"ID": 9}`},
	{"kv/lease/timetolive", `{"ID": 9}`},

	{"lock/lock", `{"name": "YQ==", "lease": 7}`},
	{"lock/unlock", `{"key": "YS83"}`},
	{"lock/lock", `{"name": "YQ==", "lease": 8}`},
	{"election/leader", `{"name": "Yg=="}`},
	{"election/campaign", `{"name": "Yg==", "lease": 7, "value": "YQ=="}`},
	{"election/leader", `{"name": "Yg=="}`},
	{"election/proclaim", `{"leader": {"name": "Yg==", "key": "Yi83", "rev": 11, "lease": 7}, "value": "Yw=="}`},
	{"election/proclaim", `{"leader": {"name": "Yg==", "key": "Yi83", "rev": 3, "lease": 7}, "value": "Yw=="}`},
	{"election/proclaim", `{}`},
	{"election/resign", `{"leader": {"name": "Yg==", "key": "Yi83", "rev": 11, "lease": 7}}`},

	{"lease/revoke", `{"ID": 7}`},
	{"kv/lease/revoke", `{"ID": 7}`},
	{"lease/leases", `{}`},
	{"kv/lease/leases", `{}`},
	{"kv/deleterange", `{"key": "AA==", "range_end": "AA==", "prev_kv": true}`},
	{"kv/compaction", `{"revision": 3}`},
	{"kv/range", `{"key": "YQ==", "revision": 2}`},
	{"maintenance/alarm", `{"action": "GET"}`},
	{"kv/nothing", `{}`},
}

func TestGateway(t *testing.T) {
	t.Parallel()
	etcd, subject := startReference(t), startSubject(t)
	same := func(what string, do func(*system) string) {
		t.Helper()
		if want, got := do(etcd), do(subject); want != got {
			t.Errorf("%s\netcd: %s\nkith: %s", what, want, got)
		}
	}
	for i, c := range gatewayCalls {
		same(c.path+" "+c.body, func(s *system) string { return s.post(t, i, c.path, c.body).read(-1) })
	}
	same("watch", func(s *system) string {
		watch := s.post(t, 3, "watch", `{"create_request": {"key": "YQ==", "prev_kv": true}}`)
		created := watch.read(1)
		s.post(t, 0, "kv/put", `{"key": "YQ==", "value": "Yg=="}`).read(-1)
		put := watch.read(1)
		s.post(t, 1, "kv/deleterange", `{"key": "YQ=="}`).read(-1)
		return created + put + watch.read(1)
	})
	same("compacted watch", func(s *system) string {
		return s.post(t, 2, "watch", `{"create_request": {"key": "YQ==", "start_revision": 1}}`).read(2)
	})
	same("observe", func(s *system) string {
		s.post(t, 0, "election/campaign", `{"name": "Yw==", "lease": 8, "value": "YQ=="}`).read(-1)
		return s.post(t, 3, "election/observe", `{"name": "Yw=="}`).read(1)
	})
	same("bad JSON", func(s *system) string { return s.post(t, 0, "kv/put", `{"key": 1`).Status })
	same("/health", func(s *system) string { return s.request(t, 3, http.MethodGet, "/health", "").read(-1) })

	// These name the cluster's members and versions, so only their form can agree.
	for path, field := range map[string]string{"cluster/member/list": `"clientURLs":["http://` + subject.endpoint(1), "maintenance/status": `"version":"3.`} {
		if got := subject.post(t, 1, path, "{}").read(-1); !strings.Contains(got, field) {
			t.Errorf("%s has no %s: %s", path, field, got)
		}
	}
	if got := subject.request(t, 0, http.MethodGet, "/version", "").read(-1); !strings.Contains(got, `"etcdcluster":"3.`) || !strings.Contains(got, `"etcdserver":"3.`) {
		t.Errorf("/version gave %s", got)
	}
}

// answer is a response of one or more JSON documents.
type answer struct {
	*http.Response
	t       *testing.T
	decoder *json.Decoder
}

func (s *system) post(t *testing.T, member int, path, body string) answer {
	return s.request(t, member, http.MethodPost, "/v3/"+path, body)
}

func (s *system) request(t *testing.T, member int, method, path, body string) answer {
	t.Helper()
	ctx := limited(t)
	_, err := s.catchUp(ctx, member)
	check(t, err)
	req, err := http.NewRequestWithContext(ctx, method, "http://"+s.endpoint(member)+path, strings.NewReader(body))
	check(t, err)
	res, err := http.DefaultClient.Do(req)
	check(t, err)
	t.Cleanup(func() { _ = res.Body.Close() })
	return answer{res, t, json.NewDecoder(res.Body)}
}

// read returns the status and the next documents in one spelling. With a count of -1 it reads all.
func (a answer) read(count int) string {
	a.t.Helper()
	text := a.Status
	for ; count != 0; count-- {
		var document any
		if err := a.decoder.Decode(&document); err == io.EOF {
			break
		} else if err != nil {
			return fmt.Sprintf("%s and then %v", text, err)
		}
		dropIdentities(document)
		// Kith repeats an error's message where etcd had it up to 3.5.
		if fields, _ := document.(map[string]any); fields["message"] != nil && fields["error"] == fields["message"] {
			delete(fields, "error")
		}
		spelled, err := json.Marshal(document)
		check(a.t, err)
		text += " " + string(spelled)
	}
	return text
}

func dropIdentities(document any) {
	switch d := document.(type) {
	case map[string]any:
		for _, key := range []string{"cluster_id", "member_id", "raft_term"} {
			delete(d, key)
		}
		for _, inner := range d {
			dropIdentities(inner)
		}
	case []any:
		for _, inner := range d {
			dropIdentities(inner)
		}
	}
}
