package web

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"sync"
	"time"

	"example.com/kith/api"
	"example.com/kith/internal/run"
)

// reuseFactor keeps a costly view to a fraction of the peer's time: an answer is
// reused for this many times as long as it took, up to maxReuse.
const reuseFactor, maxReuse = 4, 10 * time.Second

// A view is one JSON document of the dashboard.
type view func(context.Context, url.Values) (any, error)

// cached shares one answer among all visitors, for keep or longer. It asks under
// ctx, so that a visitor who leaves does not cancel what the others wait for.
func cached[T any](ctx context.Context, keep time.Duration, ask func(context.Context) (T, error)) func() (T, error) {
	var mu sync.Mutex
	var answer T
	var err error
	var expires time.Time
	return func() (T, error) {
		mu.Lock()
		defer mu.Unlock()
		if began := time.Now(); !began.Before(expires) {
			ctx, cancel := context.WithTimeout(ctx, askTimeout)
			defer cancel()
			answer, err = ask(ctx)
			reuse := keep
			if err == nil {
				reuse = max(keep, min(reuseFactor*time.Since(began), maxReuse))
			}
			expires = time.Now().Add(reuse)
		}
		return answer, err
	}
}

const (
	// promptness is how long a visitor waits for a fresh answer. A browser has only six
	// connections, so the views that wait for a quorum must not hold up the others.
	promptness = 400 * time.Millisecond
	// lastResort is the age up to which the answer before may stand in.
	lastResort = 12 * time.Second
)

var errPending = errors.New("there is no answer yet")

// prompt calls get in the background, one call at a time, and gives a visitor the answer
// before if that takes long.
func prompt[T any](workers *run.Group, get func() (T, error)) func() (T, error) {
	var mu sync.Mutex
	var answer T
	var err error
	var answered time.Time
	var asking chan struct{}
	return func() (none T, _ error) {
		mu.Lock()
		if asking == nil {
			asking = make(chan struct{})
			workers.Go(func() {
				fresh, failure := get()
				mu.Lock()
				defer mu.Unlock()
				close(asking)
				answer, err, answered, asking = fresh, failure, time.Now(), nil
			})
		}
		done := asking
		mu.Unlock()
		select {
		case <-done:
		case <-time.After(promptness):
		}
		mu.Lock()
		defer mu.Unlock()
		if time.Since(answered) > lastResort {
			return none, errPending
		}
		return answer, err
	}
}

// plainView is the view of something that takes no parameters.
func plainView[T any](get func() (T, error)) view {
	return func(context.Context, url.Values) (any, error) { return get() }
}

func (s *Server) serveData(show view) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		ctx, cancel := context.WithTimeout(r.Context(), askTimeout)
		defer cancel()
		var doc any
		err := s.cfg.Ready()
		if err == nil {
			doc, err = show(ctx, r.URL.Query())
		}
		switch {
		case errors.Is(err, errPending):
			w.WriteHeader(http.StatusAccepted)
		case errors.Is(err, api.ErrInvalid):
			http.Error(w, err.Error(), http.StatusBadRequest)
		case err != nil:
			http.Error(w, err.Error(), http.StatusServiceUnavailable)
		default:
			w.Header().Set("Content-Type", "application/json")
			_ = json.NewEncoder(w).Encode(doc) // it fails only if the visitor has gone
		}
	})
}

// serveCheck needs no password, so check's errors must name nothing of the network.
func serveCheck(check func() error) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		if err := check(); err != nil {
			http.Error(w, err.Error(), http.StatusServiceUnavailable)
			return
		}
		fmt.Fprintln(w, "ok")
	})
}

var errNoQuorum = errors.New("the main group cannot write")

func (s *Server) quorumCheck() func() error {
	ask := cached(s.ctx, time.Second, func(ctx context.Context) (none struct{}, err error) {
		err = s.cfg.Ready()
		if err == nil && s.cfg.Groups.Health(ctx, api.MainGroup).Margin < 0 {
			err = errNoQuorum
		}
		return none, err
	})
	return func() error {
		_, err := ask()
		return err
	}
}
