package web

import (
	"crypto/sha256"
	"crypto/subtle"
	"net"
	"net/http"
	"net/netip"
	"net/url"
	"os"
	"slices"
	"strings"
	"sync/atomic"

	"example.com/kith/api"
	"example.com/kith/internal/guesses"
)

// contentPolicy lets the page load only its own files, and never parse text as markup.
const contentPolicy = "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; " +
	"base-uri 'none'; form-action 'none'; frame-ancestors 'none'; require-trusted-types-for 'script'"

// Access says where the server listens, and whom it answers.
type Access struct {
	// Addr is HOST:PORT.
	Addr string
	// Password is asked of every visitor, unless it is empty.
	Password string
	// Hosts are further names under which visitors reach the server.
	Hosts []string
}

// Check refuses to serve beyond loopback without a password.
func (a Access) Check() error {
	if host, _, _ := net.SplitHostPort(a.Addr); a.Password == "" && !isLoopback(canonical(host)) {
		return api.Errorf(api.ErrInvalid, "other machines could open the dashboard on %s, so it needs a password; "+
			"set PEER_HTTP_PASSWORD or http_password, or listen on 127.0.0.1", a.Addr)
	}
	return nil
}

// canonical returns a host name or IP address in one spelling.
func canonical(host string) string {
	if ip, err := netip.ParseAddr(strings.Trim(host, "[]")); err == nil {
		return ip.Unmap().WithZone("").String()
	}
	return strings.TrimSuffix(strings.ToLower(host), ".")
}

// hostOf drops the port, which tunnels and containers change.
func hostOf(hostPort string) string { return canonical((&url.URL{Host: hostPort}).Hostname()) }

func isLoopback(host string) bool {
	ip, err := netip.ParseAddr(host)
	return host == "localhost" || err == nil && ip.IsLoopback()
}

// guard keeps out the pages of other sites, which a visitor's browser would let
// call this server, and those who lack the password.
type guard struct {
	// names may stand in Host; proxies, the configured ones, in Origin too.
	names, proxies []string
	password       *[sha256.Size]byte
}

func newGuard(a Access) *guard {
	g := &guard{}
	for _, host := range a.Hosts {
		g.proxies = append(g.proxies, canonical(host))
	}
	bound := hostOf(a.Addr)
	g.names = append(slices.Clone(g.proxies), bound)
	if name, err := os.Hostname(); err == nil && !isLoopback(bound) {
		g.names = append(g.names, canonical(name), canonical(name)+".local")
	}
	if a.Password != "" {
		g.password = new(sha256.Sum256([]byte(a.Password)))
	}
	return g
}

// ownHost is false for a site that has made its own name resolve to this machine.
func (g *guard) ownHost(r *http.Request) bool {
	host := hostOf(r.Host)
	local, _ := r.Context().Value(http.LocalAddrContextKey).(net.Addr)
	return host != "" && (isLoopback(host) || slices.Contains(g.names, host) || local != nil && host == hostOf(local.String()))
}

// ownOrigin is false for what another site's page sends, except a link to the front page.
func (g *guard) ownOrigin(r *http.Request) bool {
	if origin := r.Header.Get("Origin"); origin != "" {
		u, err := url.Parse(origin)
		if err != nil || !strings.EqualFold(u.Host, r.Host) && !slices.Contains(g.proxies, hostOf(u.Host)) {
			return false
		}
	}
	site := r.Header.Get("Sec-Fetch-Site")
	return site == "" || site == "none" || site == "same-origin" || r.URL.Path == "/" && r.Header.Get("Sec-Fetch-Dest") == "document"
}

func (g *guard) refuseForeign(next http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		header := w.Header()
		header.Set("Content-Security-Policy", contentPolicy)
		header.Set("X-Content-Type-Options", "nosniff")
		header.Set("Cross-Origin-Resource-Policy", "same-origin")
		header.Set("Referrer-Policy", "no-referrer")
		header.Set("Cache-Control", "no-store")
		switch {
		case !g.ownHost(r):
			http.Error(w, "This peer does not go by that host name. If it should, add it with --http-host.", http.StatusForbidden)
		case !g.ownOrigin(r):
			http.Error(w, "Pages of other sites may not call this peer.", http.StatusForbidden)
		default:
			next.ServeHTTP(w, r)
		}
	})
}

func (g *guard) askPassword(next http.Handler) http.Handler {
	if g.password == nil {
		return next
	}
	tries := guesses.New()
	var lastWrong atomic.Value // repeating it is no guess, so a stale scraper locks nobody out
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		_, given, isGuess := r.BasicAuth()
		sum := sha256.Sum256([]byte(given))
		right := subtle.ConstantTimeCompare(sum[:], g.password[:]) == 1
		if isGuess && lastWrong.Load() != any(sum) && !tries.Admit(r.RemoteAddr, right) {
			w.Header().Set("Retry-After", "1")
			http.Error(w, "There have been too many wrong passwords. Try again in a second.", http.StatusTooManyRequests)
			return
		}
		if !right {
			lastWrong.Store(sum)
			w.Header().Set("WWW-Authenticate", `Basic realm="Kith", charset="UTF-8"`)
			http.Error(w, "Give the peer's http_password, with any user name.", http.StatusUnauthorized)
			return
		}
		next.ServeHTTP(w, r)
	})
}
