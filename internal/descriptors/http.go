package descriptors

import (
	"context"
	"net"
	"net/http"
)

type refusalKey struct{}

// ConnContext is for the field of http.Server of that name.
func ConnContext(ctx context.Context, accepted net.Conn) context.Context {
	if !IsSurplus(accepted) {
		return ctx
	}
	return context.WithValue(ctx, refusalKey{}, accepted.(*conn).refusal)
}

// Refusal returns what to answer a request that came over a surplus connection, or
// else nil. The server must have ConnContext.
func Refusal(ctx context.Context) error {
	err, _ := ctx.Value(refusalKey{}).(error)
	return err
}

// CloseSurplus ends a surplus connection after its first request, so that its client
// comes back on another, which may be admitted.
func CloseSurplus(next http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if Refusal(r.Context()) != nil {
			w.Header().Set("Connection", "close")
		}
		next.ServeHTTP(w, r)
	})
}
