package discovery

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"net"
	"slices"
	"time"

	"example.com/kith/api"
	"example.com/kith/internal/child"
)

const (
	defaultCheckInterval, defaultCheckTimeout = 2 * time.Second, 2 * time.Second
	maxCheckStreak                            = 100
)

// Check tells whether a resource is healthy. At most one of TCP, HTTP and
// Command is set; with none, it always is.
type Check struct {
	// TCP passes if the service accepts a connection.
	TCP bool `yaml:"tcp"`
	// HTTP is a path on the service, or a whole URL of HTTP or HTTPS.
	HTTP string `yaml:"http"`
	// Headers go with the HTTP request. They never leave the peer in any other way.
	Headers map[string]string `yaml:"headers"`
	// HeadersFile holds more of them, as lines of NAME: VALUE. Each check reads it.
	HeadersFile string `yaml:"headers_file"`
	// CAFile holds, in PEM form, the authorities to trust in place of the system's.
	CAFile string `yaml:"ca_file"`
	// Status lists the statuses that pass. The default is every 2xx and 3xx.
	Status []int `yaml:"status"`
	// Command passes with exit code 0. It must come from the local configuration.
	Command []string `yaml:"command"`
	// Interval is the time between checks. The default is 2 s.
	Interval time.Duration `yaml:"interval"`
	// Timeout bounds one check. The default is 2 s.
	Timeout time.Duration `yaml:"timeout"`
	// Failures in a row make a healthy resource unhealthy. The default is 1, or 2 if
	// the first is a timeout.
	Failures int `yaml:"failures"`
	// Passes in a row make it healthy again. The default is 1.
	Passes int `yaml:"passes"`
}

func (c Check) clone() Check {
	c.Headers, c.Status, c.Command = maps.Clone(c.Headers), slices.Clone(c.Status), slices.Clone(c.Command)
	return c
}

func (c Check) kinds() (n int) {
	for _, set := range []bool{c.TCP, c.HTTP != "", len(c.Command) > 0} {
		if set {
			n++
		}
	}
	return n
}

func (c Check) validate(port int) error {
	switch {
	case c.kinds() > 1:
		return api.Errorf(api.ErrInvalid, "a check is one of tcp, http and command; keep one")
	case c.kinds() == 0 && (c.Interval != 0 || c.Timeout != 0 || c.Failures != 0 || c.Passes != 0):
		return api.Errorf(api.ErrInvalid, "the check has a time or a count but nothing to test; give tcp or http, or a command in the configuration")
	case c.HTTP == "" && (len(c.Headers) > 0 || c.HeadersFile != "" || c.CAFile != "" || len(c.Status) > 0):
		return api.Errorf(api.ErrInvalid, "headers, a CA and a status are for an HTTP check; give it a path or a URL")
	case (c.TCP || c.onService()) && port == 0:
		return api.Errorf(api.ErrInvalid, "the check needs a port or an address")
	case len(c.Command) > 0 && c.Command[0] == "":
		return api.Errorf(api.ErrInvalid, "the check's command is empty")
	case c.Interval != 0 && c.Interval < 100*time.Millisecond:
		return api.Errorf(api.ErrInvalid, "the check's interval is %v; give 100ms or more", c.Interval)
	case c.Timeout < 0:
		return api.Errorf(api.ErrInvalid, "the check's timeout is %v; give a positive time", c.Timeout)
	case min(c.Failures, c.Passes) < 0 || max(c.Failures, c.Passes) > maxCheckStreak:
		return api.Errorf(api.ErrInvalid, "the check counts %d failures and %d passes; give 1 to %d", c.Failures, c.Passes, maxCheckStreak)
	case c.HTTP != "":
		return c.validateHTTP()
	}
	return nil
}

var errTimedOut = errors.New("no verdict")

// runCheck returns why the resource is not healthy now, or nil.
func (s Spec) runCheck(ctx context.Context) (err error) {
	timeout := cmp.Or(s.Check.Timeout, defaultCheckTimeout)
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	switch c := s.Check; {
	case c.TCP:
		var conn net.Conn
		if conn, err = dialFirst(ctx, new(net.Dialer), TCP, s.addresses()); err == nil {
			_ = conn.Close() // it has passed
		}
	case c.HTTP != "":
		err = s.checkHTTP(ctx)
	default:
		err = child.Run(ctx, child.Spec{Command: c.Command})
	}
	if deadline, _ := ctx.Deadline(); err != nil && !time.Now().Before(deadline) {
		return fmt.Errorf("%w within %v", errTimedOut, timeout)
	}
	return err
}
