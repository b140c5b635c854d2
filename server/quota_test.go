package server_test

import (
	"context"
	"errors"
	"net/http/httptest"
	"strings"
	"sync"
	"testing"
	"time"

	"connectrpc.com/connect/v2"
	"connectrpc.com/connect/v2/connecthttp"

	"example.com/kith/api"
	"example.com/kith/api/client"
	"example.com/kith/api/kith/v1/kithv1connect"
	"example.com/kith/internal/access"
	"example.com/kith/server"
)

func callAs(t *testing.T, s *server.Server, name string) *client.Client {
	caller := access.NewCaller(access.Token, name, name, access.Grants{{Kind: access.Write, Group: api.MainGroup, Prefix: true}})
	h := httptest.NewServer(s.HandlerFor(caller))
	t.Cleanup(h.Close)
	return client.NewWithTransport(connecthttp.NewTransport(h.Client(), h.URL))
}

func TestACallerAtItsQuotaIsRefusedAndOthersAreNot(t *testing.T) {
	t.Parallel()
	for limit, load := range map[string]struct{ calls, bytes int }{"256 open calls": {access.MaxCalls, 1}, "64 MiB": {15, api.MaxValueBytes}} {
		entered, finish := make(chan struct{}), make(chan struct{})
		s := server.New(nil, func(s *connect.Server) {
			kithv1connect.RegisterObjectServiceHandler(s, objects{answer: func(ctx context.Context) error {
				if access.CallerOf(ctx).Name == "greedy" {
					select {
					case entered <- struct{}{}:
						<-finish
					case <-finish:
					}
				}
				return nil
			}})
		})
		s.Ready()
		greedy := callAs(t, s, "greedy")
		modest := callAs(t, s, "modest")
		ctx, cancel := context.WithTimeout(t.Context(), 2*time.Minute)
		defer cancel()
		value := make([]byte, load.bytes)
		var calls sync.WaitGroup
		for range load.calls {
			calls.Go(func() {
				if _, err := greedy.Put(ctx, "x", value); err != nil {
					t.Errorf("a call within the quota gave %v", err)
				}
			})
			<-entered
		}
		_, putErr := greedy.Put(ctx, "x", value)
		if _, err := modest.Put(ctx, "x", value); err != nil {
			t.Errorf("another caller got %v", err)
		}
		close(finish)
		calls.Wait()
		if !errors.Is(putErr, api.ErrUnavailable) || !strings.Contains(putErr.Error(), limit) {
			t.Errorf("past %s: %v", limit, putErr)
		}
		if _, err := greedy.Put(ctx, "x", value); err != nil {
			t.Errorf("when its calls had ended: %v", err)
		}
		s.Close()
	}
}
