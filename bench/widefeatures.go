package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"iter"
	"net"
	"net/http"
	"slices"
	"time"

	"example.com/kith/api/client"
	"example.com/kith/internal/peerproc"
)

// medianRoundTrips is median, counted in round trips.
func (l *lab) medianRoundTrips(ctx context.Context, work string, t *target, do request) error {
	measured, err := l.drive(ctx, 1, do)
	if err != nil {
		return fmt.Errorf("%s: %w", work, err)
	}
	l.record(work, roundTrips, l.inRoundTrips(measured.millis(0.5)), t)
	return nil
}

// lock takes one lock at each site in turn, since a site may have a special part in it.
func (l *lab) lock(ctx context.Context) error {
	for site, p := range l.kith().peers {
		err := l.medianRoundTrips(ctx, fmt.Sprint("a free lock, taken and released at site ", site+1), atMost(2.5), func(ctx context.Context, _, _ int) error {
			lease, err := p.Client.Lock(ctx, "lock")
			if err != nil {
				return err
			}
			return lease.Release(ctx)
		})
		if err != nil {
			return err
		}
	}
	return nil
}

func (l *lab) publish(ctx context.Context) error {
	const topic = "news"
	peers := l.kith().peers
	name, err := topicRoot(ctx, peers[0].Client, topic)
	if err != nil {
		return err
	}
	root := slices.IndexFunc(peers, func(p *peerproc.Peer) bool { return p.Name == name })
	at := func(site int) request {
		return func(ctx context.Context, _, _ int) error {
			_, err := peers[site].Client.Publish(ctx, topic, value)
			return err
		}
	}
	if err := l.medianRoundTrips(ctx, "a publication at the root", atMost(1.2), at(root)); err != nil {
		return err
	}
	return l.medianRoundTrips(ctx, "a publication elsewhere", atMost(2.2), at((root+1)%len(peers)))
}

func topicRoot(ctx context.Context, c *client.Client, topic string) (name string, err error) {
	for delivery, err := range c.Subscribe(ctx, []string{topic}) {
		if err != nil {
			return "", err
		}
		if len(delivery.Path) > 0 {
			return delivery.Path[0], nil
		}
	}
	return "", errors.New("the subscription ended before it had a path")
}

// forward fetches a small page from the second site, on a new connection each time.
func (l *lab) forward(ctx context.Context) error {
	port, stop, err := l.offer(ctx, 1, "page", http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { _, _ = w.Write(value) }))
	if err != nil {
		return err
	}
	defer stop()
	forwarded, end, err := l.forwardTo(ctx, 0, "page")
	if err != nil {
		return err
	}
	defer end()
	fetches := func(address string) request {
		return func(ctx context.Context, _, _ int) error {
			return fetch(ctx, &http.Transport{DialContext: l.hosts[0].DialContext, DisableKeepAlives: true}, "http://"+address)
		}
	}
	// Two round trips and no time at all cannot be had, even directly.
	if err := l.medianRoundTrips(ctx, "a new forwarded connection and one request", atMost(2.1), fetches(forwarded)); err != nil {
		return err
	}
	return l.medianRoundTrips(ctx, "a new direct connection and one request", nil, fetches(fmt.Sprintf("%s:%d", l.hosts[1].IP, port)))
}

// offer runs a web server at a site, on all its addresses, and publishes it as a service.
func (l *lab) offer(ctx context.Context, site int, name string, handler http.Handler) (port int, stop func(), err error) {
	listener, err := l.hosts[site].Listen("tcp4", ":0")
	if err != nil {
		return 0, nil, err
	}
	server := &http.Server{Handler: handler, ReadHeaderTimeout: time.Minute}
	go func() { _ = server.Serve(listener) }() // it fails once it is closed
	stop, port = func() { _ = server.Close() }, listener.Addr().(*net.TCPAddr).Port
	if _, err := l.kith().peers[site].Client.AddService(ctx, client.Service{Name: name, Port: port}); err != nil {
		stop()
		return 0, nil, err
	}
	return port, stop, nil
}

// forwardTo returns an address at a site that leads to a service, until stop is called.
func (l *lab) forwardTo(ctx context.Context, site int, name string) (address string, stop func(), err error) {
	next, stop := iter.Pull2(l.kith().peers[site].Client.Forward(ctx, client.Forwarding{Name: name, Listen: "127.0.0.1:0", Wait: true}))
	for {
		event, err, more := next()
		if err != nil || !more {
			stop()
			return "", nil, errors.Join(fmt.Errorf("nothing leads to %s", name), err)
		}
		if event.Holder != nil {
			return event.Listen, stop, nil
		}
	}
}

// fetch gets a page and discards it.
func fetch(ctx context.Context, transport http.RoundTripper, url string) error {
	req, err := http.NewRequestWithContext(ctx, http.MethodGet, url, nil)
	if err != nil {
		return err
	}
	res, err := transport.RoundTrip(req)
	if err != nil {
		return err
	}
	defer res.Body.Close()
	if res.StatusCode != http.StatusOK {
		return fmt.Errorf("%s answered %s", url, res.Status)
	}
	_, err = io.Copy(io.Discard, res.Body)
	return err
}
