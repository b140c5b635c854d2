package discovery

import (
	"cmp"
	"maps"
	"net/url"
	"slices"
	"strings"
	"time"
	"unicode/utf8"

	"example.com/kith/api"
	"example.com/kith/monitor/spread"
)

// portAttr carries a resource's port in dissemination, which knows only attributes.
const portAttr = "kith.port"

// Spec describes a resource of the local peer.
type Spec struct {
	Name  string
	Attrs map[string]string
	// Port, unless 0, is a TCP port on this machine's loopback interface that
	// every member may then reach.
	Port  int
	Check Check
}

// Check tells whether a resource is healthy. At most one of TCP, HTTP and
// Command is set; with none, it always is.
type Check struct {
	// TCP passes if the resource's port accepts a connection.
	TCP bool `yaml:"tcp"`
	// HTTP is a path on the resource's port. It passes with a status of 2xx or 3xx.
	HTTP string `yaml:"http"`
	// Command passes with exit code 0. It must come from the local configuration.
	Command []string `yaml:"command"`
	// Interval is the time between checks. The default is 2 s.
	Interval time.Duration `yaml:"interval"`
	// Timeout bounds one check. The default is 2 s.
	Timeout time.Duration `yaml:"timeout"`
}

// Validate reports the first mistake, as api.ErrInvalid.
func (s Spec) Validate() error {
	if s.Port < 0 || s.Port > 65535 {
		return api.Errorf(api.ErrInvalid, "the port is %d; give 1 to 65535", s.Port)
	}
	return cmp.Or(api.CheckName("resource", s.Name), checkAttrs(s.Attrs), s.Check.validate(s.Port))
}

func (s Spec) clone() Spec {
	s.Attrs, s.Check.Command = maps.Clone(s.Attrs), slices.Clone(s.Check.Command)
	return s
}

func (s Spec) equal(t Spec) bool { return maps.Equal(s.Attrs, t.Attrs) && s.checkedLike(t) }

func (s Spec) checkedLike(t Spec) bool {
	a, b := s.Check, t.Check
	return s.Port == t.Port && a.TCP == b.TCP && a.HTTP == b.HTTP && slices.Equal(a.Command, b.Command) &&
		a.Interval == b.Interval && a.Timeout == b.Timeout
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
	case c.kinds() == 0 && (c.Interval != 0 || c.Timeout != 0):
		return api.Errorf(api.ErrInvalid, "the check has a time but nothing to test; give tcp or http, or a command in the configuration")
	case (c.TCP || c.HTTP != "") && port == 0:
		return api.Errorf(api.ErrInvalid, "the check needs a port")
	case len(c.Command) > 0 && c.Command[0] == "":
		return api.Errorf(api.ErrInvalid, "the check's command is empty")
	case c.Interval != 0 && c.Interval < 100*time.Millisecond:
		return api.Errorf(api.ErrInvalid, "the check's interval is %v; give 100ms or more", c.Interval)
	case c.Timeout < 0:
		return api.Errorf(api.ErrInvalid, "the check's timeout is %v; give a positive time", c.Timeout)
	case len(c.HTTP) > api.MaxNameBytes:
		return api.Errorf(api.ErrInvalid, "the check's path exceeds the limit of 1 KiB")
	case c.HTTP != "":
		if _, err := url.ParseRequestURI(c.HTTP); err != nil || !strings.HasPrefix(c.HTTP, "/") || !utf8.ValidString(c.HTTP) {
			return api.Errorf(api.ErrInvalid, "the HTTP check is %q; give a path on the resource's port, such as /health", c.HTTP)
		}
	}
	return nil
}

func checkAttrs(attrs map[string]string) error {
	size := 0
	for key, value := range attrs {
		size += len(key) + len(value)
		switch {
		case size > api.MaxAttrsBytes:
			return api.Errorf(api.ErrInvalid, "the attributes exceed the limit of 16 KiB")
		case key == "":
			return api.Errorf(api.ErrInvalid, "an attribute has no name; write it as KEY=VALUE")
		case key == portAttr:
			return api.Errorf(api.ErrInvalid, "the attribute %s is reserved; give the resource a port instead", portAttr)
		case !utf8.ValidString(key) || !utf8.ValidString(value):
			return api.Errorf(api.ErrInvalid, "the attribute %q is not UTF-8", key)
		}
	}
	if _, ok := spread.ClassOf(attrs); !ok {
		return api.Errorf(api.ErrInvalid, "the attribute %s is %q; choose low, normal or high", spread.ClassAttr, attrs[spread.ClassAttr])
	}
	return nil
}
