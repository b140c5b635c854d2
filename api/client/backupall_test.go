package client

import (
	"errors"
	"io"
	"net/http"
	"net/http/httptest"
	"testing"

	"connectrpc.com/connect/v2/connecthttp"

	"example.com/kith/api"
)

func TestABackupOfAllThatBringsNoGroupIsNoSuccess(t *testing.T) {
	for name, handler := range map[string]http.HandlerFunc{
		"the connection breaks": func(http.ResponseWriter, *http.Request) { panic(http.ErrAbortHandler) },
		"the stream is empty": func(w http.ResponseWriter, r *http.Request) {
			w.Header().Set("Content-Type", r.Header.Get("Content-Type"))
			_, _ = io.WriteString(w, "\x02\x00\x00\x00\x02{}")
		},
	} {
		server := httptest.NewServer(handler)
		c := NewWithTransport(connecthttp.NewTransport(server.Client(), server.URL))
		if saved, err := c.BackupAll(t.Context(), nil); !errors.Is(err, api.ErrUnavailable) {
			t.Errorf("%s: %v, %v", name, saved, err)
		}
		server.Close()
	}
}
