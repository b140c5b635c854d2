package discovery

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net"
	"net/http"
	"net/netip"
	"strconv"
	"time"

	"example.com/kith/internal/child"
	"example.com/kith/internal/descriptors"
	"example.com/kith/internal/errno"
	"example.com/kith/internal/run"
)

const (
	defaultCheckInterval, defaultCheckTimeout = 2 * time.Second, 2 * time.Second
	// maxChecks bounds the checks that run at one moment.
	maxChecks = 64
)

var errUnchecked = errors.New("not checked yet")

// health follows one resource's check. registry.mu guards problem.
type health struct {
	problem error
	checked chan struct{} // closed after the first verdict
	stop    context.CancelFunc
}

// watchHealth checks a resource until stop, and lists it while it passes.
func (reg *registry) watchHealth(spec Spec) *health {
	ctx, stop := context.WithCancel(reg.ctx)
	h := &health{problem: errUnchecked, checked: make(chan struct{}), stop: stop}
	reg.workers.Go(func() {
		reg.checkOnce(ctx, spec, h)
		close(h.checked)
		for {
			select {
			case <-ctx.Done():
				return
			case <-time.After(cmp.Or(spec.Check.Interval, defaultCheckInterval)):
				reg.checkOnce(ctx, spec, h)
			}
		}
	})
	return h
}

func (reg *registry) checkOnce(ctx context.Context, spec Spec, h *health) {
	if reg.checks.Acquire(ctx, 1) != nil {
		return
	}
	problem := spec.Check.verdict(ctx, spec.Port)
	reg.checks.Release(1)

	reg.mu.Lock()
	defer reg.mu.Unlock()
	if ctx.Err() != nil {
		return // the resource was replaced or removed
	}
	was := h.problem
	h.problem = problem
	switch {
	case problem == nil && was != nil:
		reg.log.Info("resource is healthy", "name", spec.Name)
		reg.list(reg.held[spec.Name].Spec)
		reg.locator.do(nil)
	case problem != nil && (was == nil || errors.Is(was, errUnchecked)):
		reg.log.Warn("resource is unhealthy", "name", spec.Name, "error", problem)
		reg.unlist(spec.Name, "")
		reg.locator.do(nil)
	}
}

// verdict retries during this peer's own shortage of descriptors, which says nothing of the resource.
func (c Check) verdict(ctx context.Context, port int) error {
	for {
		release, err := descriptors.Process.Await(ctx, descriptors.Check)
		if err != nil {
			return err
		}
		err = c.run(ctx, port)
		release()
		if !errno.IsOutOfDescriptors(err) || !run.Sleep(ctx, stepInterval) {
			return err
		}
	}
}

func (c Check) run(ctx context.Context, port int) (err error) {
	timeout := cmp.Or(c.Timeout, defaultCheckTimeout)
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	switch {
	case c.TCP:
		var conn net.Conn
		if conn, err = dialFirst(ctx, loopback(), port); err == nil {
			_ = conn.Close() // it has passed
		}
	case c.HTTP != "":
		err = checkHTTP(ctx, port, c.HTTP)
	default:
		err = child.Run(ctx, child.Spec{Command: c.Command})
	}
	if err != nil && ctx.Err() != nil {
		return fmt.Errorf("no verdict within %v", timeout)
	}
	return err
}

// checkHTTP follows no redirect and uses no proxy, so it stays on the port.
func checkHTTP(ctx context.Context, port int, path string) error {
	req, err := http.NewRequestWithContext(ctx, http.MethodGet, "http://localhost:"+strconv.Itoa(port)+path, nil)
	if err != nil {
		return err
	}
	transport := &http.Transport{
		DisableKeepAlives: true,
		DialContext:       func(ctx context.Context, _, _ string) (net.Conn, error) { return dialFirst(ctx, loopback(), port) },
	}
	res, err := transport.RoundTrip(req)
	if err != nil {
		return err
	}
	defer res.Body.Close()
	if res.StatusCode < http.StatusOK || res.StatusCode >= http.StatusBadRequest {
		return fmt.Errorf("GET %s gave status %d", path, res.StatusCode)
	}
	return nil
}

func loopback() []netip.Addr {
	return []netip.Addr{netip.AddrFrom4([4]byte{127, 0, 0, 1}), netip.IPv6Loopback()}
}

// dialFirst reaches a port on the first host that has it, or fails as the first host did.
func dialFirst(ctx context.Context, hosts []netip.Addr, port int) (_ net.Conn, first error) {
	for _, host := range hosts {
		conn, err := new(net.Dialer).DialContext(ctx, "tcp", net.JoinHostPort(host.String(), strconv.Itoa(port)))
		if err == nil {
			return conn, nil
		}
		first = cmp.Or(first, err)
	}
	return nil, first
}
