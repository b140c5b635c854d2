package kith

import (
	"fmt"
	"log/slog"
	"maps"
	"net"
	"net/netip"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"sync"
	"time"
	"unicode/utf8"

	"github.com/libp2p/go-libp2p/core/peer"
	ma "github.com/multiformats/go-multiaddr"
	manet "github.com/multiformats/go-multiaddr/net"

	"example.com/kith/api"
	"example.com/kith/discovery"
	"example.com/kith/discovery/locate"
	"example.com/kith/internal/logging"
	"example.com/kith/internal/settings"
	"example.com/kith/monitor/spread"
	"example.com/kith/overlay/admission"
	"example.com/kith/replication/topics/multicast"
)

// configChecks each refuse a bad value with settings.Bad. A field that is not
// set is never bad: they run after each source of settings.
var configChecks = []func(Config) error{
	Config.checkName,
	Config.checkAddrs,
	Config.checkAnnounce,
	Config.checkLabels,
	Config.checkLog,
	Config.checkHTTP,
	Config.checkAPI,
	Config.checkEtcd,
	Config.checkMonitor,
	Config.checkTopics,
	Config.checkTasks,
	Config.checkTaskResources,
	Config.checkSchedulers,
	Config.checkDiscovery,
	Config.checkForwards,
	Config.checkPlugins,
}

// Validate reports the first bad value, as api.ErrInvalid.
func (c Config) Validate() error {
	for _, check := range configChecks {
		if err := check(c); err != nil {
			return err
		}
	}
	return nil
}

// ValidateWhole is Validate for a Config that is complete, as Start takes it: it
// also refuses a setting that lacks another.
func (c Config) ValidateWhole() error {
	err := c.Validate()
	if err == nil && strings.TrimSpace(c.Token) != "" {
		err = admission.CheckToken(c.Token)
	}
	if err == nil && (c.APICert == "") != (c.APIKey == "") {
		err = api.Errorf(api.ErrInvalid, "api_cert and api_key go together; give both, or neither for the peer's own certificate")
	}
	if err == nil {
		err = c.checkEtcdTLS()
	}
	if err != nil || c.HTTP == "" {
		return err
	}
	return c.webAccess().Check()
}

func (c Config) checkName() error {
	if c.Name == "" {
		return nil
	}
	if err := api.CheckName("peer", c.Name); err != nil {
		return settings.Bad("name", "%v", err)
	}
	return nil
}

func (c Config) checkAddrs() error {
	if _, err := parseAddrs("listen", c.Listen); err != nil {
		return err
	}
	bootstrap, err := parseAddrs("bootstrap", c.Bootstrap)
	for i, addr := range bootstrap {
		if transport, id := peer.SplitAddr(addr); len(transport) == 0 || id == "" {
			return settings.Bad(fmt.Sprint("bootstrap.", i),
				"%s is not of the form ADDRESS/p2p/ID; `peer status` on a member prints its addresses", addr)
		}
	}
	return err
}

func parseAddrs(key string, texts []string) ([]ma.Multiaddr, error) {
	addrs := make([]ma.Multiaddr, len(texts))
	for i, text := range texts {
		addr, err := ma.NewMultiaddr(strings.TrimSpace(text))
		if err != nil {
			return nil, settings.Bad(fmt.Sprintf("%s.%d", key, i),
				"%q is not a multiaddress; write it like /ip4/192.0.2.1/tcp/4747 or /ip4/192.0.2.1/udp/4747/quic-v1", text)
		}
		addrs[i] = addr
	}
	return addrs, nil
}

func (c Config) checkLabels() error {
	size := 0
	for _, key := range slices.Sorted(maps.Keys(c.Labels)) {
		if key == "" || !utf8.ValidString(key) || !utf8.ValidString(c.Labels[key]) {
			return settings.Bad("labels."+key, "the label %q needs a key, and its text must be UTF-8", key)
		}
		size += len(key) + len(c.Labels[key])
	}
	if size > api.MaxAttrsBytes {
		return settings.Bad("labels", "the labels have %d bytes; the limit is 16 KiB", size)
	}
	return nil
}

func (c Config) checkLog() error {
	if c.LogLevel != "" && new(slog.Level).UnmarshalText([]byte(c.LogLevel)) != nil {
		return settings.Bad("log_level", "%q is not a level; choose debug, info, warn or error", c.LogLevel)
	}
	if !slices.Contains([]string{"", logging.Text, logging.JSON}, c.LogFormat) {
		return settings.Bad("log_format", "%q is not a format; choose text or json", c.LogFormat)
	}
	return nil
}

func (c Config) checkDiscovery() error {
	if err := discovery.CheckListen(c.DNS); err != nil && c.DNS != "" {
		return settings.Bad("dns", "%v", err)
	}
	if c.LocationGroups < 0 || c.LocationGroups > locate.Groups {
		return settings.Bad("location_groups", "there are %d groups; give 1 to %[1]d, not %d", locate.Groups, c.LocationGroups)
	}
	for _, spec := range c.resourceSpecs() {
		if err := spec.Validate(); err != nil {
			return settings.Bad("resources."+spec.Name, "%.64q: %v", spec.Name, err)
		}
		if spec.Allow != nil && len(spec.Allow) == 0 {
			return settings.Bad("resources."+spec.Name, "%.64q allows nobody; name a peer, or leave allow out to let every member connect", spec.Name)
		}
	}
	return nil
}

