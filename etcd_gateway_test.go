package kith

import (
	"bufio"
	"cmp"
	"fmt"
	"io"
	"net/http"
	"strings"
)

// reply is a response whose body its taker closes.
type reply struct{ *http.Response }

// request takes headers as names and values in turn.
func (u etcdUser) request(c *http.Client, method, url string, body io.Reader, headers ...string) reply {
	u.Helper()
	req := got(http.NewRequestWithContext(u.ctx, method, url, body))(u)
	for i := 0; i < len(headers); i += 2 {
		req.Header.Set(headers[i], headers[i+1])
	}
	req.Host = cmp.Or(req.Header.Get("Host"), req.Host)
	return reply{got(c.Do(req))(u)} //nolint:bodyclose // see reply
}

// contains ignores spaces, which protojson scatters.
func (u etcdUser) contains(text, want string) {
	u.Helper()
	if !strings.Contains(strings.ReplaceAll(text, " ", ""), strings.ReplaceAll(want, " ", "")) {
		u.Errorf("got %.400s, want %s in it", text, want)
	}
}

func (u etcdUser) answers(res reply, code int, want string) {
	u.Helper()
	defer res.Body.Close()
	u.equal("the status of "+res.Request.URL.Path, res.StatusCode, code)
	u.contains(string(got(io.ReadAll(res.Body))(u)), want)
}

func checkEtcdGateway(u etcdUser) {
	c, base := &http.Client{Transport: &http.Transport{}}, "http://"+u.node.etcd.Addr()
	defer c.CloseIdleConnections()
	post := func(path, body string, headers ...string) reply {
		return u.request(c, http.MethodPost, base+path, strings.NewReader(body), headers...)
	}
	u.answers(u.request(c, http.MethodGet, base+"/version", nil), 200, `"etcdserver":"3.7`)
	u.answers(u.request(c, http.MethodGet, base+"/health", nil), 200, `{"health":"true","reason":""}`)
	u.answers(u.request(c, http.MethodGet, base+"/v3/kv/range", nil), 501, `Method Not Allowed`)

	watch := post("/v3/watch", `{"create_request": {"key": "Zm9v"}}`)
	defer watch.Body.Close()
	events := bufio.NewReader(watch.Body)
	u.contains(got(events.ReadString('\n'))(u), `"created":true}}`)
	u.answers(post("/v3/kv/put", `{"key": "Zm9v", "value": "YmFy", "unknown": 1}`), 200, `"raft_term":"1"`)
	u.contains(got(events.ReadString('\n'))(u), `"version":"1","value":"YmFy"`)
	u.answers(post("/v3beta/kv/range", `{"key": "Zm9v"}`), 200, `"count":"1"`)
	u.answers(post("/v3/kv/txn", `{"compare": [{"key": "Zm9v", "target": "VERSION", "version": 1}], "success": [{"requestDeleteRange": {"key": "Zm9v"}}]}`), 200, `"deleted":"1"`)
	u.answers(post("/v3/kv/put", ``), 400, `"code":3,"message":"etcdserver: key is not provided"`)
	u.answers(post("/v3/kv/put", `{"key": [`), 400, `"code":3`)
	u.answers(post("/v3/kv/put", `{"key": "`+strings.Repeat("A", 3<<20)+`"}`), 400, `request is too large`)
	u.answers(post("/v3/cluster/member/add", `{}`), 501, "peer invite")
	u.answers(post("/v3/lock/lock", fmt.Sprintf(`{"name": "Zm9v", "lease": "%d"}`, u.grant(600))), 200, `"key":"Zm9v`)
	u.answers(post("/v3/kv/put", `{"key": "Zm9v"}`, "Origin", "http://page.test"), 403, "web pages")
	u.answers(post("/v3/kv/put", `{"key": "Zm9v"}`, "Host", "page.test"), 403, "web pages")

	// Each request of a stream is answered before the next is sent.
	renewal := fmt.Sprintf(`{"ID": %d}`, u.grant(600))
	later, send := io.Pipe()
	defer send.Close()
	stream := u.request(c, http.MethodPost, base+"/v3/lease/keepalive", io.MultiReader(strings.NewReader(renewal), later))
	defer stream.Body.Close()
	renewals := bufio.NewReader(stream.Body)
	u.contains(got(renewals.ReadString('\n'))(u), `"TTL":"600"`)
	got(io.WriteString(send, renewal))(u)
	u.contains(got(renewals.ReadString('\n'))(u), `"TTL":"600"`)
	got(io.WriteString(send, "nonsense "))(u)
	u.contains(got(renewals.ReadString('\n'))(u), `{"error":{"code":3`)
}
