package replica

import (
	"errors"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"example.com/kith/api"
	"example.com/kith/consensus/commit"
)

func TestOnlyAGroupThatGetsWorkDoneIsCalledOverloaded(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r, submitted, write, read := &Replica{Group: "g"}, moment{at: time.Now()}, &commit.Job{}, &commit.Job{ReadOnly: true}
		check := func(when string, job *commit.Job, cause, kind error, overloaded bool) {
			t.Helper()
			if err := r.explain(cause, job, submitted); !errors.Is(err, kind) || strings.Contains(err.Error(), "overloaded") != overloaded {
				t.Errorf("%s: got %v", when, err)
			}
		}
		time.Sleep(time.Second)
		note(&r.progress.written)
		time.Sleep(9 * time.Second)
		check("after writes have stopped", write, commit.ErrCancelled, ErrNoQuorum, false)
		note(&r.progress.read)
		check("a read among reads", read, commit.ErrCancelled, api.ErrUnavailable, true)
		check("a write among reads", write, commit.ErrCancelled, ErrNoQuorum, false)
		note(&r.progress.written)
		check("a write among writes", write, commit.ErrCancelled, api.ErrUnavailable, true)
		check("a write under way", write, commit.ErrUnknown, api.ErrUnknown, true)
		r.progress.timed(func(*commit.View) { time.Sleep(20 * time.Second) })(nil)
		check("a write behind a slow one", write, commit.ErrCancelled, api.ErrUnavailable, true)
	})
}
