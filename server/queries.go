package server

import (
	"context"
	"encoding/json"
	"runtime"
	"time"

	"example.com/kith/api/client"
	"example.com/kith/monitor"
	"example.com/kith/overlay"
	"example.com/kith/overlay/fleet"
	"example.com/kith/server/web"
)

// AnswerQueries adds the queries that every peer answers: ping, info and links.
func AnswerQueries(responders *fleet.Responders, network *overlay.Network, mon *monitor.Monitor) error {
	q := queries{network, mon, time.Now()}
	for name, respond := range map[string]fleet.Responder{"ping": q.ping, "info": q.info, web.LinksQuery: q.links} {
		if _, err := responders.Add(name, respond); err != nil {
			return err
		}
	}
	return nil
}

type queries struct {
	network *overlay.Network
	monitor *monitor.Monitor
	started time.Time
}

func (queries) ping(context.Context, fleet.Query) ([]byte, error) { return []byte("pong"), nil }

func (q queries) info(context.Context, fleet.Query) ([]byte, error) {
	self, _ := q.monitor.Member(q.network.ID())
	labels := self.Labels
	if labels == nil {
		labels = map[string]string{}
	}
	return json.Marshal(map[string]any{
		"version": overlay.Version(), "os": runtime.GOOS, "arch": runtime.GOARCH, "cpus": runtime.NumCPU(),
		"uptime_seconds": int(time.Since(q.started).Seconds()), "labels": labels,
	})
}

// links answers any peer's dashboard.
func (q queries) links(context.Context, fleet.Query) ([]byte, error) {
	links := []web.Link{}
	for _, m := range q.monitor.Members() {
		if path, connected := q.network.Path(m.ID); connected {
			links = append(links, web.Link{PeerID: m.ID.String(), Path: client.Path(path.Kind), RelayID: path.Relay.String()})
		}
	}
	return json.Marshal(links)
}
