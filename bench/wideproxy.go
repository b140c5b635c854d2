package main

import (
	"context"
	"fmt"
	"net/http"
	"net/url"
	"time"
)

const (
	// proxyAddress is at the first site, whose loopback is its own.
	proxyAddress = "127.0.0.1:1080"
	// proxyBulkBytes take about five seconds on the uplinks of proxyShape.
	proxyBulkBytes = 30 << 20
)

var proxyShape = behindUplink("50 Mbit/s, 50 ms", 50, 50, 100*time.Millisecond)

// proxy fetches from the second site through the proxy of the first, and directly.
func (l *lab) proxy(ctx context.Context) error {
	user := l.kith().peers[0]
	if err := user.Stop(ctx); err != nil {
		return err
	}
	if err := l.hosts[0].Do(func() error { return user.Launch("--proxy", proxyAddress) }); err != nil {
		return err
	}
	if err := user.AwaitReady(ctx); err != nil {
		return err
	}
	bulk := make([]byte, proxyBulkBytes)
	port, stop, err := l.offer(ctx, 1, "page", http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.URL.Path == "/bulk" {
			_, _ = w.Write(bulk)
		} else {
			_, _ = w.Write(value)
		}
	}))
	if err != nil {
		return err
	}
	defer stop()
	_, end, err := l.forwardTo(ctx, 0, "page") // it returns once the restarted peer finds the service
	if err != nil {
		return err
	}
	end()

	// get makes a new connection: through the proxy with a scheme, and directly without.
	get := func(ctx context.Context, scheme, path string) error {
		transport, host := &http.Transport{DialContext: l.hosts[0].DialContext, DisableKeepAlives: true}, fmt.Sprintf("%s:%d", l.hosts[1].IP, port)
		if scheme != "" {
			transport.Proxy, host = http.ProxyURL(&url.URL{Scheme: scheme, Host: proxyAddress}), "page.kith"
		}
		return fetch(ctx, transport, "http://"+host+path)
	}
	for _, way := range []struct {
		scheme, name string
		target       *target
	}{{"", "directly", nil}, {"http", "through the HTTP proxy", atMost(2.1)}, {"socks5", "through the SOCKS proxy", atMost(2.1)}} {
		err := l.medianRoundTrips(ctx, "a new connection and one request, "+way.name, way.target, func(ctx context.Context, _, _ int) error {
			return get(ctx, way.scheme, "/")
		})
		if err != nil {
			return err
		}
	}
	var took []time.Duration
	for _, scheme := range []string{"", "http"} {
		began := time.Now()
		if err := get(ctx, scheme, "/bulk"); err != nil {
			return err
		}
		took = append(took, time.Since(began))
	}
	l.record("a download of 30 MiB, directly", megabits, proxyBulkBytes*8/1e6/took[0].Seconds(), nil)
	l.record("a download of 30 MiB through the proxy", "of the direct rate", took[0].Seconds()/took[1].Seconds(), atLeast(0.9))
	return nil
}
