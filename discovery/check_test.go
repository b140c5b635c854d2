package discovery

import (
	"context"
	"encoding/pem"
	"errors"
	"fmt"
	"io"
	"log"
	"net"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"reflect"
	"strings"
	"testing"
	"time"

	"example.com/kith/api"
)

func TestVerdictsInARowChangeTheState(t *testing.T) {
	verdicts := map[rune]error{'+': nil, '-': errors.New("refused"), 't': fmt.Errorf("%w within 2s", errTimedOut)}
	for _, c := range []struct {
		check            Check
		verdicts, states string
	}{
		{Check{}, "+-+t+tt+t-", "+-++++-++-"},
		{Check{}, "t+", "-+"},
		{Check{Failures: 1}, "+t+", "+-+"},
		{Check{Failures: 3, Passes: 2}, "+--+-t-+-++", "++++++----+"},
	} {
		h, states := healthState{problem: errUnchecked}, ""
		for i, verdict := range c.verdicts {
			now := time.Unix(int64(i+1), 0)
			changed := h.record(c.check, verdicts[verdict], now)
			states += map[bool]string{true: "+", false: "-"}[h.problem == nil]
			if changed != (i == 0 || states[i] != states[i-1]) || changed != h.since.Equal(now) {
				t.Errorf("%+v: at %d, changed is %v since %v", c, i, changed, h.since)
			}
		}
		if states != c.states {
			t.Errorf("%+v: got %s", c, states)
		}
	}
}

func TestHTTPSCheck(t *testing.T) {
	t.Parallel()
	server := httptest.NewUnstartedServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.Header.Get("Authorization") != "Bearer s3cret" {
			w.WriteHeader(http.StatusUnauthorized)
		}
	}))
	server.Config.ErrorLog = log.New(io.Discard, "", 0)
	server.StartTLS()
	defer server.Close()
	save := func(text []byte) string {
		path := filepath.Join(t.TempDir(), "file")
		if err := os.WriteFile(path, text, 0o600); err != nil {
			t.Fatal(err)
		}
		return path
	}
	ca, url := save(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: server.Certificate().Raw})), server.URL+"/health?key=s3cret"
	secret := map[string]string{"authorization": "Bearer s3cret"}
	for _, c := range []struct {
		check   Check
		problem string
	}{
		{Check{CAFile: ca, Headers: secret}, ""},
		{Check{CAFile: ca, HeadersFile: save([]byte("X-A: b\r\n\nAuthorization: Bearer s3cret\r\n"))}, ""},
		{Check{CAFile: ca, Status: []int{204, 401}}, ""},
		{Check{CAFile: ca}, "GET /health gave status 401"},
		{Check{CAFile: ca, Headers: secret, Status: []int{204}}, "status 200"},
		{Check{Headers: secret}, "certificate"},
		{Check{CAFile: ca, Headers: map[string]string{"Host": "other.test"}}, "other.test"},
		{Check{CAFile: save([]byte("s3cret"))}, "no certificate"},
		{Check{CAFile: ca, HeadersFile: save([]byte("s3cret"))}, "line 1"},
	} {
		c.check.HTTP, c.check.Timeout = url, time.Minute
		spec := Spec{Name: "nas", Check: c.check}
		err := errors.Join(spec.Validate(), spec.runCheck(t.Context()))
		if text := fmt.Sprint(err); (err == nil) != (c.problem == "") || !strings.Contains(text, c.problem) || strings.Contains(text, "s3cret") {
			t.Errorf("%+v: %v", c, err)
		}
	}
}

