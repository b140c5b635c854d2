package web

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"testing"
	"testing/synctest"
	"time"
)

func TestGuessingThePasswordIsSlow(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		guarded := newGuard(Access{Password: "the right one"}).askPassword(http.HandlerFunc(func(http.ResponseWriter, *http.Request) {}))
		expect := func(password string, want int) {
			t.Helper()
			req, res := httptest.NewRequest(http.MethodGet, "/", nil), httptest.NewRecorder()
			req.SetBasicAuth("", password)
			guarded.ServeHTTP(res, req)
			if res.Code != want {
				t.Errorf("%q got %d, want %d", password, res.Code, want)
			}
		}
		for range 50 {
			expect("stale", http.StatusUnauthorized)
		}
		for i := range 9 {
			expect(fmt.Sprint(i), http.StatusUnauthorized)
		}
		expect("another", http.StatusTooManyRequests)
		expect("the right one", http.StatusTooManyRequests)
		time.Sleep(time.Second)
		expect("the right one", http.StatusOK)
	})
}