func (c Config) checkMonitor() error {
	m := c.Monitor
	weights := map[string]float64{"availability": m.Score.Availability, "reliability": m.Score.Reliability, "performance": m.Score.Performance}
	for _, key := range slices.Sorted(maps.Keys(weights)) {
		if w := weights[key]; !(w >= 0 && w <= 1000) {
			return settings.Bad("monitor.score."+key, "the weight is %v; give a number from 0 to 1000", w)
		}
	}
	switch {
	case m.Suspicion != 0 && (m.Suspicion < 500*time.Millisecond || m.Suspicion > time.Minute):
		return settings.Bad("monitor.suspicion", "%v is out of range; give 500ms to 1m", m.Suspicion)
	case m.ForgetAfter != 0 && m.ForgetAfter < 10*time.Minute:
		return settings.Bad("monitor.forget_after", "%v is too short; give 10m or more", m.ForgetAfter)
	case m.Dissemination != "" && !slices.Contains(spread.Protocols(), spread.Protocol(m.Dissemination)):
		return settings.Bad("monitor.dissemination", "%q is not a protocol; choose from %v", m.Dissemination, spread.Protocols())
	}
	return nil
}

func (c Config) checkPlugins() error { return c.Plugins.Validate() }

func (c Config) checkAnnounce() error {
	addrs, err := parseAddrs("announce", c.Announce)
	for i, addr := range addrs {
		if len(addr) < 2 || addr[1].Value() == "0" || manet.IsIPUnspecified(addr) {
			return settings.Bad(fmt.Sprint("announce.", i), "nobody can dial %s; give a host and a port, like /dns4/hub.example.com/tcp/4747", addr)
		}
	}
	return err
}

// maxTaskSlots keeps the requests that wait on a worker's runs within the overlay's bound.
const maxTaskSlots = 256

func (c Config) checkTasks() error {
	if c.TaskSlots < 0 || c.TaskSlots > maxTaskSlots {
		return settings.Bad("task_slots", "a peer cannot have %d slots; give 1 to %d", c.TaskSlots, maxTaskSlots)
	}
	for _, name := range slices.Sorted(maps.Keys(c.Tasks)) {
		t, path := c.Tasks[name], "tasks."+name
		badVariable := func(key string) bool { return key == "" || strings.Contains(key, "=") }
		switch err := api.CheckName("task", name); {
		case err != nil:
			return settings.Bad(path, "%v", err)
		case len(t.Command) == 0 || t.Command[0] == "":
			return settings.Bad(path, "%.64q has no command; write it like `command: [/bin/echo, hello]`", name)
		case t.Timeout < 0 || t.MaxMemoryMiB < 0 || t.MaxMemoryMiB > 1<<30:
			return settings.Bad(path, "%.64q has a limit that is negative or absurd; leave it out to have none", name)
		case t.Port < 0 || t.Port > 65535:
			return settings.Bad(path+".port", "%d is not a port; give 1 to 65535", t.Port)
		case t.LostAfter < 0:
			return settings.Bad(path+".lost_after", "%v is negative; give a time such as 10m", t.LostAfter)
		case t.Allow != nil && len(t.Allow) == 0:
			return settings.Bad(path+".allow", "%.64q allows nobody; name peers, or leave the key out to allow every member", name)
		case len(strings.Join(t.Allow, " ")) > api.MaxAttrsBytes || slices.Contains(t.Allow, ""):
			return settings.Bad(path+".allow", "%.64q must name peers, in at most 16 KiB", name)
		case slices.ContainsFunc(slices.Collect(maps.Keys(t.Env)), badVariable):
			return settings.Bad(path+".env", "%.64q has a variable whose name is empty or holds =", name)
		}
	}
	return nil
}

func (c Config) checkTopics() error {
	switch t := c.Topics; {
	case t.Tree != "" && !slices.Contains(multicast.Heuristics(), multicast.Heuristic(t.Tree)):
		return settings.Bad("topics.tree", "%q is not a heuristic; choose from %v", t.Tree, multicast.Heuristics())
	case t.Retention != 0 && t.Retention < time.Second:
		return settings.Bad("topics.retention", "%v is too short; give 1s or more", t.Retention)
	case t.MaxMiB < 0 || t.MaxMiB > 1<<30:
		return settings.Bad("topics.max_mib", "%d is out of range; give from 1 to %d", t.MaxMiB, 1<<30)
	}
	return nil
}

// minPassword is all that slows a guesser down.
const minPassword = 12

var hostName = sync.OnceValue(func() *regexp.Regexp { return regexp.MustCompile(`^[\w.-]+$`) })

func (c Config) checkAPI() error {
	_, port, err := net.SplitHostPort(c.API)
	if _, badPort := strconv.ParseUint(port, 10, 16); c.API != "" && (err != nil || badPort != nil) {
		return settings.Bad("api", "%.100q is not HOST:PORT; write it like 127.0.0.1:4790", c.API)
	}
	return nil
}

func (c Config) checkHTTP() error {
	if c.HTTP != "" {
		_, port, err := net.SplitHostPort(c.HTTP)
		if _, badPort := strconv.ParseUint(port, 10, 16); err != nil || badPort != nil {
			return settings.Bad("http", "%.100q is not HOST:PORT; write it like 127.0.0.1:4780", c.HTTP)
		}
	}
	if c.HTTPPassword != "" && utf8.RuneCountInString(c.HTTPPassword) < minPassword {
		return settings.Bad("http_password", "the password is too short; give at least %d characters", minPassword)
	}
	for i, host := range c.HTTPHosts {
		if _, err := netip.ParseAddr(host); err != nil && !hostName().MatchString(host) {
			return settings.Bad(fmt.Sprint("http_hosts.", i), "%.100q is not a host name; write it like kith.example.com, with no scheme or port", host)
		}
	}
	return nil
}