func TestBadServices(t *testing.T) {
	for _, spec := range []Spec{
		{Port: 80, Address: "nas:80"}, {Address: "nas"}, {Address: ":80"}, {Address: "nas:0"}, {Address: "0.0.0.0:80"}, {Address: "http://nas:80"},
		{UDP: true}, {Allow: []string{"ada"}}, {Port: 80, Allow: []string{""}},
		{Check: Check{HTTP: "/health"}}, {Check: Check{HTTP: "ftp://s3cret@nas/"}}, {Check: Check{Failures: 2}},
		{Port: 80, Check: Check{HTTP: "/", CAFile: "ca.pem"}}, {Port: 80, Check: Check{HTTP: "/", Status: []int{42}}},
		{Port: 80, Check: Check{TCP: true, Status: []int{200}}}, {Port: 80, Check: Check{TCP: true, Passes: -1}},
		{Port: 80, Check: Check{HTTP: "/", Headers: map[string]string{"A": "s3cret\r\nB: c"}}},
	} {
		spec.Name = "n"
		if err := spec.Validate(); !errors.Is(err, api.ErrInvalid) || strings.Contains(err.Error(), "s3cret") {
			t.Errorf("%+v: %v", spec, err)
		}
	}
}

func TestAServiceIsSavedWhole(t *testing.T) {
	saved := savedResources(t.TempDir())
	want := Spec{Name: "nas", Attrs: map[string]string{"a": "b"}, Address: "nas.lan:53", UDP: true, Allow: []string{"token:ci"}, Check: Check{
		HTTP: "https://nas.lan/", Headers: map[string]string{"A": "b"}, HeadersFile: "/h", CAFile: "/ca", Status: []int{204},
		Interval: time.Second, Timeout: time.Minute, Failures: 3, Passes: 2,
	}}
	err := saved.put(want)
	got, _, failed := saved.load()
	if err := errors.Join(err, failed); err != nil || !reflect.DeepEqual(got, []Spec{want}) {
		t.Errorf("got %+v, %v", got, err)
	}
}

// A frozen server's system still accepts connections, and nothing answers on them.
func TestACheckThatTimesOutClosesItsConnection(t *testing.T) {
	t.Parallel()
	frozen, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	defer frozen.Close()
	for _, scheme := range []string{"http", "https"} {
		ctx, giveUp := context.WithCancel(t.Context())
		verdict := make(chan error, 1)
		go func() {
			verdict <- Spec{Check: Check{HTTP: scheme + "://" + frozen.Addr().String(), Timeout: time.Minute}}.runCheck(ctx)
		}()
		conn, err := frozen.Accept()
		if err != nil {
			t.Fatal(err)
		}
		_ = conn.SetDeadline(time.Now().Add(20 * time.Second))
		_, err = conn.Read(make([]byte, 1))
		giveUp()
		if verdict := <-verdict; err != nil || verdict == nil {
			t.Errorf("%s: the server read %v, and the verdict is %v", scheme, err, verdict)
		}
		if _, err := io.Copy(io.Discard, conn); errors.Is(err, os.ErrDeadlineExceeded) {
			t.Errorf("%s: the connection stays open", scheme)
		}
		_ = conn.Close()
	}
}

func TestAMoveDoesNotDropACheck(t *testing.T) {
	t.Parallel()
	peers := startPeers(t, 2)
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.URL.Path != "/well" {
			w.WriteHeader(http.StatusServiceUnavailable)
		}
	}))
	defer server.Close()
	add := func(p *testPeer, path string) {
		t.Helper()
		if _, err := p.Add(t.Context(), Spec{Name: "nas", Check: Check{HTTP: server.URL + path, Timeout: time.Minute}}); err != nil {
			t.Fatal(err)
		}
	}
	add(peers[0], "/ill")
	if _, err := peers[0].Move(t.Context(), "nas", "p1"); !errors.Is(err, api.ErrCondition) || !peers[0].holds("nas") {
		t.Fatalf("the failing resource has become %+v: %v", peers[1].Local(), err)
	}
	add(peers[1], "/well")
	await(t, "it passes on p1", func() bool { return peers[1].Local()[0].Problem == nil })
	if _, err := peers[0].Move(t.Context(), "nas", "p1"); err != nil || peers[0].holds("nas") {
		t.Errorf("with a check of its own on the new peer: %v", err)
	}
}
